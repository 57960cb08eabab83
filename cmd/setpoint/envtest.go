package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/envtest"
)

func envtestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "envtest",
		Short: "Print a folder to use as KUBEBUILDER_ASSETS",
		Long: `Print a folder in which Setpoint stands in for the programs that controller-runtime's envtest starts.

No controller runs there, unless $` + envtest.ControllersVariable + ` names some. The value * means all, with simulated nodes.`,
		Example: `  # Run an envtest suite as it is
  KUBEBUILDER_ASSETS=$(setpoint envtest) go test ./...

  # Have garbage collected, and namespaces deleted
  SETPOINT_CONTROLLERS=garbagecollector,namespace KUBEBUILDER_ASSETS=$(setpoint envtest) go test ./...`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			folder, err := installAssets()
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), folder)
			}
			return err
		},
	}
}

func installAssets() (folder string, err error) {
	// The API server would refuse a bad value too, but envtest hides what that prints.
	if _, err := envtest.Controllers(os.Getenv(envtest.ControllersVariable)); err != nil {
		return "", err
	}
	binary, err := os.Executable()
	if err != nil {
		return "", err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return envtest.Install(binary, filepath.Join(cache, "setpoint", "envtest"))
}

// envtestProgram returns the main function for a binary that runs under the name of one of envtest's programs, or
// nil.
func envtestProgram(path string) func(args []string) error {
	switch envtest.ProgramAt(path) {
	case envtest.APIServer:
		return whileParentLives(runAPIServer)
	case envtest.Etcd:
		return whileParentLives(func(ctx context.Context, args []string) error {
			return envtest.RunEtcd(ctx, args, standardOutput())
		})
	case envtest.Kubectl:
		return func(args []string) error { runKubectl(args); return nil }
	}
	return nil
}

func standardOutput() envtest.Output { return envtest.Output{Stdout: os.Stdout, Stderr: os.Stderr} }

func whileParentLives(run func(context.Context, []string) error) func([]string) error {
	return func(args []string) error {
		ctx, stop := untilSignalled(context.Background())
		defer stop()
		envtest.AfterParent(stop)
		return run(ctx, args)
	}
}

func runAPIServer(ctx context.Context, args []string) error {
	opts, err := envtest.APIServerOptions(args, os.Getenv(envtest.ControllersVariable), standardOutput())
	if opts == nil || err != nil {
		return err
	}
	return serve(ctx, *opts, nil, logFlags{"warn", "text"}, func(*cluster.Cluster) {})
}
