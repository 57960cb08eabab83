package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/setpoint/setpoint/internal/storage/store/boltfile"
)

// HasFormat1 reports whether a data file has the first format, which docs/storage.md describes.
func HasFormat1(path string) bool {
	opened, err := os.Open(path)
	if err != nil {
		return false
	}
	defer opened.Close()
	start := make([]byte, fileHeaderSize)
	_, err = io.ReadFull(opened, start)
	return err == nil && !bytes.HasPrefix(start, []byte(fileMagic)) && boltfile.Is(start)
}

// migrateFormat1 replaces the data file with one that holds its journals too, so a crash leaves one format or the other.
func (f file) migrateFormat1(revision uint64) error {
	all, _, err := readFormat1(f.path)
	if err != nil {
		return err
	}
	return f.replace(f.path+compactingSuffix, fileHeader{revision: revision}, all.over(noEntries))
}

// readFormat1 returns every record of a data file and its journals.
func readFormat1(path string) (all outcome, tornJournal string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return outcome{}, "", fmt.Errorf("cannot read the data file: %w", err)
	}
	all, mark, err := decodeFormat1(data)
	if err != nil {
		return outcome{}, "", &DamagedError{path, err}
	}
	if mark == 0 {
		err = file{path}.checkNoLaterJournal(all.revision)
	} else {
		tornJournal, err = file{path}.addFormat1Journals(&all, mark)
	}
	if err != nil {
		return outcome{}, "", err
	}
	for key, value := range all.values {
		if len(value) > 0 && binary.BigEndian.Uint64(value[checksumSize:]) > all.revision {
			return outcome{}, "", &DamagedError{path, fmt.Errorf("the record %q is newer than the file", key)}
		}
	}
	return all, tornJournal, nil
}

func decodeFormat1(data []byte) (all outcome, mark uint64, err error) {
	root, err := boltfile.Read(data)
	if err != nil {
		return outcome{}, 0, err
	}
	number := func(name string) uint64 {
		if value := root.Buckets["meta"].Values[name]; len(value) == 8 {
			return binary.BigEndian.Uint64(value)
		}
		return 0
	}
	all = outcome{number("revision"), map[string][]byte{}}
	if number("format") != 1 || all.revision == 0 || all.revision > largestRevision {
		return outcome{}, 0, errors.New("it has no Setpoint header")
	}
	for _, resource := range root.Buckets["resources"].Buckets {
		for key, value := range resource.Values {
			if err := checkRecord(key, value); err != nil {
				return outcome{}, 0, err
			}
			all.values[key] = value
		}
	}
	if count := number("count"); uint64(len(all.values)) != count {
		return outcome{}, 0, fmt.Errorf("it holds %d of its %d objects", len(all.values), count)
	}
	return all, number("journal"), nil
}

// addFormat1Journals trusts neither the file's mark nor its revision, which no checksum covers. It repeats the whole
// unbroken run of commits that ends the journals, which gives the same result if the file holds some of them already.
func (f file) addFormat1Journals(all *outcome, mark uint64) (tornJournal string, err error) {
	journals := map[string][]byte{}
	var commits []commit
	for _, suffix := range journalSuffixes {
		path := f.path + suffix
		if journals[path], err = os.ReadFile(path); err != nil {
			return "", f.journalError(path, err)
		}
		commits = append(commits, commitsIn(journals[path], mark)...)
	}
	if len(commits) == 0 {
		err = f.checkNoLaterJournal(all.revision)
	} else if err = all.addLastRun(commits); err != nil {
		err = &DamagedError{f.path, err}
	}
	for path, content := range journals {
		if holdsBrokenFrame(content, mark, all.revision) {
			tornJournal = path
		}
	}
	return tornJournal, err
}

func (o *outcome) addLastRun(commits []commit) error {
	slices.SortFunc(commits, byRevision)
	first := len(commits) - 1
	for first > 0 && commits[first-1].revision == commits[first].after {
		first--
	}
	late, err := replay(min(o.revision, commits[first].after), commits[first:])
	if err != nil {
		return err
	}
	if late.revision < o.revision {
		return fmt.Errorf("it has the revision %d, and its journals end at %d", o.revision, late.revision)
	}
	maps.Copy(o.values, late.values)
	o.revision = late.revision
	return nil
}

// holdsBrokenFrame looks for the remains of the commit after a revision. These journals were written over and not
// erased, so other bytes after the last frame mean nothing.
func holdsBrokenFrame(journal []byte, mark, revision uint64) bool {
	starts := []int{0}
	for _, c := range commitsIn(journal, mark) {
		if c.revision == revision {
			starts = append(starts, c.end)
		}
	}
	return slices.ContainsFunc(starts, func(at int) bool {
		rest := journal[at:]
		if len(rest) < frameHeaderSize {
			return at > 0 || len(rest) > 0
		}
		after, next := frameRevisions(rest)
		return after == revision || binary.BigEndian.Uint64(rest) == mark && next > revision
	})
}
