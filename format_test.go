package setpoint_test

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint"
)

// The file in testdata was written by the first release. It must never be made anew.
func TestDataOfFormat1Opens(t *testing.T) {
	packed := must(os.Open("testdata/format1.db.gz"))
	defer packed.Close()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "store.db"), must(io.ReadAll(must(gzip.NewReader(packed)))), 0o600); err != nil {
		t.Fatal(err)
	}
	client := kubernetes.NewForConfigOrDie(start(t, setpoint.Options{DataDir: dir, Nodes: 1}).Config()).Discovery().RESTClient()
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
