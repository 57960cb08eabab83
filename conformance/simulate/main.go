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

	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/control"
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
	runners, err := simulated.Register(ctx, config, nodes)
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
