package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/kubectl"
	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
)

// whyPlugin is the file name under which kubectl finds this command as a plugin.
const whyPlugin = "kubectl-why"

// These are the exit codes of why, other than 0.
const (
	exitUnsettled = 1
	exitNoAnswer  = 2
)

type whyFlags struct {
	cluster       *kubectl.ReadOnlyFlags
	output        outputFlag
	allNamespaces bool
	wait          bool
	timeout       time.Duration
}

// whyCommand returns the why command. program is the word that comes before "why" in examples. startCommand is what
// the user types to start a cluster, and is empty for the kubectl plugin.
func whyCommand(program, startCommand string) *cobra.Command {
	var f whyFlags
	cmd := &cobra.Command{
		Use:   "why [KIND/NAME]",
		Short: "Say what an object is waiting for, and what to do about it",
		Long: `Follow what an object waits for down to the root cause. With no name, list all that is unsettled in the namespace.

It only reads, and works on any Kubernetes cluster. It exits with 0 if all is settled, 1 if not, and 2 on an error.`,
		Example: strings.ReplaceAll(`  # What is this rollout waiting for?
  PROGRAM why deployment/web

  # Everything that is unsettled, grouped by cause
  PROGRAM why -A

  # In CI: wait for the rollout, and explain it if it does not finish
  PROGRAM why deployment/web --wait --timeout 5m`, "PROGRAM", program),
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, strings.Join(args, "/")) },
	}
	flags, connection := newFlagSet("Flags"), newFlagSet("Connection flags, as in kubectl")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "list what is unsettled in the whole cluster")
	flags.BoolVar(&f.wait, "wait", false, "show progress on stderr until it has settled or failed, and then explain")
	flags.DurationVar(&f.timeout, "timeout", 10*time.Minute, "how long to --wait; 0 means for ever")
	f.output.declare(flags)
	f.cluster = kubectl.NewReadOnlyFlags(connection, startCommand)
	cmd.ValidArgsFunction = f.cluster.CompleteObject
	addFlagSets(cmd, flags, connection)
	return cmd
}

func (f *whyFlags) run(cmd *cobra.Command, object string) error {
	switch {
	case object == "" && cmd.Flags().NArg() > 0:
		return errors.New("the name is empty: write KIND/NAME, or leave it out for the whole namespace")
	case f.allNamespaces && object != "":
		return errors.New("-A is for listing all that is unsettled: leave out the name, or say where it is with -n")
	case f.timeout < 0 || cmd.Flags().Changed("timeout") && !f.wait:
		return errors.New("--timeout says how long to --wait: give both, and no negative time")
	}
	ctx, stop := untilSignalled(cmd.Context())
	defer stop()
	ask, err := f.question(ctx, cmd.ErrOrStderr(), object)
	if err != nil {
		return err
	}
	var report *explain.Report
	if f.wait {
		report, err = f.await(ctx, cmd.ErrOrStderr(), ask)
	} else {
		report, err = ask(ctx)
	}
	if err != nil {
		return err
	}
	if f.output.json {
		err = printJSON(cmd.OutOrStdout(), report, "  ")
	} else {
		_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text())
	}
	if err == nil && report.State != explain.Settled {
		return exitError{code: exitUnsettled}
	}
	return err
}

func (f *whyFlags) question(ctx context.Context, notes io.Writer, object string) (explain.Question, error) {
	config, namespace, err := findForReading(f.cluster, notes)
	if err != nil {
		return nil, err
	}
	explainer, err := explain.New(config)
	if err != nil {
		return nil, err
	}
	if object != "" {
		ref, err := resolve(ctx, explainer.Client, object, namespace)
		return explainer.Following(ref), err
	}
	if f.allNamespaces {
		namespace = ""
	}
	return explainer.FollowingNamespace(namespace), nil
}

func (f *whyFlags) await(ctx context.Context, progress io.Writer, ask explain.Question) (*explain.Report, error) {
	began := time.Now()
	printProgress := func(line string) {
		fmt.Fprintf(progress, "%4.0fs  %s\n", time.Since(began).Seconds(), sanitize.Line(line))
	}
	report, err := explain.Wait(ctx, f.timeout, ask, printProgress)
	if err == nil && !report.IsFinal() {
		printProgress("giving up")
	}
	return report, err
}
