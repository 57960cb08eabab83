//go:build unix

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	const rounds, writers = 6, 8
	folder := t.TempDir()
	book := &ledger{t: t, accounts: map[string]promise{}, revisions: map[uint64]string{}}
	startTime := 300 * time.Millisecond

	for round := range rounds {
		early := startCluster(t, folder)
		<-time.After(rand.N(startTime)) // the random moment, this one during a start
		early.kill()

		began := time.Now()
		cluster := startCluster(t, folder)
		accounts := connect(t, cluster, folder)
		startTime = time.Since(began)
		book.audit(accounts)

		acknowledged := make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() { book.write(ctx, accounts, fmt.Sprintf("r%d-w%d", round, writer), acknowledged) })
		}
		for range 1 + rand.N(200) {
			select {
			case <-acknowledged:
			case <-ctx.Done():
			}
		}
		cluster.kill()
		if ctx.Err() != nil {
			t.Error(cluster.errorf("stopped taking writes"))
		}
		cancel()
		writing.Wait()
	}
	book.audit(connect(t, startCluster(t, folder), folder))

	entries, err := os.ReadDir(filepath.Join(folder, "data"))
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := []string{"ca.pem", "front-proxy-ca.pem", "kubeconfig", "lock", "port", "service-account.key", "store.db"}; !slices.Equal(names, want) {
		t.Errorf("the folder holds %v, want %v", names, want)
	}
}

// A ledger holds what the cluster has acknowledged.
type ledger struct {
	t         *testing.T
	mu        sync.Mutex
	accounts  map[string]promise
	revisions map[uint64]string // the object that each went to
	floor     uint64            // the last revision acknowledged before the latest restart
	latest    uint64
}

// A promise is an object's last acknowledged state.
type promise struct {
	revision uint64
	step     string
	deleted  bool
}

// write creates, patches and deletes until the first failure.
func (l *ledger) write(ctx context.Context, accounts coreclient.ServiceAccountInterface, prefix string, acknowledged chan<- struct{}) {
	for i := 0; ; i++ {
		name := fmt.Sprintf("%s-%d", prefix, i)
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"step": "created"}}
		if !l.record(accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})) ||
			!l.record(accounts.Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"labels":{"step":"patched"}}}`), metav1.PatchOptions{})) {
			return
		}
		if i%3 == 2 {
			l.recordDeletion(name, accounts.Delete(ctx, name, metav1.DeleteOptions{}))
		}
		select {
		case acknowledged <- struct{}{}:
		default:
		}
	}
}

func (l *ledger) record(account *corev1.ServiceAccount, err error) bool {
	if err != nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	revision := l.revision(account.ResourceVersion)
	if other, used := l.revisions[revision]; used || revision <= l.floor {
		l.t.Errorf("%s got revision %d, which is not new (%q had it; the last run reached %d)", account.Name, revision, other, l.floor)
	}
	l.revisions[revision] = account.Name
	l.latest = max(l.latest, revision)
	l.accounts[account.Name] = promise{revision: revision, step: account.Labels["step"]}
	return true
}

func (l *ledger) recordDeletion(name string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.accounts[name] = (promise{deleted: true}); err != nil { // unanswered, so either outcome is right
		delete(l.accounts, name)
	}
}

// audit compares a restarted cluster with the ledger, while nobody writes.
func (l *ledger) audit(accounts coreclient.ServiceAccountInterface) {
	list, err := accounts.List(l.t.Context(), metav1.ListOptions{})
	must(l.t, err)
	l.floor = l.latest
	if revision := l.revision(list.ResourceVersion); revision < l.floor {
		l.t.Errorf("the revision went back from %d to %d", l.floor, revision)
	}
	found := map[string]promise{}
	for _, account := range list.Items {
		found[account.Name] = promise{revision: l.revision(account.ResourceVersion), step: account.Labels["step"]}
	}
	for name, want := range l.accounts {
		got, exists := found[name]
		got.deleted = !exists
		unansweredPatchLanded := want.step == "created" && got.step == "patched" && got.revision > want.revision
		if got != want && !unansweredPatchLanded {
			l.t.Errorf("%s is %+v, and was acknowledged as %+v", name, got, want)
		}
	}
}

func (l *ledger) revision(resourceVersion string) uint64 {
	revision, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		l.t.Error(err)
	}
	return revision
}

func startCluster(t *testing.T, folder string) *process {
	t.Helper()
	p, err := startProcess(folder, isolatedEnv(folder), "setpoint", "up", "--data-dir", "data")
	must(t, err)
	t.Cleanup(p.kill)
	return p
}

func connect(t *testing.T, cluster *process, folder string) coreclient.ServiceAccountInterface {
	t.Helper()
	must(t, cluster.await(readyMessage))
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(folder, "data", "kubeconfig"))
	must(t, err)
	config.QPS = -1
	client, err := coreclient.NewForConfig(config)
	must(t, err)
	return client.ServiceAccounts(metav1.NamespaceDefault)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
