package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/storage/datadir"
)

func describeNodes(counts cluster.NodeCounts, node *nodeFlags) string {
	var nodes string
	switch {
	case node != nil:
		nodes = node.config.Name + ": this machine, which runs containers"
	case counts.Real > 0:
		nodes = fmt.Sprintf("%d real, whose agents run in other processes", counts.Real)
	case counts.Simulated > 0:
		return fmt.Sprintf("%d, simulated: Pods go through their states, and run nothing", counts.Simulated)
	default:
		return "none: Pods stay Pending until a node joins, or --nodes adds simulated ones"
	}
	if counts.Simulated > 0 {
		nodes += fmt.Sprintf(", and %d simulated", counts.Simulated)
	}
	return nodes
}

// welcome returns the message that says where the cluster is and what to try, in commands that work as printed.
func welcome(opts cluster.Options, node *nodeFlags, running *cluster.Cluster) string {
	kubeconfig := datadir.Kubeconfig.In(opts.DataDir)
	kubectl := sudoInvocation() + " kubectl"
	if opts.DataDir != datadir.Default() || os.Getenv("KUBECONFIG") != "" {
		kubectl += " --kubeconfig " + quote(kubeconfig)
	}
	data := opts.DataDir
	if opts.InMemory {
		data = "in memory, gone when the cluster stops"
	}
	if len(opts.Etcd.Servers) > 0 {
		data = "etcd at " + strings.Join(opts.Etcd.Servers, ",")
	}
	howToStop := "Ctrl-C stops the cluster."
	if node != nil {
		howToStop = "Ctrl-C stops the cluster and leaves its containers running. " + node.howToReset()
	}
	return fmt.Sprintf(`Setpoint is ready at %s
  Kubernetes  %[7]s
  Nodes       %[2]s
  Data        %s
  Kubeconfig  %s

Try this in another terminal:
  %[5]s create deployment hello --image=nginx:1.25-alpine --replicas=2
  %[5]s get pods -o wide

%[6]s
`, running.Config().Host, describeNodes(running.Nodes(), node), data, kubeconfig, kubectl, howToStop, running.Features())
}
