package setpoint_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint"
	"github.com/setpoint/setpoint/internal/backup"
	"github.com/setpoint/setpoint/internal/cluster"
)

// The files in testdata are of the first release. They must never be made anew. Their keys guard nothing.

func unpack(path string) []byte {
	return must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(path)))))))
}

func TestAFolderOfFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"store.db", "ca.pem", "front-proxy-ca.pem", "service-account.key"} {
		if err := os.WriteFile(filepath.Join(dir, name), unpack("testdata/format1/"+name+".gz"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantTheFirstCluster(t, dir)
}

func TestABackupOfFormat1Restores(t *testing.T) {
	dir := t.TempDir()
	if err := cluster.RestoreFolder(must(backup.Read(bytes.NewReader(must(os.ReadFile("testdata/backup1.tar.gz"))))), dir); err != nil {
		t.Fatal(err)
	}
	wantTheFirstCluster(t, dir)
}

func wantTheFirstCluster(t *testing.T, dir string) {
	config := start(t, setpoint.Options{DataDir: dir, Nodes: 1, Listen: "127.0.0.1:0"}).Config()
	if !bytes.HasPrefix(unpack("testdata/format1/ca.pem.gz"), config.CAData) {
		t.Error("the cluster has another authority")
	}
	client := kubernetes.NewForConfigOrDie(config).Discovery().RESTClient()
	for path, want := range map[string]string{
		"/apis/apps/v1/namespaces/default/deployments/hello":    `"availableReplicas":2`,
		"/api/v1/namespaces/default/pods":                       `"phase":"Running"`,
		"/api/v1/namespaces/default/services/hello":             `"clusterIP":"10.96.`,
		"/api/v1/namespaces/default/secrets/greeting":           `"text":"aGVsbG8="`,
		"/apis/example.com/v1/namespaces/default/widgets/first": `"spec":{"size":3}`,
	} {
		got, err := client.Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		if err != nil || !strings.Contains(string(got), want) {
			t.Errorf("%s: got %v and %s, want %s in it", path, err, got, want)
		}
	}
}
