package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// A disk makes commits durable. Each is appended to a journal, which takes one sync. While one of the two journals
// fills, the other is merged with the data file into a new one, which is called compaction.
//
// These hold after a crash at any moment:
//   - The data file and the journals that bear its mark hold every acknowledged commit, with no gap in the revisions.
//   - A journal is erased only after a data file that holds its commits is on disk.
//   - The data file has a mark only while both journals exist.
//
// Only the holder of Store.committing uses a disk. A background compaction has the standby journal and the data file
// to itself until its result is taken from compacting.
type disk struct {
	file
	log *slog.Logger

	format1  bool   // until the first commit rewrites the data file
	unsynced bool   // whether commits are left to the system to write
	encrypts bool   // whether this run may write encrypted values
	begun    bool   // whether this run has changed any file
	crashed  bool   // whether the last run left journals behind; it is set once, and so needs no lock
	torn     bool   // whether a journal had a damaged end
	mark     uint64 // 0 until the first commit, if the last run ended cleanly
	revision uint64 // of the last commit
	frame    []byte // for reuse
	// failed is set when the files may differ from memory. All writes are then refused until a restart.
	failed error

	// Commits are appended to active, while standby is empty or being compacted.
	active, standby *journal

	compaction
	space
}

func openDisk(opts Options, log *slog.Logger) (*disk, contents, error) {
	d := &disk{file: file{opts.Path}, log: log, unsynced: opts.Unsynced, encrypts: opts.Encryption != nil}
	d.compaction, d.space = newCompaction(opts), newSpace(opts)
	saved, err := d.load()
	if err != nil {
		d.closeJournals()
		return nil, contents{}, err
	}
	d.revision, d.crashed = saved.revision, d.mark != 0
	d.torn = saved.tornJournal != ""
	if d.torn {
		log.Warn("The end of a journal is cut off or damaged. A crash during a write does that, and then nothing "+
			"acknowledged is lost. Otherwise the writes after this revision are.",
			"journal", saved.tornJournal, "revision", saved.revision)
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
		if err := d.migrate(); err != nil {
			return fmt.Errorf("cannot rewrite the data file in format %d, which takes %d KiB: %w", formatVersion, d.live>>10, err)
		}
	}
	if d.encrypts {
		if err := d.changeHeader(func(header *fileHeader) { header.encrypted = true }); err != nil {
			return err
		}
	}
	if d.mark == 0 {
		if err := d.createJournals(); err != nil {
			d.closeJournals()
			return err
		}
	} else if err := d.resumeJournals(); err != nil {
		return err
	}
	d.begun = true
	d.fileSize, _ = d.size() // which only decides when to compact
	if d.hasCommits() {      // which may have deleted a Secret
		d.scheduleCompaction()
	}
	return nil
}

func (d *disk) migrate() error {
	if d.spare() < 0 { // checked first, since each write would otherwise fill the disk with a draft
		return errors.New("the disk has less than that free")
	}
	revision := d.revision
	if d.torn {
		revision += restoreGap
	}
	if err := d.migrateFormat1(revision); err != nil {
		return err
	}
	d.format1, d.torn, d.revision = false, false, revision
	return nil
}

// resumeJournals goes on after a crash, which may have come before the data file's header or name was synced.
func (d *disk) resumeJournals() error {
	if err := cmp.Or(d.setMark(d.mark), atomicfile.SyncFolder(filepath.Dir(d.path))); err != nil || !d.torn {
		return err
	}
	// The skip of the revisions is made durable before the torn end, which is the only other sign of it, is erased.
	if err := d.append(nil, d.revision+restoreGap); err != nil {
		return err
	}
	d.torn, d.active.size = false, max(d.active.size, d.active.end)
	return cmp.Or(d.active.clear(d.reserve), d.standby.clear(0))
}

// createJournals creates both journals. The first reuses the blocks of the reserve file that the last clean stop left.
func (d *disk) createJournals() (err error) {
	mark := newMark()
	_ = os.Rename(d.path+reserveSuffix, d.path+journalSuffixes[0]) // a new or restored store has none
	if d.active, err = createJournal(d.path+journalSuffixes[0], mark, d.reserve); err != nil {
		return err
	}
	if d.free() < 0 {
		d.releaseReserve() // for the second journal
	}
	if d.standby, err = createJournal(d.path+journalSuffixes[1], mark, 0); err != nil {
		return err
	}
	if err := atomicfile.SyncFolder(filepath.Dir(d.path)); err != nil {
		return err
	}
	if err := d.setMark(mark); err != nil {
		// The header may bear the mark all the same, so the journals must keep it.
		d.failed = fmt.Errorf("the data file refuses writes (%w): restart the cluster", err)
		return d.failed
	}
	d.mark = mark
	return nil
}

func (d *disk) hasCommits() bool { return !d.active.isEmpty() || !d.standby.isEmpty() }

// save writes a batch that admit has let through as one commit: all of it reaches the disk, or none.
func (d *disk) save(batch []*write, revision uint64) error {
	if err := d.append(batch, revision); err != nil {
		return err
	}
	for _, w := range batch {
		d.live += w.growth()
	}
	d.considerCompaction(batch)
	return nil
}

func (d *disk) append(batch []*write, revision uint64) error {
	frame := appendFrame(d.frame[:0], d.mark, d.revision, revision, batch)
	if cap(frame) <= defaultJournalSize {
		d.frame = frame
	}
	if _, err := d.active.WriteAt(frame, d.active.end); err != nil {
		return err // a partial frame fails its checksum, and is ignored
	}
	if err := d.sync(); err != nil {
		// The journal may now hold a batch that memory does not. Any further commit would make the two differ for
		// good, so the store refuses writes until a restart reloads it from the journal.
		d.failed = fmt.Errorf("the disk failed to sync (%w): restart the cluster", err)
		return d.failed
	}
	d.active.end, d.revision = d.active.end+int64(len(frame)), revision
	return nil
}

func (d *disk) sync() error {
	if d.unsynced {
		return nil
	}
	return syncData(d.active.File)
}

// close merges the journals into the data file if it can. If not, nothing is lost: the next start reads the journals.
func (d *disk) close() {
	d.awaitCompaction()
	d.due.Stop()
	if !d.begun || d.failed != nil {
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
	reserve, other := d.active.Name(), d.standby.Name()
	d.closeJournals()
	if err != nil {
		d.log.Warn("Cannot rewrite the data file, so its journals stay beside it", "err", err)
		return
	}
	_ = os.Remove(other) // a journal that stays is empty, and is ignored
	_ = os.Rename(reserve, d.path+reserveSuffix)
}

func (d *disk) closeJournals() {
	for _, j := range []*journal{d.active, d.standby} {
		if j != nil {
			_ = j.Close() // all that was written is synced
		}
	}
	d.active, d.standby = nil, nil
}
