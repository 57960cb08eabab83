package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

// crashImage copies the files of an open store, as a kill would leave them.
func crashImage(t *testing.T, path string) Options {
	synctest.Wait() // for a compaction
	folder := t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(filepath.Dir(path))))
	return Options{Path: filepath.Join(folder, filepath.Base(path)), journalSize: 2000, reserve: 1024}
}

func TestCrashesAndCompactionsLoseNothingAndTheFilesStaySmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, opts, exists := rand.New(rand.NewPCG(1, 2)), Options{Path: newPath(t), journalSize: 2000, reserve: 1024}, map[string]bool{}
		f := open(t, opts)
		for round := range 30 {
			for range 1 + random.IntN(40) {
				name := fmt.Sprint("pod-", random.IntN(30))
				if exists[name] = !exists[name]; exists[name] {
					f.create(t, name, 0)
				} else {
					f.remove(t, name)
				}
				synctest.Wait()
			}
			names, revision := f.names(t), f.store.Revision()
			if round%5 == 4 {
				f.store.Close()
				if left, _ := filepath.Glob(opts.Path + "-journal*"); len(left) != 0 {
					t.Fatalf("a closed store has the files %v", left)
				}
			} else {
				opts = crashImage(t, opts.Path)
			}
			f = open(t, opts)
			if want(t, f.names(t), names...); f.store.Revision() != revision {
				t.Fatalf("the revision went from %d to %d", revision, f.store.Revision())
			}
			for _, suffix := range journalSuffixes {
				if info, err := os.Stat(opts.Path + suffix); err == nil && info.Size() > 20*opts.journalSize {
					t.Fatalf("a journal has grown to %d bytes", info.Size())
				}
			}
		}
	})
}

func TestAFailedWriteIsRefusedAndTheNextWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t)}
		f := open(t, opts)
		f.create(t, "before", 0)
		w := f.watch(t, "2", storage.Everything)

		journal := f.store.disk.active
		writable := journal.File
		readOnly, err := os.Open(writable.Name())
		must(t, err)
		journal.File = readOnly
		err = f.Create(t.Context(), "/pods/ns/refused", &example.Pod{}, nil, 0)
		if status := new(apierrors.StatusError); !errors.As(err, &status) || status.Status().Code != http.StatusInsufficientStorage {
			t.Fatalf("got %v, want a 507", err)
		}
		journal.File = writable
		must(t, readOnly.Close())
		f.create(t, "after", 0)
		want(t, received(w), "ADDED after@4") // the refused write's revision is not used again
		want(t, open(t, crashImage(t, opts.Path)).names(t), "after@4", "before@2")
	})
}

func TestRefusedCompactionsLoseNothingAndAreMadeLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t), journalSize: 500, reserve: 1024}
		f := open(t, opts)
		write := func(prefix string) {
			for i := range 20 {
				f.create(t, fmt.Sprint(prefix, i), 0)
				synctest.Wait()
			}
		}
		f.create(t, "first", 0)
		must(t, os.Rename(opts.Path, opts.Path+".away"))
		write("a")
		must(t, os.Rename(opts.Path+".away", opts.Path))
		want(t, open(t, crashImage(t, opts.Path)).names(t), f.names(t)...)

		advance(compactionRetry)
		write("b")
		saved, err := f.store.disk.open()
		must(t, err)
		if must(t, saved.Close()); saved.count < 20 {
			t.Errorf("the data file holds %d objects, and 20 came while it was away", saved.count)
		}
	})
}
