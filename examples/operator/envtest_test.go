package main

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// This is an envtest suite like any other. It passes on upstream's programs too.
func TestUnderEnvtest(t *testing.T) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		t.Skip("run with KUBEBUILDER_ASSETS=$(setpoint envtest)")
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	eventually := func(try func(context.Context) error) {
		t.Helper()
		var last error
		_ = wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true,
			func(ctx context.Context) (bool, error) {
				last = try(ctx)
				return last == nil, nil
			})
		must(last)
	}
	ctrl.SetLogger(logr.Discard())
	env := &envtest.Environment{
		CRDDirectoryPaths:     []string{"config/crd"},
		WebhookInstallOptions: envtest.WebhookInstallOptions{Paths: []string{"config/webhook"}},
	}
	restConfig, err := env.Start()
	must(err)
	t.Cleanup(func() { must(env.Stop()) })

	serving := env.WebhookInstallOptions
	mgr, err := ctrl.NewManager(restConfig, ctrl.Options{
		Scheme: scheme, Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
		WebhookServer: webhook.NewServer(webhook.Options{
			Host: serving.LocalServingHost, Port: serving.LocalServingPort, CertDir: serving.LocalServingCertDir,
		}),
	})
	must(err)
	must(setup(mgr))
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { must(<-stopped) })
	eventually(func(context.Context) error { return mgr.GetWebhookServer().StartedChecker()(nil) })

	app := &App{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}, Spec: AppSpec{Image: "nginx"}}
	if err := mgr.GetClient().Create(t.Context(), app); err == nil || !strings.Contains(err.Error(), "must name a version") {
		t.Fatalf("an image without a version got %v", err)
	}
	app.Spec.Image = "nginx:1.27-alpine"
	must(mgr.GetClient().Create(t.Context(), app))
	deployment := &appsv1.Deployment{}
	eventually(func(ctx context.Context) error {
		return mgr.GetAPIReader().Get(ctx, client.ObjectKeyFromObject(app), deployment)
	})
	if *deployment.Spec.Replicas != 2 {
		t.Errorf("the Deployment has %d replicas, want the default of 2", *deployment.Spec.Replicas)
	}
}
