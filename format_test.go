package setpoint_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/app/serverflags"
	"github.com/setpoint/setpoint/internal/storage/backup"
)

// The files in testdata are of the first release with each format. They must never be made anew. Their keys guard
// nothing.

func unpack(path string) []byte {
	return must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(path)))))))
}

// folderOf unpacks some of testdata's folders, each over those before it.
func folderOf(t *testing.T, layers ...string) string {
	dir := t.TempDir()
	for _, layer := range layers {
		for _, packed := range must(filepath.Glob("testdata/" + layer + "/*.gz")) {
			if err := os.WriteFile(filepath.Join(dir, strings.TrimSuffix(filepath.Base(packed), ".gz")),
				unpack(packed), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	return dir
}

var folderFormats = []string{"format1", "format2"}

// The second start reads what the first has migrated. Format 2's folder is format 1's cluster, with the same keys.
func TestAFolderOfEachFormatOpens(t *testing.T) {
	for i := range folderFormats {
		folder := folderOf(t, folderFormats[:i+1]...)
		for range 2 {
			t.Run(folderFormats[i], func(t *testing.T) { wantTheFirstCluster(t, folder) })
		}
	}
}

// That is the first cluster, killed while its last writes were only in a journal.
func TestAJournalOfEachFormatIsRead(t *testing.T) {
	for _, format := range folderFormats {
		maps := wantTheFirstCluster(t, folderOf(t, "format1", format, format+"-killed")).CoreV1().ConfigMaps("default")
		if kept, err := maps.Get(t.Context(), "kept", metav1.GetOptions{}); err != nil || kept.Data["text"] != "journalled" {
			t.Errorf("%s: got %v and %v", format, kept, err)
		}
		if _, err := maps.Get(t.Context(), "deleted", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			t.Errorf("%s: got %v for what was deleted", format, err)
		}
	}
}

func TestABackupOfFormat1Restores(t *testing.T) {
	dir := t.TempDir()
	if err := cluster.RestoreFolder(must(backup.Read(bytes.NewReader(must(os.ReadFile("testdata/backup1.tar.gz"))))), dir); err != nil {
		t.Fatal(err)
	}
	wantTheFirstCluster(t, dir)
}

// They hold the first cluster, with its Secret and its custom resource encrypted.
func TestTheEncryptedFormatsOpen(t *testing.T) {
	restored := t.TempDir()
	saved := must(backup.Read(bytes.NewReader(must(os.ReadFile("testdata/backup2.tar.gz")))))
	must(0, cluster.RestoreFolder(saved, restored))
	for _, dir := range []string{folderOf(t, "format1", "format2", "format3"), restored} {
		opts, flags := cluster.Options{DataDir: dir, NodesByDefault: true, Controllers: []string{"none"}}, serverflags.New("")
		if _, err := cluster.Start(t.Context(), opts); err == nil {
			t.Fatal("it has started without its key")
		}
		must(0, flags.Set.Set("encryption-provider-config", "testdata/decrypt.yaml"))
		must(0, flags.Apply(t.Context(), &opts))
		opts.Security.Flags = nil // so that the folder does not remember it
		must(0, must(cluster.Start(t.Context(), opts)).Close())
		wantTheFirstCluster(t, dir)
	}
}

func wantTheFirstCluster(t *testing.T, dir string) *kubernetes.Clientset {
	config := start(t, setpoint.Options{DataDir: dir, Nodes: 1, Listen: "127.0.0.1:0"}).Config()
	if !bytes.HasPrefix(unpack("testdata/format1/ca.pem.gz"), config.CAData) {
		t.Error("the cluster has another authority")
	}
	client := kubernetes.NewForConfigOrDie(config)
	for path, want := range map[string]string{
		"/apis/apps/v1/namespaces/default/deployments/hello":    `"availableReplicas":2`,
		"/api/v1/namespaces/default/pods":                       `"phase":"Running"`,
		"/api/v1/namespaces/default/services/hello":             `"clusterIP":"10.96.`,
		"/api/v1/namespaces/default/secrets/greeting":           `"text":"aGVsbG8="`,
		"/apis/example.com/v1/namespaces/default/widgets/first": `"spec":{"size":3}`,
	} {
		got, err := client.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		if err != nil || !strings.Contains(string(got), want) {
			t.Errorf("%s: got %v and %s, want %s in it", path, err, got, want)
		}
	}
	return client
}
