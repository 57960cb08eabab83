package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/base/gctuning"
	"github.com/setpoint/setpoint/internal/node/cri"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
)

// nodeFlags describe this machine as a node.
type nodeFlags struct{ config cri.Config }

func (f *nodeFlags) declare(heading string) *pflag.FlagSet {
	flags, c := newFlagSet(heading), &f.config
	flags.StringVar(&c.Name, "node-name", "", "`name` of the node (default the machine's)")
	flags.StringToStringVar(&c.Labels, "node-labels", nil, "`key=value` pairs to label the node with")
	flags.StringVar(&c.Dir, "node-dir", nodedir.Default, "`folder` for the node's certificate, logs and volumes")
	flags.TextVar(&c.NodeIP, "node-ip", netip.Addr{},
		"`address` by which other nodes reach this one (default that from which it reaches the API server)")
	flags.StringVar(&c.Listen, "node-listen", "",
		"`host:port` for logs and exec (default port 10250: on loopback if the API server is, or else on the node's address)")
	flags.StringVar(&c.RuntimeEndpoint, "container-runtime-endpoint", "",
		"`socket` of the runtime (default containerd's, or else CRI-O's)")
	flags.StringVar(&c.CgroupRoot, "cgroup-root", "/", "`cgroup` in which to make the one for containers")
	flags.StringVar(&c.CNIConfDir, "cni-conf-dir", "",
		"`folder` in which the runtime looks for CNI configuration (default what the runtime says)")
	flags.BoolVar(&c.PodNetwork, "pod-network", true,
		"give Pods a network if there is no CNI configuration; false waits for another CNI")
	flags.BoolVar(&c.ServiceProxy, "service-proxy", true, "route Services; false leaves that to kube-proxy or a CNI")
	flags.TextVar(&c.ClusterDNS, "cluster-dns", netip.Addr{},
		"`address` of a DNS server for Pods, such as CoreDNS's (default the agent's own)")
	return flags
}

func (f *nodeFlags) prepare(ctx context.Context, log *slog.Logger) (*cri.Agent, error) {
	f.config.Log = log
	if f.config.Name == "" {
		hostname, err := os.Hostname()
		if err != nil {
			return nil, err
		}
		f.config.Name = strings.ToLower(hostname)
	}
	return cri.Prepare(ctx, f.config)
}

func (f *nodeFlags) howToReset() string {
	reset := sudoInvocation() + " node reset"
	if f.config.Dir != nodedir.Default {
		reset += " --node-dir " + quote(f.config.Dir)
	}
	return "To remove them:\n  " + reset
}

// sudoInvocation is how the user has called this program, with sudo if that was part of it.
func sudoInvocation() string {
	if os.Geteuid() == 0 && os.Getenv("SUDO_USER") != "" {
		return "sudo " + invocation()
	}
	return invocation()
}

func nodeCommand() *cobra.Command {
	var (
		node       nodeFlags
		kubeconfig string
		logging    logFlags
	)
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Make this machine a node that runs containers",
		Long: `Run a cluster's Pods on this machine's containerd or CRI-O, in the foreground until Ctrl-C. It needs root.

The kubeconfig's credentials are used once, to get the node a certificate of its own.
Containers go on running when the agent stops. 'setpoint node reset' removes them.`,
		Example: `  # On the cluster's machine
  setpoint token > join.yaml

  # On this one
  sudo setpoint node --kubeconfig join.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			log, started, err := logging.open()
			if err != nil {
				return err
			}
			cluster, err := findCluster(kubeconfig, "")
			if err != nil {
				return err
			}
			ctx, stop := untilSignalled(cmd.Context())
			defer stop()
			started()
			gctuning.PreferLowMemory()
			agent, err := node.prepare(ctx, log)
			if err != nil {
				return err
			}
			defer agent.Close()
			err = agent.Join(ctx, cluster, func() {
				fmt.Fprintf(cmd.OutOrStdout(), "The node %s is ready, in the cluster at %s\n\n"+
					"Ctrl-C stops the agent and leaves its containers running. %s\n",
					agent.Name(), cluster.Host, node.howToReset())
			})
			if ctx.Err() != nil { // stopped while joining, which is no failure
				return nil
			}
			return err
		},
	}
	flags := node.declare("Flags")
	flags.StringVar(&kubeconfig, "kubeconfig", "",
		"`file` that names the cluster (default $KUBECONFIG, or the local cluster)")
	logging.declare(flags, "warn")
	addFlagSets(cmd, flags)
	cmd.AddCommand(resetCommand())
	return cmd
}

func resetCommand() *cobra.Command {
	var (
		folder      string
		keepVolumes bool
	)
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Remove all that the node agent has made on this machine",
		Long: `Remove a stopped agent's containers, network, certificate, logs and volumes. The data of its claims is deleted too.

So are the images that were pulled with a Secret. ` +
			`Other images, hostPath volumes, other programs' containers and the cluster's own data stay.`,
		Example:           `  sudo setpoint node reset`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, _, err := (logFlags{"error", "text"}).open(); err != nil { // this silences the libraries' logs
				return err
			}
			removed, err := cri.Reset(cmd.Context(), folder, keepVolumes)
			if err != nil {
				return err
			}
			report := fmt.Sprintf("Removed the node's network, its Pods (%d) and the data of its claims (%d).",
				removed.Pods, removed.Volumes)
			if !removed.WasNode {
				report = "There is nothing to remove: " + folder + " is not a node's folder."
			} else if removed.FolderStays {
				report += " " + folder + " stays, for what is still in it."
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
			return err
		},
	}
	flags := newFlagSet("Flags")
	flags.StringVar(&folder, "node-dir", nodedir.Default, "`folder` that the agent was given")
	flags.BoolVar(&keepVolumes, "keep-volumes", false, "keep the data of claims")
	addFlagSets(cmd, flags)
	return cmd
}
