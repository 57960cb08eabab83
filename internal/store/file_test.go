package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/bbolt"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "store.db") }

func TestRestartKeepsObjectsRevisionsAndExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t)}
		f := open(t, opts)
		f.create(t, "kept", 0)
		f.create(t, "expiring", 60)
		f.create(t, "deleted", 0)
		f.remove(t, "deleted")
		f.store.Close()
		pass(30 * time.Second)

		f = open(t, opts)
		f.create(t, "new", 0)
		want(t, f.names(t), "expiring@3", "kept@2", "new@6") // 5 was the delete's
		want(t, received(f.watch(t, "4", storage.Everything)), "ERROR 410", "closed")
		want(t, received(f.watch(t, "5", storage.Everything)), "ADDED new@6")
		pass(30 * time.Second)
		want(t, f.names(t), "kept@2", "new@6")
	})
}

func countCommits(t *testing.T, f fixture) int {
	journal, err := os.ReadFile(f.store.disk.filling.Name())
	must(t, err)
	return len(commitsIn(journal, f.store.disk.mark, 0))
}

func TestWaitingWritesShareACommitAndStayInvisibleUntilThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{Path: newPath(t)})
		w, before := f.watch(t, "1", storage.Everything), countCommits(t, f)
		diskFree := make(chan struct{})
		f.config.PermitCreate = func(runtime.Object) error { <-diskFree; return nil }
		var writers sync.WaitGroup
		for i := range 20 {
			writers.Go(func() { f.create(t, strconv.Itoa(i), 0) })
			synctest.Wait()
		}
		want(t, received(w))
		want(t, f.names(t))
		close(diskFree)
		writers.Wait()
		if commits, events := countCommits(t, f)-before, len(received(w)); commits != 2 || events != 20 {
			t.Errorf("got %d commits and %d events, want the first write alone and the other 19 together", commits, events)
		}
	})
}

func TestUnusableFileIsRefusedAndLeftAlone(t *testing.T) {
	rewrite := func(change func([]byte) []byte) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			content, err := os.ReadFile(path)
			must(t, err)
			must(t, os.WriteFile(path, change(content), 0o600))
		}
	}
	tamper := func(change func(*bbolt.Tx) error) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			db, err := openForWriting(path)
			must(t, err)
			must(t, errors.Join(db.Update(change), db.Close()))
		}
	}
	page := pageSize
	for name, tc := range map[string]struct {
		spoil func(*testing.T, string)
		want  string
	}{
		"empty":     {rewrite(func([]byte) []byte { return nil }), "is damaged"},
		"text":      {rewrite(func([]byte) []byte { return bytes.Repeat([]byte("text\n"), 9999) }), "is damaged"},
		"truncated": {rewrite(func(b []byte) []byte { return b[:3*page] }), "is damaged"},
		"zeroed":    {rewrite(func(b []byte) []byte { clear(b[2*page:]); return b }), "is damaged"},
		"one changed object": {
			rewrite(func(b []byte) []byte { return bytes.ReplaceAll(b, []byte(`"pod-7"`), []byte(`"pod-8"`)) }),
			`"/pods/ns/pod-7" fails its checksum`,
		},
		"one lost object": {tamper(func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte(resourcesBucket)).Bucket([]byte("/pods/")).Delete([]byte("/pods/ns/pod-7"))
		}), "holds 49 of its 50 objects"},
		"another program's": {tamper(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte(metaBucket)) }), "no Setpoint header"},
		"newer": {
			tamper(func(tx *bbolt.Tx) error { return putNumber(tx.Bucket([]byte(metaBucket)), formatKey, formatVersion+1) }),
			"use a newer Setpoint",
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			f := open(t, Options{Path: path})
			var writers sync.WaitGroup
			for i := range 50 {
				writers.Go(func() { f.create(t, "pod-"+strconv.Itoa(i), 0) })
			}
			writers.Wait()
			f.store.Close()
			tc.spoil(t, path)
			before, _ := os.ReadFile(path)

			if _, err := Open(t.Context(), Options{Path: path}); err == nil || !strings.Contains(err.Error(), tc.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v, want the path and %q", err, tc.want)
			}
			if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestPermitStillHoldsWhenItsCommitIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{Path: newPath(t)})
		f.create(t, "gate", 0)
		w := f.watch(t, "2", storage.Everything)
		diskFree := make(chan struct{})
		f.config.PermitCreate = func(runtime.Object) error {
			<-diskFree
			if f.Peek("/pods/ns/gate") == nil {
				return errors.New("the gate is gone")
			}
			return nil
		}
		var writers sync.WaitGroup
		for _, write := range []func(){
			func() { f.create(t, "first", 0) },
			func() { f.remove(t, "gate") },
			func() { f.create(t, "second", 0) },
		} {
			writers.Go(write)
			synctest.Wait()
		}
		close(diskFree)
		writers.Wait()
		want(t, received(w), "ADDED first@3", "ADDED second@4", "DELETED gate@5")
	})
}
