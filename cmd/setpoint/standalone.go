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

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/standalone"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// standaloneFlags are the flags that `setpoint controllers` and `setpoint scheduler` share. Both run controllers
// against any cluster, without an API server of their own.
type standaloneFlags struct {
	kubeconfig, master string
	dryRun, printRBAC  bool
	ownAccounts        bool
	controllers        []string
	kubernetes         features.Config
	tuning             builtin.Tuning
	// schedulerConfig is the file of --config, or "".
	schedulerConfig string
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
	ignored   []ignoredFlags
}

func (f *standaloneFlags) clusterFlags() *pflag.FlagSet {
	flags := newFlagSet("Flags")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "",
		"`file` that names the cluster (default $KUBECONFIG, the Pod's own cluster, or the local one)")
	flags.StringVar(&f.master, "master", "", "`URL` of the API server, in place of the kubeconfig's")
	flags.BoolVar(&f.dryRun, "dry-run", false, "write nothing, take no Lease, and print each step that would be taken")
	flags.BoolVar(&f.printRBAC, "print-rbac", false, "print the RBAC objects that this command line needs, and exit")
	f.kubernetes.AddGatesFlag(flags)
	f.log.declare(flags, "info")
	flags.IntVarP(&f.verbosity, "v", "v", 0, "upstream's `verbosity`: 4 or more means --log-level debug")
	return flags
}

func (f *standaloneFlags) electionFlags(lease types.NamespacedName) *pflag.FlagSet {
	flags := f.election.declare()
	flags.StringVar(&f.lease.Name, "leader-elect-resource-name", lease.Name, "`name` of the Lease")
	flags.StringVar(&f.lease.Namespace, "leader-elect-resource-namespace", lease.Namespace, "`namespace` of the Lease")
	return flags
}

func (f *standaloneFlags) servingFlags(port int) *pflag.FlagSet {
	flags, s := newFlagSet("Probes and metrics"), &f.serving
	s.Port = port
	flags.IPVar(&s.Address, "bind-address", net.IPv4(127, 0, 0, 1), "address to listen on")
	number(flags, &s.Port, "secure-port", 0, 65535, "HTTPS port; 0 for none, which is the default of a dry run")
	flags.StringVar(&s.CertFile, "tls-cert-file", "",
		"`file` with the certificate to present (default one that nobody has signed)")
	flags.StringVar(&s.KeyFile, "tls-private-key-file", "", "`file` with its key")
	flags.StringVar(&f.minTLSVersion, "tls-min-version", "VersionTLS12", "oldest `version` of TLS to accept")
	flags.StringSliceVar(&f.cipherSuites, "tls-cipher-suites", nil, "`list` of cipher suites (default Go's)")
	flags.StringVar(&s.ClientCAFile, "client-ca-file", "",
		"`file` with the CA of callers' certificates (default the one that the cluster publishes)")
	flags.StringVar(&f.authentication, "authentication-kubeconfig", "",
		"`file` that names the cluster that reviews callers' tokens (default the same cluster)")
	flags.StringVar(&f.authorization, "authorization-kubeconfig", "",
		"`file` that names the cluster that says what callers may (default the same cluster)")
	flags.StringSliceVar(&s.OpenPaths, "authorization-always-allow-paths", []string{"/healthz", "/livez", "/readyz"},
		"`paths` that anybody may get")
	flags.BoolVar(&s.Profiling, "profiling", true, "serve /debug/pprof")
	return flags
}

// command completes cmd, which has its name and texts.
func (f *standaloneFlags) command(cmd *cobra.Command, groups ...*pflag.FlagSet) *cobra.Command {
	f.ignored = slices.Concat(commonIgnoredFlags, f.ignored)
	addFlagSets(cmd, append(groups, declareIgnored(f.ignored))...)
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilSignalled(cmd.Context())
		defer stop()
		return f.run(ctx, cmd)
	}
	return cmd
}

func (f *standaloneFlags) run(ctx context.Context, cmd *cobra.Command) error {
	if f.schedulerConfig != "" {
		options, err := readStandaloneConfig(f.schedulerConfig, cmd.Flags())
		if err != nil {
			return err
		}
		f.tuning.Scheduler = options
	}
	if f.verbosity >= 4 {
		f.log.level = "debug"
	}
	if f.dryRun && !cmd.Flags().Changed("secure-port") { // it may well run beside the program that has the port
		f.serving.Port = 0
	}
	log, started, err := f.log.open()
	if err != nil {
		return err
	}
	started()
	o, err := f.options(cmd.Flags(), log)
	if err != nil {
		return err
	}
	if err := checkIgnored(f.ignored, cmd.Flags(), log); err != nil {
		return err
	}
	if f.printRBAC {
		printer := &printers.YAMLPrinter{}
		for _, obj := range o.RBAC("setpoint-" + cmd.Name()) {
			err = errors.Join(err, printer.PrintObj(obj, cmd.OutOrStdout()))
		}
		return err
	}
	if f.dryRun {
		o.DryRun = stepPrinter(cmd.OutOrStdout())
	}
	f.logStart(o)
	return standalone.Run(ctx, o)
}

// cluster returns the configuration of the cluster that the command line means.
func (f *standaloneFlags) cluster(flags *pflag.FlagSet) (*rest.Config, error) {
	named := f.kubeconfig+f.master != ""
	if !named && flags.Changed("kubeconfig") { // upstream's way to say "the Pod's own", or else a script's unset variable
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig is empty, which stands for the cluster that the process runs in: %w", err)
		}
		return config, nil
	}
	config, err := findCluster(f.kubeconfig, f.master)
	if err == nil && !named {
		err = checkUnambiguous(config)
	}
	return config, err
}

func (f *standaloneFlags) options(flags *pflag.FlagSet, log *slog.Logger) (o standalone.Options, err error) {
	o = standalone.Options{
		OwnAccounts: f.ownAccounts, Gates: f.kubernetes.Gates, Log: log,
	}
	if !f.printRBAC {
		if o.Cluster, err = f.cluster(flags); err != nil {
			return o, err
		}
	}
	config := builtin.Config{Tuning: &f.tuning, Standalone: true}
	if f.complete != nil {
		if err := f.complete(&config, o.Cluster); err != nil {
			return o, err
		}
	}
	if o.Selection, err = builtin.Select(f.controllers, config); err != nil {
		return o, err
	}
	if f.printRBAC { // the keys may well be on another machine
		for _, c := range builtin.All(config) {
			if o.MissingFlags[c.Name] != "" {
				o.Controllers = append(o.Controllers, c)
			}
		}
	}
	if len(o.Controllers) == 0 {
		reason := "--controllers selects none"
		for name, needs := range o.MissingFlags {
			reason = name + " needs " + needs
		}
		return o, errors.New("there is no controller to run: " + reason)
	}
	if o.Elections, err = f.elections(); err != nil {
		return o, err
	}
	o.Serving, err = f.completeServing()
	return o, err
}

// elections gives the Lease that the flags name to the command's own program. A scheduler among the
// controllers keeps upstream's.
func (f *standaloneFlags) elections() (e builtin.Elections, err error) {
	timing, err := f.election.timing()
	if timing == nil || err != nil {
		return e, err
	}
	named := &leaderelection.Candidate{Lease: f.lease, Timing: *timing}
	if f.complete == nil {
		return builtin.Elections{Scheduler: named}, nil
	}
	scheduler := &leaderelection.Candidate{Lease: builtin.SchedulerLease, Timing: *timing}
	return builtin.Elections{Manager: named, Scheduler: scheduler}, nil
}

func (f *standaloneFlags) completeServing() (s standalone.Serving, err error) {
	s = f.serving
	load := func(path string) *rest.Config {
		if path == "" || f.printRBAC || err != nil {
			return nil
		}
		var config *rest.Config
		config, err = findCluster(path, "")
		return config
	}
	s.Authentication, s.Authorization = load(f.authentication), load(f.authorization)
	if err != nil {
		return s, err
	}
	if s.MinTLSVersion, err = cliflag.TLSVersion(f.minTLSVersion); err != nil {
		return s, err
	}
	s.CipherSuites, err = cliflag.TLSCipherSuites(f.cipherSuites)
	return s, err
}

func (f *standaloneFlags) logStart(o standalone.Options) {
	var names []string
	for _, c := range o.Controllers {
		names = append(names, c.Name)
	}
	o.Log.Info("Starting", "cluster", o.Cluster.Host, "dryRun", f.dryRun, "controllers", strings.Join(names, ","))
	for _, name := range slices.Sorted(maps.Keys(o.MissingFlags)) {
		o.Log.Info("A controller is off", "controller", name, "needs", o.MissingFlags[name])
	}
}

// stepPrinter prints a line for each step, and an indented one for each of its writes.
func stepPrinter(out io.Writer) func(control.DryRunStep) {
	var mu sync.Mutex
	return func(step control.DryRunStep) {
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

// printable keeps what users wrote from being taken as terminal escapes.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
