// Bucket is an example of a controller on package control. For each Bucket it runs a StatefulSet and a
// Service, and keeps a folder on its own disk: it repairs the folder when that drifts, and removes it
// with the Bucket. docs/writing-controllers.md says how to run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	var (
		kubeconfig = flag.String("kubeconfig", os.Getenv("KUBECONFIG"), "the cluster's `file`; in a Pod, leave it out")
		root       = flag.String("root", "", "the `folder` that holds the buckets' folders")
		metrics    = flag.String("metrics", "", "`host:port` on which to serve metrics")
		printRole  = flag.Bool("print-role", false, "print the ClusterRole that the controller needs")
	)
	flag.Parse()
	opts := control.Options{Lease: types.NamespacedName{Namespace: "default", Name: "bucket-controller"}}
	if *printRole {
		text, err := yaml.Marshal(control.ClusterRole("bucket-controller", opts, newController(disk{})))
		fmt.Print(string(text))
		return err
	}
	if *root == "" {
		return errors.New("name a folder for the buckets with -root")
	}
	folders, err := os.OpenRoot(*root)
	if err != nil {
		return err
	}
	defer folders.Close()
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	if *metrics != "" {
		if opts.Metrics, err = serveMetrics(*metrics); err != nil {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return control.Run(ctx, config, opts, newController(disk{folders}))
}

func serveMetrics(address string) (prometheus.Registerer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	server := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // until the process ends
	return registry, nil
}
