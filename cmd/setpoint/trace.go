package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/app/kubectl"
	"github.com/setpoint/setpoint/internal/base/sanitize"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
	"github.com/setpoint/setpoint/internal/diagnose/traceview"
)

type traceFlags struct {
	cluster *kubectl.ReadOnlyFlags
	output  outputFlag
	follow  bool
	tail    int
}

func traceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace KIND/NAME",
		Short: "Show who changed an object, and what each change led to",
		Long: `Show the recent changes of an object and of all that it owns: who made each, what triggered it, and why.

The record is kept by Setpoint's API server, in memory. Reading it needs the right to list traces.trace.setpoint.dev.`,
		Example: `  # How did this Deployment get here?
  setpoint trace deployment/web

  # Watch the next rollout, step by step
  setpoint trace deployment/web --tail 0 --follow`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 || len(args) > 2 {
				return errors.New("name one object, as in deployment/web")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, strings.Join(args, "/")) },
	}
	flags, connection := newFlagSet("Flags"), newFlagSet("Connection flags, as in kubectl")
	flags.BoolVarP(&f.follow, "follow", "f", false, "keep printing changes as they happen; in JSON, one per line")
	flags.IntVar(&f.tail, "tail", 200, fmt.Sprintf("`number` of past changes to show, %d at most", trace.MostChanges))
	f.output.declare(flags)
	f.cluster = kubectl.NewReadOnlyFlags(connection, invocation()+" up")
	cmd.ValidArgsFunction = f.cluster.CompleteObject
	addFlagSets(cmd, flags, connection)
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, object string) error {
	if f.tail < 0 || f.tail > trace.MostChanges {
		return fmt.Errorf("--tail is %d: it must be from 0 to %d", f.tail, trace.MostChanges)
	}
	ctx, stop := untilSignalled(cmd.Context())
	defer stop()
	config, namespace, err := findForReading(f.cluster, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	client, err := reader.New(config)
	if err != nil {
		return err
	}
	ref, err := resolve(ctx, client, object, namespace)
	if err != nil {
		return err
	}
	past, err := traceview.Fetch(ctx, client, ref, 0, f.tail)
	if err != nil {
		return err
	}
	if len(past.Changes)+past.Omitted+past.Hidden == 0 {
		if err := f.explainEmptyTrace(ctx, cmd, client, ref, past); err != nil {
			return err
		}
	}
	if f.output.json && !f.follow {
		return printJSON(cmd.OutOrStdout(), past, "  ")
	}
	if f.tail == 0 {
		past.Omitted = 0
	}
	show := f.printer(cmd, ref.Namespace)
	if err := show(past); err != nil || !f.follow {
		return err
	}
	return traceview.Follow(ctx, client, ref, past, show)
}

// explainEmptyTrace says why there are no changes to show. It fails if the object does not exist either, unless
// --follow waits for it.
func (f *traceFlags) explainEmptyTrace(
	ctx context.Context, cmd *cobra.Command, client *reader.Client, ref control.Ref, past trace.Trace,
) error {
	_, err := client.Get(ctx, reader.Collection{Resource: ref.Resource, Namespace: ref.Namespace, MetadataOnly: true}, ref.Name)
	if apierrors.IsNotFound(err) && !f.follow {
		return fmt.Errorf("%w, and the record has no change of it", err)
	}
	cmd.PrintErrf("No change of %s since %s, where the record begins. It leaves out Events and Leases.\n",
		sanitize.Line(reader.Spell(ref.Resource.Kind, "", ref.Name, "")), past.RecordedSince.Local().Format(time.DateTime))
	return nil
}

func (f *traceFlags) printer(cmd *cobra.Command, namespace string) func(trace.Trace) error {
	formatter := &traceview.Formatter{Namespace: namespace}
	return func(t trace.Trace) error {
		if t.Omitted > 0 {
			cmd.PrintErrf("%d earlier changes are left out: see --tail.\n", t.Omitted)
		}
		if t.Hidden > 0 {
			cmd.PrintErrf("%d changes are of objects that you are not allowed to get.\n", t.Hidden)
		}
		if !f.output.json {
			_, err := fmt.Fprint(cmd.OutOrStdout(), formatter.Text(t.Changes))
			return err
		}
		for _, change := range t.Changes {
			if err := printJSON(cmd.OutOrStdout(), change, ""); err != nil {
				return err
			}
		}
		return nil
	}
}
