//go:build unix

package store

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

func connect(t *testing.T, config etcd.Config) *etcd.Client {
	client, err := etcd.New(config, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// Some cases count on having all revisions to themselves, so they take turns.
func TestStorageSuiteOnEtcd(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	for name, run := range suiteCases {
		if slices.Contains(notOnEtcd, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			config := config
			if config.Prefix = "/" + name; slices.Contains(beginAtRevisionOne, name) {
				config = etcdtest.Start(t, 1).Config
			}
			run(t.Context(), t, open(t, Options{Etcd: connect(t, config)}))
		})
	}
}

var beginAtRevisionOne = []string{"WatchSemantics", "CompactRevision"}

// notOnEtcd waits for a key to expire after a second, where a lease may last a minute longer.
var notOnEtcd = []string{"CreateWithTTL", "GuaranteedUpdateWithTTL"}

func create(t *testing.T, f fixture, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, f.Create(t.Context(), "/pods/"+name, &example.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil, 0))
	}
}

func watchFromNow(t *testing.T, f fixture) watch.Interface {
	w, err := f.Watch(t.Context(), "/pods/", storage.ListOptions{
		Recursive: true, Predicate: storage.Everything, ResourceVersion: fmt.Sprint(f.store.Revision()),
	})
	must(t, err)
	return w
}

// etcd deletes all keys of a lease under one revision.
func TestAWatcherHearsOfEveryKeyOfARevision(t *testing.T) {
	client := connect(t, etcdtest.Start(t, 1).Config)
	f := open(t, Options{Etcd: client})
	create(t, f, "a", "b", "c")
	w := watchFromNow(t, f)
	_, _, err := client.Commit(t.Context(), etcd.Txn{Deletes: []string{"/pods/a", "/pods/b", "/pods/c"}})
	must(t, err)
	create(t, f, "d")
	for _, want := range []string{"DELETED a", "DELETED b", "DELETED c", "ADDED d"} {
		if e := <-w.ResultChan(); fmt.Sprint(e.Type, " ", e.Object.DeepCopyObject().(*example.Pod).Name) != want {
			t.Fatalf("got %s %v, want %s", e.Type, e.Object, want)
		}
	}
}

// names is a subscriber that knows only the changes that it is given.
type names struct{ sync.Map }

func (*names) Reset([]runtime.Object, uint64)        {}
func (n *names) Put(obj runtime.Object, _ uint64)    { n.Store(obj.(*example.Pod).Name, nil) }
func (n *names) Remove(obj runtime.Object, _ uint64) { n.Delete(obj.(*example.Pod).Name) }

func TestAReplicaThatWasAwayForTooLongLoadsEverythingAgain(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, 1)
	direct := connect(t, cluster.Config)
	config, line := behindProxy(t, cluster.Config)
	near, far := open(t, Options{Etcd: direct}), open(t, Options{Etcd: connect(t, config)})
	var followed names
	defer far.Subscribe(&followed)()
	create(t, far, "kept", "deleted")
	before, w := far.store.Revision(), watchFromNow(t, far)

	line.Cut()
	if err := far.store.CatchUp(t.Context()); !apierrors.IsServiceUnavailable(err) {
		t.Errorf("a read without etcd: got %v, want a refusal", err)
	}
	err := far.Create(t.Context(), "/pods/refused", &example.Pod{}, nil, 0)
	if !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "was not saved") {
		t.Errorf("a write without etcd: got %v, want a refusal", err)
	}
	must(t, near.store.CatchUp(t.Context()))
	must(t, near.Delete(t.Context(), "/pods/deleted", &example.Pod{}, nil,
		func(context.Context, runtime.Object) error { return nil }, nil, storage.DeleteOptions{}))
	create(t, near, "new", "newer")
	must(t, direct.Compact(t.Context(), near.store.Revision()))
	line.Mend()

	must(t, far.store.CatchUp(t.Context()))
	for name, want := range map[string]bool{"kept": true, "deleted": false, "new": true, "newer": true} {
		if _, told := followed.Load(name); told != want || (far.Peek("/pods/"+name) != nil) != want {
			t.Errorf("%s: stored %v and followed %t, want %t", name, far.Peek("/pods/"+name), told, want)
		}
	}
	if e, open := <-w.ResultChan(); open {
		t.Errorf("a watch went on across the gap, with %v", e)
	}
	resumed, err := far.Watch(t.Context(), "/pods/", storage.ListOptions{
		Recursive: true, Predicate: storage.Everything, ResourceVersion: fmt.Sprint(before),
	})
	must(t, err)
	if e := <-resumed.ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
		t.Errorf("resuming it: got %v, want that it has expired", e)
	}
}

func TestAPermitHoldsAgainstOtherReplicas(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	first, second := open(t, Options{Etcd: connect(t, config)}), open(t, Options{Etcd: connect(t, config)})
	refusal, raced := apierrors.NewBadRequest("closed"), false
	first.config.PermitReads = func(runtime.Object) []string { return []string{"/others/closed"} }
	first.config.PermitCreate = func(runtime.Object) error {
		if first.others.Peek("/others/closed") != nil {
			return refusal
		}
		if !raced {
			raced = true
			must(t, second.others.Create(t.Context(), "/others/closed", &example.Pod{}, nil, 0))
		}
		return nil
	}
	if err := first.Create(t.Context(), "/pods/late", &example.Pod{}, nil, 0); !apierrors.IsBadRequest(err) {
		t.Errorf("got %v, want %v", err, refusal)
	}
}

func TestAReplicaNoticesThatEtcdHasBeenRestored(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	config, line := behindProxy(t, cluster.Config)
	far := open(t, Options{Etcd: connect(t, config)})
	create(t, far, "ghost")
	line.Cut()
	cluster.Members[0].Wipe()
	cluster.Leader()
	create(t, open(t, Options{Etcd: connect(t, cluster.Config)}), "same-revision", "later")
	line.Mend()
	must(t, far.store.CatchUp(t.Context()))
	if ghost, missed := far.Peek("/pods/ghost"), far.Peek("/pods/same-revision"); ghost != nil || missed == nil {
		t.Errorf("it has %v, and %v", ghost, missed)
	}
}

func TestAReplicaServesNeitherHalfARestoreNorAnotherCluster(t *testing.T) {
	client := connect(t, etcdtest.Start(t, 1).Config)
	f := open(t, Options{Etcd: client})
	_, err := f.store.Secret(t.Context(), "key", func() ([]byte, error) { return []byte("ours"), nil })
	must(t, err)
	for _, step := range []struct {
		txn  etcd.Txn
		want string
	}{
		{etcd.Txn{Clear: true}, "no longer holds this cluster's keys"},
		{etcd.Txn{Puts: []etcd.Put{{Key: restoringKey}, {Key: secretPrefix + "key", Value: []byte("ours")}}}, "has not finished"},
		{etcd.Txn{Deletes: []string{restoringKey}}, "<nil>"},
	} {
		_, _, err := client.Commit(t.Context(), step.txn)
		must(t, err)
		for _, got := range []error{f.store.CatchUp(t.Context()), f.Create(t.Context(), "/pods/a", &example.Pod{}, nil, 0)} {
			if !strings.Contains(fmt.Sprint(got), step.want) {
				t.Errorf("got %v, want %s", got, step.want)
			}
		}
	}
}
