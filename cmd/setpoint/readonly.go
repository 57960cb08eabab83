package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/app/kubectl"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// findForReading returns the cluster and the namespace for why, trace and ui. It also silences client-go's log,
// because these commands report its errors themselves.
func findForReading(cluster *kubectl.ReadOnlyFlags, notes io.Writer) (*rest.Config, string, error) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	return cluster.Find(notes)
}

func resolve(ctx context.Context, client *reader.Client, object, namespace string) (control.Ref, error) {
	served, err := client.Discover(ctx)
	if err != nil {
		return control.Ref{}, fmt.Errorf("cannot discover the cluster's kinds: %w", err)
	}
	return served.Resolve(object, namespace)
}
