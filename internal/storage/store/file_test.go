package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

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
		advance(30 * time.Second)

		f = open(t, opts)
		f.create(t, "new", 0)
		want(t, f.names(t), "expiring@3", "kept@2", "new@6") // 5 was the delete's
		want(t, received(f.watch(t, "4", storage.Everything)), "ERROR 410", "closed")
		want(t, received(f.watch(t, "5", storage.Everything)), "ADDED new@6")
		advance(30 * time.Second)
		want(t, f.names(t), "kept@2", "new@6")
	})
}

func countCommits(t *testing.T, f fixture) int {
	journal, err := os.ReadFile(f.store.disk.active.Name())
	must(t, err)
	return len(commitsIn(journal, f.store.disk.mark))
}

func TestWaitingWritesShareACommitAndStayInvisibleUntilThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t, Options{Path: newPath(t)})
		f.raiseRevision(t.Context(), t)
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

func TestUnusableFileIsRefusedWithItsCause(t *testing.T) {
	for cause, spoil := range map[string]func([]byte) []byte{
		"it is cut short":                  func([]byte) []byte { return nil },
		"its header fails its checksum":    func([]byte) []byte { return bytes.Repeat([]byte("text\n"), 9999) },
		"it goes on after its last record": func(b []byte) []byte { return append(b, b...) },
		`"/pods/ns/pod-7" fails its checksum`: func(b []byte) []byte {
			return bytes.ReplaceAll(b, []byte(`"pod-7"`), []byte(`"pod-8"`))
		},
		"has format 4, and this Setpoint reads up to format 3: use a newer Setpoint": func(b []byte) []byte {
			binary.BigEndian.PutUint64(b[len(fileMagic):], encryptedFormat+1)
			binary.BigEndian.PutUint32(b[fileHeaderSize-4:], crc32.Checksum(b[:fileHeaderSize-4], castagnoli))
			return b
		},
	} {
		path := newPath(t)
		f := open(t, Options{Path: path})
		f.create(t, "pod-7", 0)
		f.store.Close()
		content, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, spoil(content), 0o600))
		if _, err := Open(t.Context(), Options{Path: path}); err == nil ||
			!strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want the path and %q", err, cause)
		}
	}
}

func TestAFileThatTheSystemCannotReadIsNotCalledDamaged(t *testing.T) {
	path := newPath(t)
	must(t, os.Mkdir(path, 0o700))
	if _, err := Open(t.Context(), Options{Path: path}); !errors.As(err, new(*fs.PathError)) || errors.As(err, new(*DamagedError)) {
		t.Errorf("got %v, want the system's error", err)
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
