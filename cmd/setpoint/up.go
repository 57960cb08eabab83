package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/serverflags"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/storage/datadir"
	"github.com/setpoint/setpoint/internal/storage/etcd"
)

type upFlags struct {
	dataDir     string
	inMemory    bool
	replaceKeys bool
	trace       bool
	listen      string
	nodes       int
	controllers string
	runtime     string
	scheduling  string // the file of --scheduler-config
	kubernetes  features.Config
	clusterIPs  string
	nodePorts   string
	serverNames []string
	etcd        etcd.Config
	election    electionFlags
	tuning      builtin.Tuning
	log         logFlags
	node        nodeFlags
	simulation  simulated.Settings
	server      *serverflags.Flags
}

func upCommand() *cobra.Command {
	f := upFlags{tuning: builtin.DefaultTuning(), server: serverflags.New("API server")}
	nodeFlagSet := f.node.declare("With --runtime cri")
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a cluster: API server, store, controllers, scheduler and nodes",
		Long: `Run a cluster in the foreground until Ctrl-C: API server, store, controllers, scheduler and nodes.

The data folder holds a file named kubeconfig for as long as the cluster is ready.
~/.kube/config is left alone.`,
		Example: `  # A cluster that keeps its objects between runs
  setpoint up

  # A second one, which forgets them, with 50 nodes
  setpoint up --data-dir ./scratch --in-memory --nodes 50

  # Run real containers on this machine's containerd or CRI-O
  sudo setpoint up --runtime cri

  # Leave Deployments to a controller of your own
  setpoint up --controllers '*,-deployment'

  # One of several replicas on etcd
  setpoint up --data-dir ./replica-1 --etcd-servers http://127.0.0.1:2379`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkEtcdFlags(cmd.Flags()); err != nil {
				return err
			}
			if err := f.restoreNodeFlags(cmd.Flags()); err != nil {
				return err
			}
			if err := f.restoreServerFlags(cmd.ErrOrStderr()); err != nil {
				return err
			}
			if err := f.checkRuntime(nodeFlagSet); err != nil {
				return err
			}
			opts, err := f.options()
			if err != nil {
				return err
			}
			opts.NodesByDefault = !cmd.Flags().Changed("nodes")
			var node *nodeFlags
			if f.runtime == "cri" {
				node, opts.LocalNode = &f.node, &cluster.LocalNode{Flags: nodeFlagsToSave(nodeFlagSet)}
			}
			if err := f.server.Apply(cmd.Context(), &opts); err != nil {
				return err
			}
			return up(cmd.Context(), opts, node, f.log, cmd.OutOrStdout())
		},
	}
	flags := newFlagSet("Flags")
	flags.StringVar(&f.dataDir, "data-dir", datadir.Default(), "`folder` for the data, the keys and the kubeconfig")
	flags.BoolVar(&f.inMemory, "in-memory", false, "keep objects and keys in memory only")
	flags.StringVar(&f.listen, "listen", "",
		"`host:port` of the API server; port 0 picks one (default 127.0.0.1, on the last run's port if free)")
	flags.StringSliceVar(&f.serverNames, "tls-san", nil,
		"further `names` and addresses for the server's certificate, such as a load balancer's")
	flags.IntVar(&f.nodes, "nodes", 3,
		"number of simulated nodes; an existing cluster keeps its own, and one on etcd or with real nodes has none")
	flags.BoolVar(&f.replaceKeys, "replace-missing-keys", false,
		"make new keys for those that the data folder lacks, which invalidates the credentials that depend on them")
	flags.StringVar(&f.kubernetes.Version, "kubernetes-version", "", fmt.Sprintf(
		"`version` of Kubernetes to be, from %s on; the data remembers it and the next two flags (default %s)",
		features.Versions()[0], features.Newest))
	f.kubernetes.AddFlags(flags)
	flags.StringVar(&f.clusterIPs, "service-cluster-ip-range", "",
		"`range` of cluster IPs, or one of each family, the primary first; the data remembers it (default 10.96.0.0/16)")
	flags.StringVar(&f.nodePorts, "service-node-port-range", "",
		"`range` of node ports; the data remembers it (default 30000-32767)")
	flags.StringVar(&f.controllers, "controllers", "*", controllersUsage())
	flags.StringVar(&f.runtime, "runtime", "simulated",
		"`name` of what runs Pods: simulated, or cri for this machine's container runtime; the data folder remembers it")
	flags.BoolVar(&f.trace, "trace", true,
		"record who changes what, for 'setpoint trace' and for Events about writers that fight over a field or loop")
	flags.StringVar(&f.scheduling, "scheduler-config", "", schedulerConfigUsage)
	f.log.declare(flags, "warn")
	addFlagSets(cmd, flags, f.server.Set, simulationFlags(&f.simulation), nodeFlagSet,
		etcdFlags(&f.etcd), f.election.declare(), tuningFlags(&f.tuning))

	complete := func(flag string, words ...string) {
		cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
	}
	complete("controllers", append(builtin.Names(), "none")...)
	complete("kubernetes-version", features.Versions()...)
	complete("runtime", "simulated", "cri")
	complete("log-level", logLevels...)
	cobra.CheckErr(cmd.MarkFlagDirname("data-dir"))
	return cmd
}

func (f *upFlags) checkRuntime(nodeFlagSet *pflag.FlagSet) (err error) {
	switch f.runtime {
	case "cri":
	case "simulated":
		nodeFlagSet.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = fmt.Errorf("--%s is for a node that runs containers: add --runtime cri", flag.Name)
			}
		})
	default:
		err = fmt.Errorf("unknown runtime %q: the runtimes are simulated and cri", f.runtime)
	}
	return err
}

func (f upFlags) options() (opts cluster.Options, err error) {
	if f.dataDir == "" {
		return opts, errors.New("there is no data folder: name one with --data-dir")
	}
	if f.scheduling != "" {
		if f.tuning.Scheduler, err = readEmbeddedConfig(f.scheduling); err != nil {
			return opts, err
		}
	}
	timing, err := f.election.timing()
	if err != nil {
		return opts, err
	}
	ranges, err := registry.ParseServiceRanges(f.clusterIPs, f.nodePorts)
	if err != nil {
		return opts, err
	}
	dataDir, err := filepath.Abs(f.dataDir)
	return cluster.Options{
		DataDir:     dataDir,
		Kubernetes:  f.kubernetes,
		Ranges:      ranges,
		InMemory:    f.inMemory,
		NoTrace:     !f.trace,
		Listen:      cmp.Or(f.listen, cluster.AnyLocalPort),
		ServerNames: f.serverNames,
		Etcd:        f.etcd,
		Election:    timing,
		Tuning:      &f.tuning,
		Measure:     true,
		Nodes:       f.nodes,
		Simulation:  f.simulation,
		Controllers: strings.Split(f.controllers, ","),

		ReplaceMissingKeys: f.replaceKeys,
	}, err
}

func up(ctx context.Context, opts cluster.Options, node *nodeFlags, logging logFlags, out io.Writer) error {
	ctx, stop := untilSignalled(ctx)
	defer stop()
	return serve(ctx, opts, node, logging, func(running *cluster.Cluster) {
		_, _ = io.WriteString(out, welcome(opts, node, running)) // The cluster works even if this cannot be printed.
	})
}
