//go:build unix

package e2e

import (
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

func startCluster(t *testing.T, folder string, flags ...string) *process {
	t.Helper()
	return launch(t, folder, append([]string{"setpoint", "up", "--data-dir", "data"}, flags...)...)
}

func launch(t *testing.T, folder string, args ...string) *process {
	t.Helper()
	p, err := startProcess(folder, isolatedEnv(folder), args...)
	must(t, err)
	t.Cleanup(p.kill)
	return p
}

func connect(t *testing.T, cluster *process, folder string) coreclient.ServiceAccountInterface {
	t.Helper()
	return clientOf(t, cluster, folder).CoreV1().ServiceAccounts(metav1.NamespaceDefault)
}

func clientOf(t *testing.T, cluster *process, folder string) kubernetes.Interface {
	t.Helper()
	must(t, cluster.await(readyMessage))
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(folder, "data", "kubeconfig"))
	must(t, err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return client
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
