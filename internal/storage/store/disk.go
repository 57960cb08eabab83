package store

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// A disk makes commits last. Each is appended to a journal, which takes one sync. While one of the two journals
// fills, the other is merged with the data file into a new one, which is called compaction.
//
// These hold after a crash at any moment:
//   - The data file and the journals that bear its mark hold every acknowledged commit, with no gap in the revisions.
//   - A journal is erased only after a data file that holds its commits is on disk.
//   - The data file has a mark only while both journals exist.
//
// Only the holder of Store.committing uses a disk. A background compaction has the resting journal and the data file
// to itself until its result is taken from compacting.
type disk struct {
	file
	log *slog.Logger

	format1  bool   // until the first commit rewrites the data file
	begun    bool   // whether this run has changed any file
	torn     bool   // whether a journal had a damaged end
	mark     uint64 // 0 until the first commit, if the last run ended cleanly
	revision uint64 // of the last commit
	frame    []byte // for reuse
	inDoubt  error

	filling, resting *journal

	compaction
	space
}

func openDisk(opts Options, log *slog.Logger) (*disk, contents, error) {
	d := &disk{file: file{opts.Path}, log: log, compaction: newCompaction(opts), space: newSpace(opts)}
	saved, err := d.load()
	if err != nil {
		d.closeJournals()
		return nil, contents{}, err
	}
	d.revision = saved.revision
	if d.torn = saved.tornJournal != ""; d.torn {
		log.Warn("The end of a journal is cut off or damaged. A crash during a write does that, and then nothing "+
			"acknowledged is lost. Otherwise the writes after this revision are.", "journal", saved.tornJournal, "revision", saved.revision)
		saved.revision += restoreGap // clients may have seen the lost revisions, and must list again
	}
	return d, saved, nil
}

// begin makes the files ready for the first commit. After an error it can be called again.
func (d *disk) begin() error {
	if d.begun {
		return nil
	}
	_ = os.Remove(d.path + compactingSuffix) // left by a crash
	if d.format1 {
		if err := d.migrateFormat1(); err != nil {
			return fmt.Errorf("cannot rewrite the data file in format %d, which takes %d bytes: %w", formatVersion, d.live, err)
		}
		d.format1 = false
	}
	if d.mark == 0 {
		if err := d.createJournals(); err != nil {
			d.closeJournals()
			return err
		}
	} else if d.torn {
		if err := cmp.Or(d.filling.clear(d.reserve), d.resting.clear(0)); err != nil {
			return err
		}
	}
	d.begun = true
	d.fileSize, _ = d.size() // which only decides when to compact
	if d.hasCommits() {      // which may have deleted a Secret
		d.scheduleCompaction()
	}
	return nil
}

// createJournals makes the first journal of the reserve that the last stop has left.
func (d *disk) createJournals() (err error) {
	mark := newMark()
	_ = os.Rename(d.path+reserveSuffix, d.path+journalSuffixes[0]) // a new or restored store has none
	if d.filling, err = createJournal(d.path+journalSuffixes[0], mark, d.reserve); err != nil {
		return err
	}
	if d.resting, err = createJournal(d.path+journalSuffixes[1], mark, 0); err != nil {
		return err
	}
	if err := atomicfile.SyncFolder(filepath.Dir(d.path)); err != nil {
		return err
	}
	if err := d.setMark(mark); err != nil {
		// The header may bear the mark all the same, so the journals must keep it.
		d.inDoubt = fmt.Errorf("the data file refuses writes (%w): restart the cluster", err)
		return d.inDoubt
	}
	d.mark = mark
	return nil
}

func (d *disk) hasCommits() bool { return !d.filling.isEmpty() || !d.resting.isEmpty() }

// save writes a batch that admit has let through as one commit: all of it reaches the disk, or none.
func (d *disk) save(batch []*write, revision uint64) error {
	frame := appendFrame(d.frame[:0], d.mark, d.revision, revision, batch)
	if cap(frame) <= defaultJournalSize {
		d.frame = frame
	}
	if _, err := d.filling.WriteAt(frame, d.filling.end); err != nil {
		return err // half a frame is none
	}
	if err := syncData(d.filling.File); err != nil {
		// The journal may show a batch that memory does not. Building on either would tear the two apart
		// for good, so it takes a restart, which goes by the journal.
		d.inDoubt = fmt.Errorf("the disk failed to sync (%w): restart the cluster", err)
		return d.inDoubt
	}
	d.filling.end, d.revision = d.filling.end+int64(len(frame)), revision
	for _, w := range batch {
		d.live += w.growth()
	}
	d.considerCompaction(batch)
	return nil
}

// close leaves all in the data file if it can. If not, nothing is lost: the next start reads the journals.
func (d *disk) close() {
	d.awaitCompaction()
	d.due.Stop()
	if !d.begun || d.inDoubt != nil {
		d.closeJournals()
		return
	}
	var err error
	if d.hasCommits() {
		err = d.compactNow()
	}
	if err == nil {
		err = d.setMark(0)
	}
	reserve, other := d.filling.Name(), d.resting.Name()
	d.closeJournals()
	if err != nil {
		d.log.Warn("Cannot rewrite the data file, so its journals stay beside it", "err", err)
		return
	}
	_ = os.Remove(other) // a journal that stays is empty, and is ignored
	_ = os.Rename(reserve, d.path+reserveSuffix)
}

func (d *disk) closeJournals() {
	for _, j := range []*journal{d.filling, d.resting} {
		if j != nil {
			_ = j.Close() // all that was written is synced
		}
	}
	d.filling, d.resting = nil, nil
}
