package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// contents is all that the files of a store hold.
type contents struct {
	revision uint64
	records  []*record // in the order of their keys
	// tornJournal names a journal whose end is lost, if there is one.
	tornJournal string
}

// load reads the files and changes none. It creates the data file only where there is no trace of one.
func (d *disk) load() (saved contents, err error) {
	add := func(key string, value []byte) error {
		saved.records = append(saved.records, decodeRecord(key, value))
		d.live += entrySize(key, len(value)-headerSize)
		return nil
	}
	if _, err := os.Stat(d.path); errors.Is(err, fs.ErrNotExist) {
		return contents{revision: firstRevision}, d.create()
	}
	d.format1 = HasFormat1(d.path)
	if d.format1 {
		var all outcome
		if all, saved.tornJournal, err = readFormat1(d.path); err != nil {
			return contents{}, err
		}
		saved.revision = all.revision
		err = all.over(noEntries)(add)
		return saved, err
	}
	snapshot, err := d.open()
	if err != nil {
		return contents{}, err
	}
	defer snapshot.Close()
	late := outcome{revision: snapshot.revision}
	d.mark = snapshot.mark
	if d.mark == 0 {
		err = d.checkNoLaterJournal(snapshot.revision)
	} else {
		late, saved.tornJournal, err = d.openJournals(snapshot.revision)
	}
	if err != nil {
		return contents{}, err
	}
	saved.revision = late.revision
	err = late.over(snapshot.entries)(add)
	return saved, err
}

func (f file) create() error {
	for _, suffix := range journalSuffixes {
		if _, err := os.Lstat(f.path + suffix); err == nil {
			return fmt.Errorf("the data file %s is missing, and its journal is there", f.path)
		}
	}
	if err := f.replace(atomicfile.TempPath(f.path), fileHeader{revision: firstRevision}, noEntries); err != nil {
		return fmt.Errorf("cannot create the data file %s: %w", f.path, err)
	}
	return nil
}

// checkNoLaterJournal guards the journals beside a file that claims to hold everything, since they would be erased.
func (f file) checkNoLaterJournal(revision uint64) error {
	for _, suffix := range journalSuffixes {
		content, err := os.ReadFile(f.path + suffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if last := lastRevisionIn(content); last > revision {
			return &DamagedError{f.path, fmt.Errorf("it ends at revision %d, and knows nothing of %s, which goes on to %d",
				revision, f.path+suffix, last)}
		}
	}
	return nil
}

// openJournals returns what the journals add to the data file, and goes on with them where the last run stopped.
func (d *disk) openJournals(revision uint64) (late outcome, tornJournal string, err error) {
	var all []commit
	var last [2]uint64
	for i, into := range []**journal{&d.active, &d.standby} {
		path := d.path + journalSuffixes[i]
		j, commits, torn, err := openJournal(path, d.mark)
		if err != nil {
			return outcome{}, "", d.journalError(path, err)
		}
		if torn {
			tornJournal = path
		}
		*into, all, last[i] = j, append(all, commits...), commits[len(commits)-1].revision
	}
	// If neither holds a commit, the larger has the reserve.
	if last[1] > last[0] || last[1] == last[0] && d.standby.size > d.active.size {
		d.active, d.standby = d.standby, d.active
	}
	if late, err = replay(revision, all); err != nil {
		return outcome{}, "", &DamagedError{d.path, err}
	}
	return late, tornJournal, nil
}

func (f file) journalError(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return &DamagedError{f.path, fmt.Errorf("it was not closed, and its journal %s is missing", path)}
	}
	return err
}
