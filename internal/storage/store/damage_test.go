package store

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

var thorough = flag.Bool("thorough", false, "flip every bit, and write to every damaged folder that opens")

// An image is the files of a store, by name.
type image map[string][]byte

const dataFile = "store.db"

func imageOf(t *testing.T, folder string) image {
	entries, err := os.ReadDir(folder)
	must(t, err)
	files := image{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name()))
		must(t, err)
	}
	return files
}

// writeTo makes a folder hold just these files. It spares those that are right already.
func (files image) writeTo(t *testing.T, folder string, present image) {
	for name := range present {
		if _, wanted := files[name]; !wanted {
			must(t, os.Remove(filepath.Join(folder, name)))
		}
	}
	for name, content := range files {
		if old, exists := present[name]; !exists || !bytes.Equal(old, content) {
			_ = os.Remove(filepath.Join(folder, name)) // since ext4 syncs a file that is truncated and rewritten
			must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		}
	}
}

// fixtureImage unpacks some of the module's testdata, each folder over those before it.
func fixtureImage(t *testing.T, folders ...string) image {
	files := image{}
	for _, folder := range folders {
		for name, packed := range imageOf(t, filepath.Join("..", "..", "..", "testdata", folder)) {
			if strings.HasPrefix(name, dataFile) {
				reader, err := gzip.NewReader(bytes.NewReader(packed))
				must(t, err)
				files[strings.TrimSuffix(name, ".gz")], err = io.ReadAll(reader)
				must(t, err)
			}
		}
	}
	return files
}

// damages gives the image with each file removed, and with a flipped bit and a cut at each position.
func (files image) damages(positions func(content []byte) []int) iter.Seq2[string, image] {
	return func(yield func(string, image) bool) {
		for name, content := range files {
			with := func(changed []byte) image { c := maps.Clone(files); c[name] = changed; return c }
			without := maps.Clone(files)
			delete(without, name)
			goOn := yield(name+" removed", without)
			for _, at := range positions(content) {
				goOn = goOn && yield(fmt.Sprintf("%s cut at %d", name, at), with(content[:at]))
				for bit := range 8 {
					if *thorough || bit == (at+at/8)%8 {
						flipped := bytes.Clone(content)
						flipped[at] ^= 1 << bit
						goOn = goOn && yield(fmt.Sprintf("%s with bit %d of byte %d flipped", name, bit, at), with(flipped))
					}
				}
			}
			if !goOn {
				return
			}
		}
	}
}

func everyByte(content []byte) (positions []int) {
	for at := range content {
		positions = append(positions, at)
	}
	return positions
}

// pagesAndStrides picks the header and first elements of each of bbolt's pages, and bytes at a stride between them.
func pagesAndStrides(content []byte) []int {
	const pageSize = 8 << 10
	header, stride := 20, 1021
	if *thorough {
		header, stride = 160, 127
	}
	return slices.DeleteFunc(everyByte(content), func(at int) bool {
		inMetaPage := at < 2*pageSize && at%pageSize < 80
		return !inMetaPage && at%pageSize >= header && at%stride != 0
	})
}

// heldBy returns the objects as text, without the time to live, which a clock might end.
func heldBy(t *testing.T, s *Store) (string, uint64) {
	all, err := s.Copy()
	must(t, err)
	var text []byte
	for _, o := range all.Objects {
		text = append(fmt.Appendf(text, "%s@%d=", o.Key, o.Revision), o.Data...)
	}
	return string(text), all.Revision
}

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
		d.filling, d.resting = d.resting, d.filling // as when a compaction has begun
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
		before, _ := heldBy(t, openStore())
		must(t, file{opts.Path}.migrateFormat1()) // and the journals of format 1 are still there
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
