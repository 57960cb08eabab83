package main

import (
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/setpoint/setpoint/setpointtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// use makes one write to prove that a cluster is ready, so that work that is put off until the first request counts
// too.
func use(t *testing.T, config *rest.Config) {
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	_, err = client.CoreV1().ConfigMaps("default").Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
	must(t, err)
}

func startEnvtest(assets string) func(*testing.T) time.Duration {
	return func(t *testing.T) time.Duration {
		log.SetLogger(logr.Discard())
		t.Setenv("KUBEBUILDER_ASSETS", assets)
		env, began := &envtest.Environment{UseExistingCluster: new(false)}, time.Now()
		config, err := env.Start()
		must(t, err)
		t.Cleanup(func() { must(t, env.Stop()) })
		use(t, config)
		return time.Since(began)
	}
}

func startCluster(t *testing.T) time.Duration {
	began := time.Now()
	use(t, setpointtest.Start(t).Config())
	return time.Since(began)
}

// passDay times a virtual day, including the cluster's start and stop.
func passDay(t *testing.T) time.Duration {
	began := time.Now()
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.Advance(24 * time.Hour)
		for _, node := range []string{"node-1", "node-2", "node-3"} {
			c.WantCondition("node/"+node, "Ready", "True")
			c.WantField("kube-node-lease/lease/"+node, ".spec.renewTime", time.Now().UTC().Format(metav1.RFC3339Micro))
		}
	})
	return time.Since(began)
}
