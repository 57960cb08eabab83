// Operator is an example of a plain controller-runtime operator with a webhook. Only its tests know of
// Setpoint: one runs in virtual time, and one under envtest. docs/testing.md says how to run them.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	var serving webhook.Options
	flag.StringVar(&serving.Host, "webhook-host", "127.0.0.1", "`address` on which to serve the webhooks")
	flag.IntVar(&serving.Port, "webhook-port", 9443, "their `port`, or -1 for none")
	flag.StringVar(&serving.CertDir, "webhook-certs", "", "`folder` with tls.crt and tls.key")
	flag.Parse()
	ctrl.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme: scheme, WebhookServer: webhook.NewServer(serving), Metrics: metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		return err
	}
	if err := setup(mgr); err != nil {
		return err
	}
	return mgr.Start(ctrl.SetupSignalHandler())
}

// setup adds all that the operator does to a manager.
func setup(mgr ctrl.Manager) error {
	if err := ctrl.NewWebhookManagedBy(mgr, &App{}).WithDefaulter(rules{}).WithValidator(rules{}).Complete(); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).For(&App{}).Owns(&appsv1.Deployment{}).Owns(&corev1.Secret{}).
		Complete(&reconciler{mgr.GetClient(), mgr.GetEventRecorder("app")})
}
