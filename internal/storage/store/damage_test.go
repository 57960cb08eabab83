package store

import (
	"bytes"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

type sweep struct {
	files     image
	positions func([]byte) []int
	// earlier are the states before the last commits, which only the end of the newest journal holds.
	earlier []string
	// mayLose optionally allows any earlier state, for a damage after which a loss cannot be seen.
	mayLose func(damage string, logged bool) bool
}

func (w sweep) run(t *testing.T) {
	folder := t.TempDir()
	var log bytes.Buffer
	opts := Options{Path: filepath.Join(folder, dataFile), reserve: 64, Log: slog.New(slog.NewTextHandler(&log, nil))}
	w.files.writeTo(t, folder, nil)
	s, err := Open(t.Context(), opts)
	must(t, err)
	whole, lastRevision := heldBy(t, s)
	if s.Close(); log.Len() > 0 || whole == "" {
		t.Fatalf("without damage it holds %d bytes, and logs %q", len(whole), &log)
	}
	present, refused, opened := w.files, 0, 0
	for damage, files := range w.files.damages(w.positions) {
		if _, found := files[dataFile]; !found && len(files) <= 1 {
			continue // nothing of the store is left, and only the folder's other files can tell
		}
		files.writeTo(t, folder, present)
		log.Reset()
		s, err := Open(t.Context(), opts)
		if present = files; err != nil {
			if refused++; !maps.EqualFunc(imageOf(t, folder), files, bytes.Equal) || !strings.Contains(err.Error(), dataFile) {
				t.Fatalf("%s: the refusal changed the folder, or names no file: %v", damage, err)
			}
			continue
		}
		held, revision := heldBy(t, s)
		logged := strings.Contains(log.String(), "level=WARN")
		switch {
		case held == whole:
		case w.mayLose != nil && w.mayLose(damage, logged):
		case !logged || !slices.Contains(w.earlier, held):
			t.Fatalf("%s: it opens with other objects, and logs %q", damage, &log)
		case revision < lastRevision:
			t.Fatalf("%s: the revisions from %d to %d will be used again", damage, revision, lastRevision)
		}
		if opened++; *thorough || opened%64 == 0 {
			writeAndReopen(t, damage, s, opts)
			present = imageOf(t, folder)
		}
		s.Close()
	}
	t.Logf("%d damaged folders were refused, and %d opened", refused, opened)
}

// writeAndReopen wants a write to last through a crash and through a stop, with no further warning.
func writeAndReopen(t *testing.T, damage string, s *Store, opts Options) {
	key := "/written/after-the-damage"
	s.mu.Lock()
	w := &write{table: s.table(prefixOf(key)), change: change{key: key, cur: &record{key: key, data: []byte("x")}}, data: []byte("x")}
	s.mu.Unlock()
	if err := s.propose(w); err != nil {
		t.Fatalf("%s: %v", damage, err)
	}
	written, _ := heldBy(t, s)
	crashed := t.TempDir()
	imageOf(t, filepath.Dir(opts.Path)).writeTo(t, crashed, nil)
	s.Close()
	for _, path := range []string{filepath.Join(crashed, dataFile), opts.Path} {
		var log bytes.Buffer
		again, err := Open(t.Context(), Options{Path: path, Log: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil {
			t.Fatalf("%s, and then a write: %v", damage, err)
		}
		held, _ := heldBy(t, again)
		if again.Close(); held != written || log.Len() > 0 {
			t.Fatalf("%s, and then a write: it opens with other objects, or logs %q", damage, &log)
		}
	}
	must(t, os.RemoveAll(crashed))
}

// The tests run in bubbles so that no Event of a fixture expires, and no compaction comes unasked.
func TestADamagedStoreOpensWholeOrIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	sweeps := map[string]sweep{}
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t), reserve: 64}
		folder, f := filepath.Dir(opts.Path), open(t, opts)
		f.create(t, "in-the-file", 0)
		f.create(t, "deleted", 0)
		f.store.Close()
		sweeps["stopped"] = sweep{files: imageOf(t, folder), positions: everyByte}

		f = open(t, opts)
		f.create(t, "in-the-older-journal", 0)
		f.remove(t, "deleted")
		d := f.store.disk
		d.active, d.standby = d.standby, d.active // as when a compaction has begun
		var earlier []string
		for _, name := range []string{"last-but-one", "last"} {
			held, _ := heldBy(t, f.store)
			earlier = append(earlier, held)
			f.create(t, name, 0)
		}
		sweeps["killed"] = sweep{files: imageOf(t, folder), positions: everyByte, earlier: earlier}

		all, err := f.store.Copy()
		must(t, err)
		restored := newPath(t)
		must(t, all.WriteFile(restored, restored+".draft"))
		sweeps["restored"] = sweep{files: imageOf(t, filepath.Dir(restored)), positions: everyByte}
	})
	sweeps["format 1, stopped"] = sweep{files: fixtureImage(t, "format1"), positions: pagesAndStrides}
	sweeps["format 1, killed"] = sweep{
		files: fixtureImage(t, "format1", "format1-killed"), positions: pagesAndStrides,
		mayLose: func(damage string, logged bool) bool { // such a journal is empty until its first commit
			return strings.HasPrefix(damage, dataFile+"-journal-a") && (logged || strings.HasSuffix(damage, "cut at 0"))
		},
	}
	for name, w := range sweeps {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // since most of the time goes to waiting for the disk
			synctest.Test(t, w.run)
		})
	}
}

func TestACrashInTheMigrationFromFormat1LosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t)}
		fixtureImage(t, "format1", "format1-killed").writeTo(t, filepath.Dir(opts.Path), nil)
		openStore := func() *Store {
			s, err := Open(t.Context(), opts)
			must(t, err)
			t.Cleanup(s.Close)
			return s
		}
		before, revision := heldBy(t, openStore())
		must(t, file{opts.Path}.migrateFormat1(revision)) // and the journals of format 1 are still there
		migrated := openStore()
		if after, _ := heldBy(t, migrated); after != before || HasFormat1(opts.Path) {
			t.Error("the migrated file holds other objects, or has the old format")
		}
		writeAndReopen(t, "a crash in the migration", migrated, opts)
	})
}

func TestAnOlderDataFileDoesNotEraseLaterJournals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := Options{Path: newPath(t)}
		f := open(t, opts)
		f.create(t, "old", 0)
		f.store.Close()
		older := imageOf(t, filepath.Dir(opts.Path))[dataFile]
		open(t, opts).create(t, "new", 0)
		mixed := crashImage(t, opts.Path)
		must(t, os.WriteFile(mixed.Path, older, 0o600))
		if _, err := Open(t.Context(), mixed); err == nil || !strings.Contains(err.Error(), "knows nothing of") {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func TestRevisionsStaySkippedThoughTheWriteThatErasesATornEndIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, capacity := onSmallDisk(t, 1<<20)
		f := open(t, opts)
		f.create(t, "kept", 0)
		f.create(t, "torn", 0)
		opts.Path = crashImage(t, opts.Path).Path
		journal := imageOf(t, filepath.Dir(opts.Path))[dataFile+journalSuffixes[0]]
		must(t, os.WriteFile(opts.Path+journalSuffixes[0], bytes.ReplaceAll(journal, []byte("torn"), []byte("worn")), 0o600))
		capacity.Store(0)
		if open(t, opts).tryCreate(t, "refused", 1) {
			t.Fatal("a full disk took a create")
		}
		if revision := open(t, crashImage(t, opts.Path)).store.Revision(); revision <= f.store.Revision() {
			t.Errorf("the revision is %d, and %d was acknowledged", revision, f.store.Revision())
		}
	})
}
