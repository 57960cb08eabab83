package cluster

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/backup"
	"github.com/setpoint/setpoint/internal/storage/datadir"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func filesOf(t *testing.T, folder string) map[string][]byte {
	entries, err := os.ReadDir(folder)
	noError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name()))
		noError(t, err)
	}
	return files
}

func folderWith(t *testing.T, files map[string][]byte) string {
	folder := t.TempDir()
	for name, content := range files {
		noError(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	return folder
}

func startOn(t *testing.T, opts Options) (*Cluster, kubernetes.Interface) {
	t.Helper()
	c, err := Start(t.Context(), opts)
	noError(t, err)
	t.Cleanup(func() { noError(t, c.Close()) })
	return c, kubernetes.NewForConfigOrDie(c.Config())
}

func withoutControllers(folder string) Options {
	return Options{DataDir: folder, Controllers: []string{"none"}, NodesByDefault: true}
}

// credentialsOf returns what clients and tokens depend on.
func credentialsOf(t *testing.T, c *Cluster) string {
	signing, err := loadKey(c.keys, datadir.SigningKey, pki.LoadSigningKey)
	noError(t, err)
	proxy, err := loadKey(c.keys, datadir.FrontProxyAuthority, pki.LoadFrontProxy)
	noError(t, err)
	public, err := signing.PublicKey.Bytes()
	noError(t, err)
	return string(c.authority.CertificatePEM()) + string(proxy.AuthorityPEM) + string(public)
}

// A sample is a cluster that holds the namespace "precious", in the states that its folder can be found in.
type sample struct {
	credentials     string
	killed, stopped map[string][]byte
	backup          backup.Backup
}

func newSample(t *testing.T) (s sample) {
	folder := t.TempDir()
	c, client := startOn(t, withoutControllers(folder))
	_, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: "precious"},
	}, metav1.CreateOptions{})
	noError(t, err)
	var archive bytes.Buffer
	noError(t, c.writeBackup(&archive))
	s.backup, err = backup.Read(&archive)
	noError(t, err)
	synctest.Wait()
	s.credentials, s.killed = credentialsOf(t, c), filesOf(t, folder)
	noError(t, c.Close())
	s.stopped = filesOf(t, folder)
	return s
}

// opensWhole reports false for a refusal, which must name a file.
func (s sample) opensWhole(t *testing.T, folder, damage, file string) bool {
	t.Helper()
	c, err := Start(t.Context(), withoutControllers(folder))
	if err != nil {
		if !strings.Contains(err.Error(), file) {
			t.Fatalf("%s: the refusal does not name %s: %v", damage, file, err)
		}
		return false
	}
	defer c.Close()
	_, err = kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Namespaces().Get(t.Context(), "precious", metav1.GetOptions{})
	if err != nil || credentialsOf(t, c) != s.credentials || c.Nodes().Simulated != 0 {
		t.Fatalf("%s: it opens with other credentials or nodes, or without its objects: %v", damage, err)
	}
	return true
}

// The store's own test sweeps the bytes of its files.
func TestAFolderWithADamagedOrMissingFileOpensWholeOrIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSample(t)
		for _, files := range []map[string][]byte{s.stopped, s.killed} {
			for name := range files {
				without := maps.Clone(files)
				delete(without, name)
				folder := folderWith(t, without)
				if !s.opensWhole(t, folder, "without "+name, name) && !maps.EqualFunc(filesOf(t, folder), without, bytes.Equal) {
					t.Errorf("without %s, the refusal changed the folder", name)
				}
			}
		}
		for name, content := range s.killed {
			if strings.HasPrefix(name, string(datadir.Store)) {
				continue
			}
			folder := folderWith(t, s.killed)
			for at := range content {
				flipped := bytes.Clone(content)
				flipped[at] ^= 1 << (at % 7)
				for damage, changed := range map[string][]byte{"flipped": flipped, "cut": content[:at]} {
					noError(t, os.Remove(filepath.Join(folder, name)))
					noError(t, os.WriteFile(filepath.Join(folder, name), changed, 0o600))
					if s.opensWhole(t, folder, fmt.Sprint(name, " ", damage, " at ", at), name) {
						folder = folderWith(t, s.killed)
					}
				}
			}
			noError(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
			if !maps.EqualFunc(filesOf(t, folder), s.killed, bytes.Equal) {
				t.Errorf("a refusal of %s changed the folder", name)
			}
		}
	})
}

func TestARestoreThatWasKilledAtAnyStepIsRefusedAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s, restored := newSample(t), t.TempDir()
		noError(t, RestoreFolder(s.backup, restored))
		whole, draft := filesOf(t, restored), string(datadir.Restoring)
		data := whole[string(datadir.Store)]
		state := map[string][]byte{"lock": nil, draft: nil}
		states := []map[string][]byte{maps.Clone(state)}
		for _, k := range keyFiles {
			state[string(k.file)] = whole[string(k.file)]
			states = append(states, maps.Clone(state))
		}
		for _, written := range []int{len(data) / 2, len(data)} {
			state[draft] = data[:written]
			states = append(states, maps.Clone(state))
		}
		delete(state, draft) // the first release wrote the keys before the draft
		for i, state := range append(states, state) {
			folder, damage := folderWith(t, state), fmt.Sprint("step ", i)
			if s.opensWhole(t, folder, damage, "restore") || !maps.EqualFunc(filesOf(t, folder), state, bytes.Equal) {
				t.Errorf("%s: the folder opens, or was changed", damage)
			}
			if noError(t, RestoreFolder(s.backup, folder)); !s.opensWhole(t, folder, damage, "") {
				t.Errorf("%s: the second restore does not open", damage)
			}
		}
	})
}

func TestAFirstStartThatWasKilledIsFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, err := pki.NewAuthority()
		noError(t, err)
		opts := withoutControllers(folderWith(t, map[string][]byte{"store.db.new": []byte("set"), "ca.pem": authority}))
		failing := opts
		failing.Nodes = 1_000_000 // which is refused only after the store is made
		if _, err := Start(t.Context(), failing); err == nil {
			t.Fatal("the start that was to fail did not")
		}
		startOn(t, opts)
	})
}

func TestARestoreSparesTheJournalsOfALostDataFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSample(t)
		delete(s.killed, string(datadir.Store))
		if err := RestoreFolder(s.backup, folderWith(t, s.killed)); err == nil || !strings.Contains(err.Error(), "holds a cluster") {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestTheKubeconfigSaysWhatSortOfKeyItHas(t *testing.T) {
	c, _ := startOn(t, Options{Listen: AnyLocalPort, Controllers: []string{"none"}})
	text, err := c.Kubeconfig()
	noError(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(text)
	noError(t, err)
	if !bytes.HasPrefix(config.KeyData, []byte("-----BEGIN EC PRIVATE KEY-----\n")) {
		t.Errorf("the key begins with %.30q, which Java's fabric8 client takes for RSA", config.KeyData)
	}
}
