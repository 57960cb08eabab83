// Setpoint is a whole Kubernetes control plane in one binary.
//
// This package holds flags and printing only. docs/cli.md describes the commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/kubectl"
	_ "github.com/setpoint/setpoint/internal/app/kubectl/untranslated"
	"github.com/setpoint/setpoint/internal/base/sanitize"
)

func main() {
	program := envtestProgram(os.Args[0])
	if strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") == whyPlugin {
		program = runWhyPlugin
	} else if program == nil {
		program = run
	}
	// Under the name of one of upstream's programs, the binary acts as that program, so that a static Pod can keep
	// its command.
	subcommands := map[string][]string{"kube-controller-manager": {"controllers"}, "kube-scheduler": {"scheduler"}}
	args := slices.Concat(subcommands[filepath.Base(os.Args[0])], os.Args[1:])
	if err := program(args); err != nil {
		exit := exitError{code: 1, cause: err}
		errors.As(err, &exit)
		if exit.cause != nil {
			fmt.Fprintln(os.Stderr, "error:",
				sanitize.Line(strings.Join(strings.FieldsFunc(exit.cause.Error(), isLineBreak), " ")))
		}
		os.Exit(exit.code)
	}
}

// An exitError ends the program with a specific exit code. If it has no cause, nothing is printed.
type exitError struct {
	code  int
	cause error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.cause) }

func isLineBreak(r rune) bool { return r == '\n' || r == '\t' }

func run(args []string) error {
	if request, ok := kubectlCompletionRequest(args); ok {
		runKubectl(request)
		return nil
	}
	root := &cobra.Command{
		Use:   "setpoint",
		Short: "A whole Kubernetes control plane in one binary",
		Example: `  # Start a cluster with three simulated nodes
  setpoint up

  # Use it from another terminal
  setpoint kubectl create deployment hello --image=nginx:1.25-alpine --replicas=2
  setpoint kubectl get pods`,
	}
	root.AddCommand(upCommand(), kubectlCommand(), whyCommand("setpoint", invocation()+" up"), traceCommand(), uiCommand())
	root.AddCommand(controllersCommand(), schedulerCommand(), nodeCommand(), tokenCommand(), backupCommand(),
		restoreCommand(), envtestCommand(), versionCommand())
	root.InitDefaultCompletionCmd()
	completion, _, err := root.Find([]string{"completion"})
	if err != nil {
		return err
	}
	// Cobra checks arguments only for a runnable command. Without this, an unknown shell would get the help text as
	// its script.
	completion.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return execute(root, args)
}

func runWhyPlugin(args []string) error {
	why := whyCommand("kubectl", "")
	why.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl why"}
	why.CompletionOptions.DisableDefaultCmd = true
	return execute(why, args)
}

func execute(root *cobra.Command, args []string) error {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see '%s --help')", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	kubectl.GuardCompletions(root, args)
	cmd, err := root.ExecuteC()
	// The exit code 1 of why means "unsettled", so its errors need another code.
	if err != nil && cmd.Name() == "why" && !errors.As(err, &exitError{}) {
		return exitError{exitNoAnswer, err}
	}
	return err
}
