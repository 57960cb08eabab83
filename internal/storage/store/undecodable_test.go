//go:build unix

package store

import (
	"bytes"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/storage/etcd"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

// wantOnlyDeletable checks a store whose Pods are "0", which is sound, and "bad". It closes the store, and reads its log.
func wantOnlyDeletable(t *testing.T, f fixture, log *bytes.Buffer) {
	t.Helper()
	ctx := t.Context()
	var list example.PodList
	must(t, f.GetList(ctx, "/pods/", storage.ListOptions{Recursive: true, Predicate: storage.Everything}, &list))
	if len(list.Items) != 1 || len(f.PeekAll("/pods/")) != 1 {
		t.Errorf("listed %v, and peeked at %v", list.Items, f.PeekAll("/pods/"))
	}
	if err := f.Get(ctx, "/pods/bad", storage.GetOptions{}, &example.Pod{}); !storage.IsCorruptObject(err) {
		t.Errorf("a get: got %v", err)
	}
	if err := f.Create(ctx, "/pods/bad", &example.Pod{}, nil, 0); !storage.IsExist(err) {
		t.Errorf("a create: got %v", err)
	}
	backup, err := f.store.Copy()
	must(t, err)
	must(t, backup.Validate())
	if len(backup.Objects) != 2 || string(backup.Objects[1].Data) != "junk" {
		t.Errorf("the backup has %v", backup.Objects)
	}
	must(t, f.Delete(ctx, "/pods/bad", &example.Pod{}, nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
	create(t, f, "bad")
	f.store.Close()
	if text := log.String(); strings.Count(text, "\n") != 1 || !strings.Contains(text, "key=/pods/bad") {
		t.Errorf("the log must name the value once, and say no more:\n%s", text)
	}
}

func TestAFolderWithAValueThatDoesNotDecodeOpens(t *testing.T) {
	var log bytes.Buffer
	opts := Options{Path: filepath.Join(t.TempDir(), "store.db"), Log: slog.New(slog.NewTextHandler(&log, nil))}
	c := copyWithPods(t, 1)
	c.Objects = append(c.Objects, Object{Key: "/pods/bad", Revision: 1, Data: []byte("junk")})
	must(t, c.WriteFile(opts.Path, opts.Path+".draft"))
	wantOnlyDeletable(t, open(t, opts), &log)
}

func TestAValueInEtcdThatDoesNotDecodeIsLoadedOnce(t *testing.T) {
	direct := etcdtest.Start(t, 1).Config
	create(t, join(t, direct), "0", "bad")
	config, link := behindProxy(t, direct)
	var log bytes.Buffer
	f := open(t, Options{Etcd: connect(t, config), Log: slog.New(slog.NewTextHandler(&log, nil))})
	var followed names
	defer f.Subscribe(&followed)()
	followed.Store("bad", nil)
	w := watchFromNow(t, f)

	junk := []etcd.Put{{Key: "/pods/bad", Value: []byte("junk")}, {Key: "/no-resource"}, {Key: "//x"}, {Key: "/"}}
	_, _, err := connect(t, direct).Commit(t.Context(), etcd.Txn{Puts: junk})
	must(t, err)
	must(t, f.store.CatchUp(t.Context()))
	if _, kept := followed.Load("bad"); kept {
		t.Error("a subscriber still has the last version")
	}
	link.Cut() // after which the mirror is compared with etcd
	link.Mend()
	_, _, err = connect(t, direct).Commit(t.Context(), etcd.Txn{Puts: junk[1:]})
	must(t, err)
	must(t, f.store.CatchUp(t.Context()))
	if e := <-w.ResultChan(); fmt.Sprint(e.Type, " ", e.Object.DeepCopyObject().(*example.Pod).Name) != "DELETED bad" {
		t.Errorf("a watcher got %v", e)
	}
	wantOnlyDeletable(t, f, &log)
}
