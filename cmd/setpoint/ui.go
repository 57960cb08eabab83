package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/setpoint/setpoint/internal/app/kubectl"
	"github.com/setpoint/setpoint/internal/diagnose/ui"
)

type uiFlags struct {
	cluster *kubectl.ReadOnlyFlags
	port    uint16
}

func uiCommand() *cobra.Command {
	var f uiFlags
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Watch a cluster in a browser",
		Long: `Serve a web UI that shows workloads and nodes as they change, with why and trace for each object.

It only reads, with your credentials, and works on any Kubernetes cluster. It listens on loopback, and answers only
requests that carry the token in the address that it prints.`,
		Example: `  # All namespaces
  setpoint ui

  # One namespace of another cluster
  setpoint ui --context staging -n shop`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags, connection := newFlagSet("Flags"), newFlagSet("Connection flags, as in kubectl")
	flags.Uint16Var(&f.port, "port", 0, "`port` on 127.0.0.1 (default: a free one)")
	f.cluster = kubectl.NewReadOnlyFlags(connection, invocation()+" up")
	addFlagSets(cmd, flags, connection)
	return cmd
}

func (f *uiFlags) run(cmd *cobra.Command) error {
	ctx, stop := untilSignalled(cmd.Context())
	defer stop()
	config, namespace, err := findForReading(f.cluster, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	opts := ui.Options{Cluster: config, Reload: f.cluster.Reload, Fallback: namespace}
	if cmd.Flags().Changed("namespace") {
		opts.Namespace = namespace
	}
	site, err := ui.New(ctx, opts)
	if err != nil {
		return err
	}
	listener, err := ui.Listen(f.port)
	if err != nil {
		return fmt.Errorf("cannot serve the web UI: %w", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(),
		"The web UI is at %s\nKeep that address to yourself: it shows all that you may see. Ctrl-C stops it.\n",
		site.URL(listener))
	return site.Serve(ctx, listener)
}
