// Command simulate plays three simulated nodes, and serves their metrics, for a cluster that has none,
// such as upstream's. It runs until it is ended.
//
//	simulate KUBECONFIG
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

const nodes = 3

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "simulate:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("give the path of a kubeconfig")
	}
	config, err := clientcmd.BuildConfigFromFlags("", args[0])
	if err != nil {
		return err
	}
	config.QPS = -1
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	served, err := featuresOf(config)
	if err != nil {
		return err
	}
	runners, err := simulated.Register(ctx, config, nodes, simulated.Settings{Features: served})
	if err != nil {
		return err
	}
	stopMetrics, err := serveMetrics(ctx, config)
	if err != nil {
		return err
	}
	defer stopMetrics()
	return control.Run(ctx, config, control.Options{}, runners...)
}

// featuresOf returns the defaults of the server's version, so that the nodes read and write only what it has.
func featuresOf(config *rest.Config) (features.Set, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return features.Set{}, err
	}
	info, err := client.ServerVersion()
	if err != nil {
		return features.Set{}, err
	}
	return features.New(features.Config{Version: info.GitVersion})
}
