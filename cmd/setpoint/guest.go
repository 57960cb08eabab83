package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/rest"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/standalone"
	"github.com/setpoint/setpoint/internal/engine/host"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// A guest is what the commands share that run controllers on any cluster.
type guest struct {
	kubeconfig, master string
	dryRun, printRBAC  bool
	ownAccounts        bool
	controllers        []string
	tuning             builtin.Tuning
	// complete optionally adds what only one of the commands knows. The cluster is nil when only RBAC is printed.
	complete func(*builtin.Config, *rest.Config) error

	election electionFlags
	lease    types.NamespacedName

	serving                       standalone.Serving
	authentication, authorization string
	minTLSVersion                 string
	cipherSuites                  []string

	log       logFlags
	verbosity int
	foreign   []foreignFlags
}

func (g *guest) clusterFlags() *pflag.FlagSet {
	flags := newFlagSet("Flags")
	flags.StringVar(&g.kubeconfig, "kubeconfig", "", "`file` that names the cluster (default $KUBECONFIG, the Pod's own cluster, or the local one)")
	flags.StringVar(&g.master, "master", "", "`URL` of the API server, in place of the kubeconfig's")
	flags.BoolVar(&g.dryRun, "dry-run", false, "write nothing, take no Lease, and print each step that would be taken")
	flags.BoolVar(&g.printRBAC, "print-rbac", false, "print the RBAC objects that this command line needs, and exit")
	g.log.declare(flags, "info")
	flags.IntVarP(&g.verbosity, "v", "v", 0, "upstream's `verbosity`: 4 or more means --log-level debug")
	return flags
}

func (g *guest) electionFlags(lease types.NamespacedName) *pflag.FlagSet {
	flags := g.election.declare()
	flags.StringVar(&g.lease.Name, "leader-elect-resource-name", lease.Name, "`name` of the Lease")
	flags.StringVar(&g.lease.Namespace, "leader-elect-resource-namespace", lease.Namespace, "`namespace` of the Lease")
	return flags
}

func (g *guest) servingFlags(port int) *pflag.FlagSet {
	flags, s := newFlagSet("Probes and metrics"), &g.serving
	s.Port = port
	flags.IPVar(&s.Address, "bind-address", net.IPv4(127, 0, 0, 1), "address to listen on")
	number(flags, &s.Port, "secure-port", 0, 65535, "HTTPS port; 0 for none, which is the default of a dry run")
	flags.StringVar(&s.CertFile, "tls-cert-file", "", "`file` with the certificate to present (default one that nobody has signed)")
	flags.StringVar(&s.KeyFile, "tls-private-key-file", "", "`file` with its key")
	flags.StringVar(&g.minTLSVersion, "tls-min-version", "VersionTLS12", "oldest `version` of TLS to accept")
	flags.StringSliceVar(&g.cipherSuites, "tls-cipher-suites", nil, "`list` of cipher suites (default Go's)")
	flags.StringVar(&s.ClientCAFile, "client-ca-file", "", "`file` with the CA of callers' certificates (default the one that the cluster publishes)")
	flags.StringVar(&g.authentication, "authentication-kubeconfig", "", "`file` that names the cluster that reviews callers' tokens (default the same cluster)")
	flags.StringVar(&g.authorization, "authorization-kubeconfig", "", "`file` that names the cluster that says what callers may (default the same cluster)")
	flags.StringSliceVar(&s.OpenPaths, "authorization-always-allow-paths", []string{"/healthz", "/livez", "/readyz"}, "`paths` that anybody may get")
	flags.BoolVar(&s.Profiling, "profiling", true, "serve /debug/pprof")
	return flags
}

// command completes cmd, which has its name and texts.
func (g *guest) command(cmd *cobra.Command, groups ...*pflag.FlagSet) *cobra.Command {
	g.foreign = slices.Concat(commonForeignFlags, g.foreign)
	addFlagSets(cmd, append(groups, declareForeign(g.foreign))...)
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilSignalled(cmd.Context())
		defer stop()
		return g.run(ctx, cmd)
	}
	return cmd
}

func (g *guest) run(ctx context.Context, cmd *cobra.Command) error {
	if g.verbosity >= 4 {
		g.log.level = "debug"
	}
	if g.dryRun && !cmd.Flags().Changed("secure-port") { // it may well run beside the program that has the port
		g.serving.Port = 0
	}
	log, started, err := g.log.open()
	if err != nil {
		return err
	}
	started()
	o, err := g.options(cmd.Flags(), log)
	if err != nil {
		return err
	}
	if err := checkForeign(g.foreign, cmd.Flags(), log); err != nil {
		return err
	}
	if g.printRBAC {
		printer := &printers.YAMLPrinter{}
		for _, obj := range o.RBAC("setpoint-" + cmd.Name()) {
			err = errors.Join(err, printer.PrintObj(obj, cmd.OutOrStdout()))
		}
		return err
	}
	if g.dryRun {
		o.DryRun = stepPrinter(cmd.OutOrStdout())
	}
	g.announce(o)
	return standalone.Run(ctx, o)
}

// cluster returns the one that the command line means.
func (g *guest) cluster(flags *pflag.FlagSet) (*rest.Config, error) {
	named := g.kubeconfig+g.master != ""
	if !named && flags.Changed("kubeconfig") { // upstream's way to say "the Pod's own", or else a script's unset variable
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig is empty, which stands for the cluster that the process runs in: %w", err)
		}
		return config, nil
	}
	config, err := findCluster(g.kubeconfig, g.master)
	if err == nil && !named {
		err = checkUnambiguous(config)
	}
	return config, err
}

func (g *guest) options(flags *pflag.FlagSet, log *slog.Logger) (o standalone.Options, err error) {
	o = standalone.Options{
		OwnAccounts: g.ownAccounts, Log: log,
		TunedBy: tunedBy(g.foreign, flags), WithoutDevices: isGateOff(flags, "DynamicResourceAllocation"),
	}
	if !g.printRBAC {
		if o.Cluster, err = g.cluster(flags); err != nil {
			return o, err
		}
	}
	config := builtin.Config{Tuning: &g.tuning, Guest: true}
	if g.complete != nil {
		if err := g.complete(&config, o.Cluster); err != nil {
			return o, err
		}
	}
	if o.Selection, err = builtin.Select(g.controllers, config); err != nil {
		return o, err
	}
	if g.printRBAC { // the keys may well be on another machine
		for _, c := range builtin.All(config) {
			if o.Lacking[c.Name] != "" {
				o.Controllers = append(o.Controllers, c)
			}
		}
	}
	if len(o.Controllers) == 0 {
		reason := "--controllers selects none"
		for name, needs := range o.Lacking {
			reason = name + " needs " + needs
		}
		return o, errors.New("there is no controller to run: " + reason)
	}
	if o.Elections, err = g.elections(); err != nil {
		return o, err
	}
	o.Serving, err = g.completeServing()
	return o, err
}

// elections gives the Lease that the flags name to the command's own program. A scheduler among the
// controllers keeps upstream's.
func (g *guest) elections() (e builtin.Elections, err error) {
	timing, err := g.election.timing()
	if timing == nil || err != nil {
		return e, err
	}
	named := &leaderelection.Candidate{Lease: g.lease, Timing: *timing}
	if g.complete == nil {
		return builtin.Elections{Scheduler: named}, nil
	}
	return builtin.Elections{Manager: named, Scheduler: &leaderelection.Candidate{Lease: builtin.SchedulerLease, Timing: *timing}}, nil
}

func (g *guest) completeServing() (s standalone.Serving, err error) {
	s = g.serving
	load := func(path string) *rest.Config {
		if path == "" || g.printRBAC || err != nil {
			return nil
		}
		var config *rest.Config
		config, err = findCluster(path, "")
		return config
	}
	if s.Authentication, s.Authorization = load(g.authentication), load(g.authorization); err != nil {
		return s, err
	}
	if s.MinTLSVersion, err = cliflag.TLSVersion(g.minTLSVersion); err != nil {
		return s, err
	}
	s.CipherSuites, err = cliflag.TLSCipherSuites(g.cipherSuites)
	return s, err
}

func (g *guest) announce(o standalone.Options) {
	var names []string
	for _, c := range o.Controllers {
		names = append(names, c.Name)
	}
	o.Log.Info("Starting", "cluster", o.Cluster.Host, "dryRun", g.dryRun, "controllers", strings.Join(names, ","))
	for _, name := range slices.Sorted(maps.Keys(o.Lacking)) {
		o.Log.Info("A controller is off", "controller", name, "needs", o.Lacking[name])
	}
}

// stepPrinter prints a line for each step, and an indented one for each of its writes.
func stepPrinter(out io.Writer) func(host.Step) {
	var mu sync.Mutex
	return func(step host.Step) {
		text := step.Controller + ": " + printable(step.Subject)
		if step.Why != "" {
			text += ": " + printable(step.Why)
		}
		for _, write := range step.Writes {
			text += "\n  " + printable(write)
		}
		mu.Lock()
		defer mu.Unlock()
		_, _ = fmt.Fprintln(out, text)
	}
}

// printable keeps what users wrote from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
