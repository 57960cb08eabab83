package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/envtest"
)

func envtestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "envtest [VERSION]",
		Short: "Print a folder to use as KUBEBUILDER_ASSETS",
		Long: `Print a folder in which Setpoint stands in for the programs that controller-runtime's envtest starts.
They are that version of Kubernetes, by default ` + features.Newest + `.

No controller runs there, unless $` + envtest.ControllersVariable + ` names some. The value * means all, with simulated nodes.`,
		Example: `  # Run an envtest suite as it is
  KUBEBUILDER_ASSETS=$(setpoint envtest) go test ./...

  # Run it on another version of Kubernetes
  KUBEBUILDER_ASSETS=$(setpoint envtest 1.36) go test ./...

  # Have garbage collected, and namespaces deleted
  SETPOINT_CONTROLLERS=garbagecollector,namespace KUBEBUILDER_ASSETS=$(setpoint envtest) go test ./...`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			folder, err := installAssets(strings.Join(args, ""))
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), folder)
			}
			return err
		},
	}
}

func installAssets(version string) (folder string, err error) {
	kubernetes, err := features.New(features.Config{Version: version})
	if err != nil {
		return "", err
	}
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
	return envtest.Install(binary, filepath.Join(cache, "setpoint", "envtest"), kubernetes)
}

// envtestProgram returns the main function for a binary that runs under the name of one of envtest's programs, or
// nil.
func envtestProgram(path string) func(args []string) error {
	switch envtest.ProgramAt(path) {
	case envtest.APIServer:
		return whileParentLives(envtest.APIServer, runAPIServer)
	case envtest.Etcd:
		return whileParentLives(envtest.Etcd, func(ctx context.Context, args []string) error {
			return envtest.RunEtcd(ctx, args, standardOutput())
		})
	case envtest.Kubectl:
		return func(args []string) error { runKubectl(args); return nil }
	}
	return nil
}

func standardOutput() envtest.Output { return envtest.Output{Stdout: os.Stdout, Stderr: os.Stderr} }

func whileParentLives(program envtest.Program, run func(context.Context, []string) error) func([]string) error {
	return func(args []string) error {
		ctx, stop := untilSignalled(context.Background())
		defer stop()
		envtest.AfterParent(stop)
		err := run(ctx, args)
		if err != nil {
			envtest.TellSuite(program, err)
		}
		return err
	}
}

func runAPIServer(ctx context.Context, args []string) error {
	untilStopped, stopped := context.WithCancel(context.WithoutCancel(ctx))
	defer stopped()
	opts, err := envtest.APIServerOptions(untilStopped, args, os.Getenv(envtest.ControllersVariable), standardOutput())
	if opts == nil || err != nil {
		return err
	}
	return serve(ctx, *opts, nil, logFlags{"warn", "text"}, func(*cluster.Cluster) {})
}
