//go:build unix

package store

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

var restoredSecrets = map[string][]byte{"key": []byte("secret")}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func copyWithPods(t *testing.T, count int) Copy {
	source := open(t, Options{})
	for i := range count {
		create(t, source, fmt.Sprint(i))
	}
	c, err := source.store.Copy()
	must(t, err)
	return c
}

func wantObjects(t *testing.T, f fixture, want Copy) {
	t.Helper()
	got, err := f.store.Copy()
	must(t, err)
	if !slices.EqualFunc(got.Objects, want.Objects, func(a, b Object) bool { return a.Key == b.Key && slices.Equal(a.Data, b.Data) }) {
		t.Errorf("got %d objects, want the same %d", len(got.Objects), len(want.Objects))
	}
}

// A restore that is killed leaves etcd as it was at one of its revisions. The test replays each of them.
func TestARestoreThatIsKilledAnywhereIsRefusedAndCanBeRepeated(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	client := connect(t, config)
	want := copyWithPods(t, 2*putsPerTxn+1)
	earlier := []etcd.Put{{Key: restoringKey}, {Key: "/pods/stray"}, {Key: "/widgets/stray"}} // of another, also killed
	before, _, err := client.Commit(t.Context(), etcd.Txn{Puts: earlier})
	must(t, err)
	must(t, want.WriteEtcd(t.Context(), client, restoredSecrets))
	last, err := client.Revision(t.Context())
	must(t, err)
	wantObjects(t, join(t, config), want)
	wantError(t, want.WriteEtcd(t.Context(), client, restoredSecrets), "holds a cluster already")

	history := []etcd.Txn{{Puts: earlier}}
	following, stop := context.WithCancel(t.Context())
	_ = client.Watch(following, before, func(revision uint64, changes []etcd.Entry) { // ends with the context
		if revision == last {
			stop()
			return
		}
		var txn etcd.Txn
		for _, e := range changes {
			if e.Deleted {
				txn.Deletes = append(txn.Deletes, e.Key)
			} else {
				txn.Puts = append(txn.Puts, etcd.Put{Key: e.Key, Value: e.Value})
			}
		}
		history = append(history, txn)
	})
	if len(history) < 5 {
		t.Fatalf("the restore took only %d revisions", len(history))
	}
	for killedAfter := range history {
		config.Prefix = fmt.Sprint("/killed-", killedAfter)
		client := connect(t, config)
		for _, txn := range history[:killedAfter+1] {
			_, _, err := client.Commit(t.Context(), txn)
			must(t, err)
		}
		_, err := Open(t.Context(), Options{Etcd: client})
		wantError(t, err, "has not finished")
		must(t, want.WriteEtcd(t.Context(), client, restoredSecrets))
		wantObjects(t, join(t, config), want)
	}
}

func TestOfARestoreAndANewClusterOnlyOneGetsAnEmptyEtcd(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	backup := copyWithPods(t, 1)
	for round := range 20 {
		config.Prefix = fmt.Sprint("/round-", round)
		f, client := open(t, Options{Etcd: connect(t, config)}), connect(t, config)
		var restoreErr error
		var restoring sync.WaitGroup
		restoring.Go(func() { restoreErr = backup.WriteEtcd(t.Context(), client, restoredSecrets) })
		if round%2 == 0 { // takes about as long as the restore's own look
			_, _ = inspect(t.Context(), connect(t, config))
		}
		secret, _ := f.store.Secret(t.Context(), "key", func() ([]byte, error) { return []byte("new"), nil })
		restoring.Wait()
		if restored, made := restoreErr == nil, string(secret) == "new"; restored == made {
			t.Errorf("the restore ended with %v, and the replica has the key %q", restoreErr, secret)
		}
		f.store.Close()
	}
}

func TestAnotherProgramsKeysAreRefusedUntouched(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	admin, backup := cluster.Admin(), copyWithPods(t, 1)
	for _, c := range []struct {
		prefix string
		keys   []string
		want   string
	}{
		{"/stopped", []string{"/stopped/namespaces/default", "/stopped/ranges/servicenodeports"}, "a cluster that is not Setpoint's"},
		{"/running", []string{"/running/masterleases/10.0.0.1"}, "a kube-apiserver is using /running"},
		{"/taken", []string{"/taken/setpoint-keys/key", "/taken/masterleases/10.0.0.1"}, "a kube-apiserver is using /taken"},
		{"/outer", []string{"/outer/inner/ranges/servicenodeports"}, `such as "/outer/inner/ranges/servicenodeports"`},
		{"/other", []string{"/other/\x1b[2J"}, `such as "/other/\x1b[2J"`},
		{"/deployments", []string{"/ranges/servicenodeports"}, "with the prefix /,"},
	} {
		var written int64
		for _, key := range c.keys {
			response, err := admin.Put(t.Context(), key, "value")
			must(t, err)
			written = response.Header.Revision
		}
		cluster.Prefix = c.prefix
		client := connect(t, cluster.Config)
		_, err := Open(t.Context(), Options{Etcd: client})
		wantError(t, err, c.want)
		wantError(t, backup.WriteEtcd(t.Context(), client, restoredSecrets), c.want)
		if revision, err := client.Revision(t.Context()); err != nil || revision != uint64(written) {
			t.Errorf("%s: etcd went from revision %d to %d (%v)", c.prefix, written, revision, err)
		}
	}
}

func TestWhatAKubeAPIServerHasLeftInOurClusterIsNoObstacle(t *testing.T) {
	cluster := etcdtest.Start(t, 1)
	_, err := cluster.Admin().Put(t.Context(), "/registry-of-another/ranges/servicenodeports", "value")
	must(t, err)
	backup := Copy{Objects: []Object{{Key: "/masterleases/10.0.0.1"}, {Key: "/ranges/servicenodeports"}}}
	must(t, backup.WriteEtcd(t.Context(), connect(t, cluster.Config), restoredSecrets))
	wantObjects(t, join(t, cluster.Config), Copy{Objects: backup.Objects[1:]})
}

func TestTheLargestObjectCanBeWrittenToEtcdAndRestored(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	for i, name := range []string{"a", strings.Repeat("a", longestKey-len("/pods/"))} {
		key, source := "/pods/"+name, open(t, Options{})
		largest := sort.Search(maxObjectBytes, func(size int) bool {
			_, release, err := source.encode(key, podOfSize("a", size))
			release()
			return err != nil
		}) - 1
		wantError(t, source.Create(t.Context(), key, podOfSize("a", largest+1), nil, 0), key+" would take")
		must(t, source.Create(t.Context(), key, podOfSize("a", largest), nil, 3600))
		backup, err := source.store.Copy()
		must(t, err)
		config.Prefix = fmt.Sprint("/", strings.Repeat("p", 100), i)
		must(t, backup.WriteEtcd(t.Context(), connect(t, config), restoredSecrets))
		f := join(t, config)
		wantObjects(t, f, backup)
		must(t, f.Create(t.Context(), "/pods/b"+name[1:], podOfSize("b", largest), nil, 3600))
	}
	config.Prefix = "/earlier" // releases allowed more
	tooLarge := Copy{Objects: []Object{{Key: "/pods/a"}, {Key: "/pods/huge", Data: make([]byte, maxObjectBytes)}}}
	wantError(t, tooLarge.WriteEtcd(t.Context(), connect(t, config), restoredSecrets), `"/pods/huge"`)
}

func TestAWatcherThatOutlivesARestoreIsToldToListAgain(t *testing.T) {
	config := etcdtest.Start(t, 1).Config
	backup := copyWithPods(t, 50)
	must(t, backup.WriteEtcd(t.Context(), connect(t, config), restoredSecrets))
	options := storage.ListOptions{Recursive: true, Predicate: storage.Everything, ResourceVersion: fmt.Sprint(backup.Revision)}
	w, err := join(t, config).Watch(t.Context(), "/pods/", options)
	must(t, err)
	if e := <-w.ResultChan(); e.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
		t.Errorf("got %v, want that the revision has expired", e)
	}
}
