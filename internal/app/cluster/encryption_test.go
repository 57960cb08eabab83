//go:build unix

package cluster_test

import (
	"bytes"
	"context"
	"crypto/aes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/client-go/kubernetes"
	kms "k8s.io/kms/pkg/service"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/storage/backup"
	"github.com/setpoint/setpoint/internal/storage/store"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

const (
	secrets = "/api/v1/namespaces/default/secrets"
	widgets = "/apis/example.com/v1/widgets"
	// marker is in every object that must be encrypted.
	marker = "nobody-may-read-this"
)

func keyNamed(name string) []byte { return fmt.Appendf(nil, "%32s", name) }

// encryptWith returns the flag for providers such as "aesgcm:first" and "identity".
func encryptWith(t *testing.T, providers ...string) string {
	for i, provider := range providers {
		providers[i] = "{identity: {}}"
		if kind, name, hasKey := strings.Cut(provider, ":"); hasKey {
			providers[i] = fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}",
				kind, name, base64.StdEncoding.EncodeToString(keyNamed(name)))
		}
	}
	return "--encryption-provider-config=" + fileWith(t, `{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration,
  resources: [{resources: [secrets, "*.example.com"], providers: [`+strings.Join(providers, ",")+`]}]}`)
}

func createSecret(t *testing.T, c *cluster.Cluster, name string) {
	t.Helper()
	wantIn(t, ask(c.Config(), secrets, `{metadata: {name: `+name+`, labels: {text: `+marker+`}}}`), "201 ")
}

func contentsOf(folder string) (all string) {
	for _, entry := range must(os.ReadDir(folder)) {
		all += entry.Name() + string(must(os.ReadFile(filepath.Join(folder, entry.Name()))))
	}
	return all
}

func backUp(c *cluster.Cluster) backup.Backup {
	return must(backup.Read(strings.NewReader(strings.TrimPrefix(ask(c.Config(), apiserver.BackupPath, ""), "200 "))))
}

func wantEncrypted(t *testing.T, saved backup.Backup) {
	t.Helper()
	isPlain := func(o store.Object) bool { return bytes.Contains(o.Data, []byte(marker)) }
	if slices.ContainsFunc(saved.Objects, isPlain) || !store.IsEncrypted(saved.Keys["ca.pem"]) {
		t.Error("the backup holds plain values")
	}
}

func TestAFolderIsEncryptedRotatedAndRestored(t *testing.T) {
	opts := cluster.Options{DataDir: t.TempDir()}
	wantWhole := func(c *cluster.Cluster) {
		t.Helper()
		wantIn(t, ask(c.Config(), secrets+"/old", ""), marker)
		wantIn(t, ask(c.Config(), widgets+"/old", ""), marker)
	}
	wantRefused := func(opts cluster.Options, want string, flags ...string) {
		t.Helper()
		before := contentsOf(opts.DataDir)
		_, err := tryWithFlags(t, opts, flags...)
		wantIn(t, err, want)
		if contentsOf(opts.DataDir) != before {
			t.Error("a refused start has changed the folder")
		}
	}
	c := withFlags(t, opts)
	createSecret(t, c, "old")
	wantIn(t, ask(c.Config(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Cluster, names: {plural: widgets, kind: Widget},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`), "201 ")
	eventually(t, func() bool {
		return strings.HasPrefix(ask(c.Config(), widgets,
			`{apiVersion: example.com/v1, kind: Widget, metadata: {name: old, labels: {text: `+marker+`}}}`), "201 ")
	})
	must(0, c.Close())

	c = withFlags(t, opts, encryptWith(t, "aescbc:first"))
	createSecret(t, c, "new")
	wantWhole(c)
	if strings.Contains(contentsOf(opts.DataDir), marker) { // while it runs, so with its journals
		t.Error("the folder holds plain values")
	}
	must(0, c.Close())
	wantRefused(opts, `is encrypted ("aescbc:v1:first"): give --encryption-provider-config`, "--encryption-provider-config=")
	wantRefused(opts, "put that key back", encryptWith(t, "aescbc:second", "identity"))

	must(0, withFlags(t, opts, encryptWith(t, "aesgcm:second", "aescbc:first")).Close())
	c = withFlags(t, opts, encryptWith(t, "aesgcm:second"))
	wantWhole(c)
	saved, revision := backUp(c), c.Revision()
	must(0, c.Close())
	if c = withFlags(t, opts); c.Revision() != revision {
		t.Error("a start with the same keys has written")
	}
	wantEncrypted(t, saved)

	restored := cluster.Options{DataDir: t.TempDir()}
	must(0, cluster.RestoreFolder(saved, restored.DataDir))
	wantRefused(restored, "give --encryption-provider-config", "--encryption-provider-config=")
	must(0, withFlags(t, restored, encryptWith(t, "identity", "aesgcm:second")).Close())
	wantWhole(withFlags(t, restored, "--encryption-provider-config="))
}

func TestTheBackupOfAClusterInMemoryIsEncryptedAndKeepsItsFlags(t *testing.T) {
	c := withFlags(t, cluster.Options{}, encryptWith(t, "secretbox:first"), "--anonymous-auth=false")
	createSecret(t, c, "old")
	saved, restored := backUp(c), cluster.Options{DataDir: t.TempDir()}
	wantEncrypted(t, saved)
	must(0, cluster.RestoreFolder(saved, restored.DataDir))
	c = withFlags(t, restored)
	wantIn(t, ask(c.Config(), secrets+"/old", ""), marker)
	wantIn(t, ask(c.WithToken(""), "/livez", ""), "401 ")
}

// The clock stands still, so no compaction comes by itself.
func TestEncryptionErasesWhatACrashHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		running, crashed := t.TempDir(), t.TempDir()
		c := withFlags(t, cluster.Options{DataDir: running})
		createSecret(t, c, "gone")
		must(0, kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Secrets("default").Delete(t.Context(), "gone", metav1.DeleteOptions{}))
		must(0, os.CopyFS(crashed, os.DirFS(running)))
		if !strings.Contains(contentsOf(crashed), marker) {
			t.Fatal("the crash has left nothing to erase")
		}
		withFlags(t, cluster.Options{DataDir: crashed}, encryptWith(t, "secretbox:first"))
		if strings.Contains(contentsOf(crashed), marker) {
			t.Error("the folder holds plain values")
		}
	})
}

func TestNoErrorQuotesAKey(t *testing.T) {
	const version, kind = "apiVersion: apiserver.config.k8s.io/v1\n", "kind: EncryptionConfiguration\n"
	key := base64.StdEncoding.EncodeToString(keyNamed("first"))
	provider := func(more string) string {
		return `resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: first, secret: ` + key + `}]}` + more + `}]}]`
	}
	for text, want := range map[string]string{
		version + provider(""):                      "both apiVersion and kind",
		kind + provider(""):                         "both apiVersion and kind",
		version + kind + provider(", identity: {}"): "more than one provider",
		version + kind + provider(", kind: x"):      "unknown field",
	} {
		_, err := tryWithFlags(t, cluster.Options{}, "--encryption-provider-config", fileWith(t, text))
		wantIn(t, err, want)
		if strings.Contains(fmt.Sprint(err), key) {
			t.Errorf("the key is in %q", err)
		}
	}
}

// A reversingKMS is a key service whose secret is to reverse the bytes.
type reversingKMS struct{}

func reversed(data []byte) []byte {
	data = slices.Clone(data)
	slices.Reverse(data)
	return data
}

func (reversingKMS) Decrypt(_ context.Context, _ string, req *kms.DecryptRequest) ([]byte, error) {
	return reversed(req.Ciphertext), nil
}

func (reversingKMS) Encrypt(_ context.Context, _ string, data []byte) (*kms.EncryptResponse, error) {
	return &kms.EncryptResponse{Ciphertext: reversed(data), KeyID: "1"}, nil
}

func (reversingKMS) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "1"}, nil
}

func TestAKeyServiceEncrypts(t *testing.T) {
	folder := must(os.MkdirTemp("", "kms")) // whose path is short enough for a socket
	defer os.RemoveAll(folder)
	plugin := kms.NewGRPCService(filepath.Join(folder, "socket"), time.Minute, reversingKMS{})
	go func() { _ = plugin.ListenAndServe() }()
	eventually(t, func() bool { return len(must(os.ReadDir(folder))) > 0 })

	opts := cluster.Options{DataDir: t.TempDir()}
	c := withFlags(t, opts, "--encryption-provider-config", fileWith(t, `{apiVersion: apiserver.config.k8s.io/v1,
  kind: EncryptionConfiguration, resources: [{resources: [secrets],
    providers: [{kms: {apiVersion: v2, name: plugin, timeout: 30s, endpoint: "unix://`+folder+`/socket"}}]}]}`))
	defer plugin.Close()
	createSecret(t, c, "old")
	must(0, c.Close())
	if strings.Contains(contentsOf(opts.DataDir), marker) {
		t.Error("the folder holds plain values")
	}
	wantIn(t, ask(withFlags(t, opts).Config(), secrets+"/old", ""), marker)
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, 30*time.Second, true,
		func(context.Context) (bool, error) { return holds(), nil }) != nil {
		t.Fatal("timed out")
	}
}

func TestEtcdHoldsUpstreamsCiphertext(t *testing.T) {
	t.Parallel()
	members := etcdtest.Start(t, 1)
	opts := cluster.Options{Etcd: members.Config}
	opts.Etcd.Prefix = "/other"
	plain := withFlags(t, opts)
	createSecret(t, plain, "old")
	c := withFlags(t, opts, encryptWith(t, "aesgcm:first"))

	const key = "/other/secrets/default/old"
	stored, _ := bytes.CutPrefix(must(members.Admin().Get(t.Context(), key)).Kvs[0].Value, []byte("k8s:enc:aesgcm:v1:first:"))
	text, _, err := must(aestransformer.NewGCMTransformer(must(aes.NewCipher(keyNamed("first"))))).
		TransformFromStorage(t.Context(), stored, value.DefaultContext(key))
	wantIn(t, fmt.Sprint(string(text), err), marker)

	// A replica without the key must not say that the Secret is gone, and comes back when nothing needs a key.
	wantIn(t, ask(plain.Config(), secrets, ""), "give --encryption-provider-config")
	_, err = tryWithFlags(t, opts)
	wantIn(t, err, "give --encryption-provider-config")
	saved := backUp(c)
	must(0, c.Close())
	withFlags(t, opts, encryptWith(t, "identity", "aesgcm:first"))
	eventually(t, func() bool { return strings.Contains(ask(plain.Config(), secrets, ""), marker) })

	opts.Etcd.Prefix = "/third"
	must(0, cluster.RestoreEtcd(t.Context(), saved, opts.Etcd))
	wantIn(t, ask(withFlags(t, opts, encryptWith(t, "aesgcm:first")).Config(), secrets, ""), marker)
}
