package store

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"
)

const (
	// defaultJournalSize is how much a journal takes before it is folded into the data file. Beside a
	// large file it takes an eighth of that, since a long fold rewrites fewer pages for each object.
	defaultJournalSize = 4 << 20
	largestJournalSize = 64 << 20
	journalStep        = 256 << 10
	// foldRetry is the pause after the disk refused a fold.
	foldRetry = 10 * time.Second
)

// journalSuffixes, after the data file's name, name its journals. They exist only until the store is closed.
var journalSuffixes = [2]string{"-journal-a", "-journal-b"}

// A disk makes commits last. Each is appended to a journal, which takes one sync and no page of a tree.
// While one of the two journals fills, the other is folded into the data file, where only the last
// version of each object arrives. Only the holder of Store.committing uses a disk.
type disk struct {
	file
	log   *slog.Logger
	limit int64 // of a journal
	size  int64 // of the data file, after the last fold

	mark     uint64 // 0 until the first commit, if the last run ended cleanly
	revision uint64 // of the last commit
	frame    []byte // for reuse
	inDoubt  error

	filling, resting *journal
	folding          chan error // while the resting journal is being folded
	foldRefused      time.Time
}

type journal struct {
	*os.File
	end  int64 // of its last commit; 0 once that is in the data file
	size int64 // at least
}

// makeRoom grows a journal in steps, since a sync that must also record a new size takes twice as long.
func (j *journal) makeRoom(needed, step int64) {
	if j.end+needed > j.size {
		from := max(j.end, j.size)
		written, _ := j.WriteAt(make([]byte, j.end+needed+step-from), from) // the write of the frame tells of a full disk
		j.size = from + int64(written)
	}
}

func openDisk(path string, limit int64, log *slog.Logger) (*disk, contents, error) {
	d := &disk{file: file{path}, log: log, limit: limit}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		d.mark, d.revision = newMark(), firstRevision
		if err := errors.Join(d.createJournals(), d.create(d.mark)); err != nil {
			d.closeJournals(true)
			return nil, contents{}, fmt.Errorf("cannot create the data file %s: %w", path, err)
		}
		return d, contents{revision: firstRevision}, nil
	}
	saved, err := d.read()
	if err == nil && saved.mark != 0 {
		err = d.recover(&saved)
	}
	if err != nil {
		d.closeJournals(false)
		return nil, contents{}, err
	}
	d.mark, d.revision = saved.mark, saved.revision
	return d, saved, nil
}

func newMark() uint64 {
	var random [markSize]byte
	_, _ = rand.Read(random[:]) // which never fails
	return binary.BigEndian.Uint64(random[:]) | 1
}

// recover adds what the journals hold, and goes on with them where the last run stopped.
func (d *disk) recover(saved *contents) error {
	var all []commit
	var last [2]uint64
	for i, into := range []**journal{&d.filling, &d.resting} {
		f, err := os.OpenFile(d.path+journalSuffixes[i], os.O_RDWR, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return &DamagedError{d.path, fmt.Errorf("it was not closed, and its journal %s is missing", d.path+journalSuffixes[i])}
		} else if err != nil {
			return err
		}
		*into = &journal{File: f}
		content, err := os.ReadFile(f.Name())
		if err := errors.Join(err, f.Sync()); err != nil { // a killed process may have left a commit that is not synced yet
			return err
		}
		(*into).size = int64(len(content))
		for _, c := range commitsIn(content, saved.mark, saved.revision) {
			all, last[i], (*into).end = append(all, c), c.revision, int64(c.end)
		}
	}
	if last[1] > last[0] {
		d.filling, d.resting = d.resting, d.filling
	}
	late, err := replay(saved.revision, all)
	if err == nil {
		err = saved.add(late)
	}
	if err != nil {
		return &DamagedError{d.path, err}
	}
	return nil
}

func (d *disk) createJournals() error {
	for i, into := range []**journal{&d.filling, &d.resting} {
		f, err := os.OpenFile(d.path+journalSuffixes[i], os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		*into = &journal{File: f}
	}
	return nil
}

// begin has the data file point to new journals.
func (d *disk) begin() error {
	mark := newMark()
	err := d.createJournals()
	if err == nil {
		err = SyncFolder(filepath.Dir(d.path))
	}
	if err == nil {
		err = d.apply(mark, func(revision uint64) (outcome, error) { return outcome{revision: revision}, nil })
	}
	if err != nil {
		d.closeJournals(false) // the data file may point to them all the same
		return err
	}
	d.mark = mark
	return nil
}

// save writes a batch as one commit: all of it reaches the disk, or none.
func (d *disk) save(batch []*write, revision uint64) error {
	if d.inDoubt != nil {
		return d.inDoubt
	}
	if d.mark == 0 {
		if err := d.begin(); err != nil {
			return err
		}
	}
	if d.filling.end >= d.full() {
		d.turn()
	}
	frame := appendFrame(d.frame[:0], d.mark, d.revision, revision, batch)
	if int64(cap(frame)) <= d.limit {
		d.frame = frame
	}
	d.filling.makeRoom(int64(len(frame)), min(journalStep, d.limit))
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
	return nil
}

func (d *disk) full() int64 {
	return max(d.limit, min(d.size/8, d.limit*(largestJournalSize/defaultJournalSize)))
}

// turn swaps the journals if the resting one is folded. Until then the other grows beyond its limit.
func (d *disk) turn() {
	if d.folding != nil {
		select {
		case err := <-d.folding:
			d.folded(err)
		default:
			return
		}
	}
	if d.resting.end == 0 {
		d.filling, d.resting = d.resting, d.filling
	} else if time.Since(d.foldRefused) < foldRetry {
		return
	}
	result, full := make(chan error, 1), *d.resting
	d.folding = result
	go func() { result <- d.fold(d.mark, full) }()
}

func (d *disk) folded(err error) {
	if d.folding = nil; err != nil {
		d.foldRefused = time.Now()
		d.log.Error("The data file refuses writes, so its journal grows", "err", err)
		return
	}
	if info, err := os.Stat(d.path); err == nil {
		d.size = info.Size()
	}
	if d.resting.size > 2*d.full() {
		_ = d.resting.Truncate(d.full()) // only to give back room
		d.resting.size = d.full()
	}
	d.resting.end = 0
}

// fold moves the journals' commits into the data file, and gives that a mark.
func (d *disk) fold(mark uint64, journals ...journal) error {
	return d.apply(mark, func(revision uint64) (outcome, error) {
		var commits []commit
		for _, j := range journals {
			content := make([]byte, j.end)
			if _, err := j.ReadAt(content, 0); err != nil {
				return outcome{}, err
			}
			found := commitsIn(content, d.mark, 0)
			if j.end > 0 && (len(found) == 0 || found[len(found)-1].end != len(content)) {
				return outcome{}, fmt.Errorf("%s no longer holds what was written to it", j.Name())
			}
			for _, c := range found {
				if c.revision > revision { // a fold that was reported as failed may have been made
					commits = append(commits, c)
				}
			}
		}
		return replay(revision, commits)
	})
}

// close leaves all in the data file if it can. If not, nothing is lost: the next start reads the journals.
func (d *disk) close() {
	if d.folding != nil {
		d.folded(<-d.folding)
	}
	if d.mark == 0 || d.inDoubt != nil {
		d.closeJournals(false)
		return
	}
	err := d.fold(0, *d.resting, *d.filling)
	if err != nil {
		d.log.Warn("The data file refuses writes, so its journals stay beside it", "err", err)
	}
	d.closeJournals(err == nil)
}

func (d *disk) closeJournals(remove bool) {
	for _, j := range []*journal{d.filling, d.resting} {
		if j != nil {
			if _ = j.Close(); remove { // all that was written is synced
				_ = os.Remove(j.Name()) // one that stays is ignored
			}
		}
	}
	d.filling, d.resting = nil, nil
}
