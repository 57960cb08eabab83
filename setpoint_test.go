package setpoint_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint"
)

func Example() {
	ctx := context.Background()
	cluster, err := setpoint.Start(ctx, setpoint.Options{Nodes: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()

	client := kubernetes.NewForConfigOrDie(cluster.Config())
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		log.Panic(err)
	}
	for _, node := range nodes.Items {
		fmt.Println(node.Name)
	}
	// Output:
	// node-1
	// node-2
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, opts setpoint.Options) *setpoint.Cluster {
	cluster := must(setpoint.Start(t.Context(), opts))
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
	})
	return cluster
}

func TestDataAndCredentialsOutliveTheCluster(t *testing.T) {
	opts := setpoint.Options{DataDir: t.TempDir(), Listen: "127.0.0.1:0"}
	first := start(t, opts)
	config := must(clientcmd.RESTConfigFromKubeConfig(must(first.Kubeconfig())))
	demo := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "demo"}}
	demo = must(kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Create(t.Context(), demo, metav1.CreateOptions{}))
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}

	config.Host = start(t, opts).Config().Host
	if found := must(kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Get(
		t.Context(), "demo", metav1.GetOptions{})); found.UID != demo.UID {
		t.Errorf("the namespace has the UID %s, and had %s", found.UID, demo.UID)
	}
}

func TestAnotherClustersCertificateIsRefused(t *testing.T) {
	opts := setpoint.Options{Listen: "127.0.0.1:0"}
	config, other := start(t, opts).Config(), start(t, opts).Config()
	config.CertData, config.KeyData = other.CertData, other.KeyData
	if _, err := kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().List(t.Context(),
		metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("got %v, want a 401", err)
	}
}

func BenchmarkStart(b *testing.B) {
	for b.Loop() {
		if err := must(setpoint.Start(b.Context(), setpoint.Options{Nodes: 3})).Close(); err != nil {
			b.Fatal(err)
		}
	}
}
