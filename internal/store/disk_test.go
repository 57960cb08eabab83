package store

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

// crashImage copies the files of an open store, as a kill would leave them.
func crashImage(t *testing.T, path string) Options {
	synctest.Wait() // for a fold
	folder := t.TempDir()
	must(t, os.CopyFS(folder, os.DirFS(filepath.Dir(path))))
	return Options{Path: filepath.Join(folder, filepath.Base(path)), journalSize: 2000}
}

func TestCrashesAndFoldsLoseNothingAndTheFilesStaySmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, opts, exists := rand.New(rand.NewPCG(1, 2)), Options{Path: newPath(t), journalSize: 2000}, map[string]bool{}
		f := open(t, opts)
		for round := range 30 {
			for range random.IntN(40) {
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
				if left, _ := filepath.Glob(opts.Path + "*"); len(left) != 1 {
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

func TestDamagedJournalIsRefusedUnlessOnlyItsLastCommitIsTorn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		f := open(t, Options{Path: path})
		for _, name := range []string{"first", "second", "third"} {
			f.create(t, name, 0)
		}
		spoilt := func(change func([]byte) []byte) Options {
			image := crashImage(t, path)
			journal, err := os.ReadFile(image.Path + journalSuffixes[0])
			must(t, err)
			must(t, os.WriteFile(image.Path+journalSuffixes[0], change(journal), 0o600))
			return image
		}
		wantRefusal := func(image Options, cause string) {
			t.Helper()
			if _, err := Open(t.Context(), image); !errors.As(err, new(*DamagedError)) || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
		torn := spoilt(func(b []byte) []byte { return b[:bytes.LastIndex(b, []byte("third"))] })
		reopened := open(t, torn)
		reopened.create(t, "fourth", 0)
		want(t, open(t, crashImage(t, torn.Path)).names(t), "first@2", "fourth@4", "second@3")

		wantRefusal(spoilt(func(b []byte) []byte { return bytes.Replace(b, []byte("second"), []byte("secand"), 1) }), "lacks the writes between the revisions 2 and 3")
		lost := crashImage(t, path)
		must(t, os.Remove(lost.Path+journalSuffixes[1]))
		wantRefusal(lost, "is missing")

		movedAway := crashImage(t, path)
		must(t, os.Remove(movedAway.Path))
		want(t, open(t, movedAway).names(t))
	})
}

func TestFullDiskRefusesTheWriteAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t)}
		f := open(t, opts)
		f.create(t, "before", 0)
		w := f.watch(t, "2", storage.Everything)

		journal := f.store.disk.filling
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

func TestRefusedFoldsLoseNothingAndAreMadeLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t), journalSize: 500}
		f := open(t, opts)
		write := func(prefix string) {
			for i := range 20 {
				f.create(t, fmt.Sprint(prefix, i), 0)
				synctest.Wait()
			}
		}
		must(t, os.Rename(opts.Path, opts.Path+".away"))
		write("a")
		must(t, os.Rename(opts.Path+".away", opts.Path))
		want(t, open(t, crashImage(t, opts.Path)).names(t), f.names(t)...)

		pass(foldRetry)
		write("b")
		if saved, err := f.store.disk.read(); err != nil || saved.count < 20 {
			t.Errorf("the data file holds %d objects, and 20 came while it was away: %v", saved.count, err)
		}
	})
}
