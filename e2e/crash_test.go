//go:build unix

package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	kills     = flag.Int("kills", 6, "how many times a cluster under load is killed")
	smallDisk = flag.String("small-disk", "", "a folder on a file system of at most 100 MB, which a test may fill (default: a limit on the size of files)")
	seedFlag  = flag.Uint64("seed", 0, "the seed of random moments and requests (default: a new one)")
)

// seeded returns a source of its own to each caller.
func seeded(t *testing.T) func() *rand.Rand {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	var streams atomic.Uint64
	return func() *rand.Rand { return rand.New(rand.NewPCG(seed, streams.Add(1))) }
}

const writers = 8

func newLedger(t *testing.T) *ledger {
	return &ledger{t: t, accounts: map[string]promise{}, revisions: map[uint64]string{}}
}

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	folder, book, random := t.TempDir(), newLedger(t), seeded(t)()
	startTime := 300 * time.Millisecond

	for round := range *kills {
		early := startCluster(t, folder)
		<-time.After(time.Duration(random.Int64N(int64(startTime)))) // the random moment, this one during a start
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
			writing.Go(func() { _ = book.write(ctx, accounts, fmt.Sprintf("r%d-w%d", round, writer), acknowledged) })
		}
		for range 1 + random.IntN(100) {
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
	t.Logf("%d acknowledged writes outlived %d kills under load, and as many during a start", len(book.revisions), *kills)

	entries, err := os.ReadDir(filepath.Join(folder, "data"))
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if want := []string{"ca.pem", "front-proxy-ca.pem", "kubeconfig", "lock", "port", "service-account.key", "store.db", "store.db-journal-a", "store.db-journal-b"}; !slices.Equal(names, want) {
		t.Errorf("the folder holds %v, want %v", names, want)
	}
}

func TestAFullDiskLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	folder, err := os.MkdirTemp(cmp.Or(*smallDisk, t.TempDir()), "")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	book, random := newLedger(t), seeded(t)()
	book.padding = strings.Repeat("x", 8000)
	for round := range 1 + *kills/10 {
		cluster := startOnFullDisk(t, folder, 200_000+random.Int64N(500_000))
		accounts := connect(t, cluster, folder)
		book.audit(accounts)
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() {
				for try := range 5 { // refusals and small successes alternate
					err := book.write(t.Context(), accounts, fmt.Sprintf("r%d-w%d-t%d", round, writer, try), nil)
					if !isDiskFull(err) {
						t.Errorf("got %v, want that the disk is full", err)
					}
				}
			})
		}
		writing.Wait()
		book.audit(accounts) // reads go on
		cluster.kill()
		must(t, os.RemoveAll(filepath.Join(folder, "ballast")))
	}
	book.audit(connect(t, startCluster(t, folder), folder))
	t.Logf("%d acknowledged writes outlived %d full disks", len(book.revisions), 1+*kills/10)
}

// startOnFullDisk leaves a cluster so many bytes to grow by.
func startOnFullDisk(t *testing.T, folder string, room int64) *process {
	var size int64
	files, _ := filepath.Glob(filepath.Join(folder, "data", "store.db*"))
	for _, file := range files {
		if stored, err := os.Stat(file); err == nil {
			size = max(size, stored.Size())
		}
	}
	const started = 1<<20 + 300<<10 // more than a new cluster takes, with its reserve
	if *smallDisk == "" {
		return launch(t, folder, "sh", "-c", fmt.Sprintf("ulimit -f %d; exec setpoint up --data-dir data", (max(size, started)+room)/512))
	}
	ballast := filepath.Join(folder, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 100<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling %s: got %v, want that there is no space", *smallDisk, err)
	}
	filled, err := os.Stat(ballast)
	must(t, err)
	must(t, os.Truncate(ballast, filled.Size()-room-max(0, 3*started-size)))
	return startCluster(t, folder)
}

func isDiskFull(err error) bool { return apierrors.ReasonForError(err) == "InsufficientStorage" }

// A ledger holds what the cluster has acknowledged.
type ledger struct {
	t       *testing.T
	padding string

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
func (l *ledger) write(ctx context.Context, accounts coreclient.ServiceAccountInterface, prefix string, acknowledged chan<- struct{}) error {
	for i := 0; ; i++ {
		name := fmt.Sprintf("%s-%d", prefix, i)
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{"step": "created"}, Annotations: map[string]string{"padding": l.padding}}
		if err := l.record(accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})); err != nil {
			if isDiskFull(err) { // which says that nothing was stored
				l.recordDeletion(name, nil)
			}
			return err
		}
		if err := l.record(accounts.Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"labels":{"step":"patched"}}}`), metav1.PatchOptions{})); err != nil {
			return err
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

func (l *ledger) record(account *corev1.ServiceAccount, err error) error {
	if err != nil {
		return err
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
	return nil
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
