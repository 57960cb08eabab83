package store

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

const (
	// A journal is compacted when it has this size, or a quarter of the data file's if that is more. So all in all
	// a byte is written about five times. The upper bound is for memory, since a compaction reads a journal whole.
	defaultJournalSize = 4 << 20
	largestJournalSize = 128 << 20

	// After a Secret has changed or much was deleted, a compaction follows without further writes. It waits this long,
	// and a second more for each compactionRate bytes of data, so that a large store is not rewritten all the time.
	compactionDelay = 2 * time.Second
	compactionRate  = 4 << 20
	// compactionRetry is the pause after the disk refused a compaction.
	compactionRetry = 10 * time.Second

	compactingSuffix = ".compacting"
	secretsPrefix    = "/secrets/"
)

// compaction is the part of a disk that decides when the data file is rewritten.
type compaction struct {
	journalSize int64
	fileSize    int64

	compacting chan error  // while a compaction runs in the background
	due        *time.Timer // fires when maintain is to be called
	scheduled  bool        // whether due is running
	retryAt    time.Time   // after a failure
}

func newCompaction(opts Options) compaction {
	due := time.NewTimer(time.Hour)
	due.Stop()
	return compaction{journalSize: cmp.Or(opts.journalSize, defaultJournalSize), due: due}
}

// obsolete is how many bytes a compaction would give back. None may be running.
func (d *disk) obsolete() int64 { return d.fileSize + d.active.end + d.standby.end - d.live }

// considerCompaction is called after each commit.
func (d *disk) considerCompaction(batch []*write) {
	replacesSecret := func(w *write) bool { return w.old != nil && strings.HasPrefix(w.key, secretsPrefix) }
	shrunk := d.fileSize+d.active.end > 2*d.live+d.journalSize/4
	if shrunk || slices.ContainsFunc(batch, replacesSecret) {
		d.scheduleCompaction()
	}
	if d.active.end >= max(d.journalSize, min(d.fileSize/4, largestJournalSize)) {
		d.startCompaction()
	}
}

func (d *disk) scheduleCompaction() {
	if !d.scheduled {
		d.scheduled = true
		d.due.Reset(max(time.Until(d.retryAt), compactionDelay+time.Duration(d.live/compactionRate)*time.Second))
	}
}

// maintain makes the compaction that was scheduled, or schedules it again if it has to wait for another.
func (d *disk) maintain() {
	d.scheduled = false
	switch {
	case d.failed != nil:
	case d.isCompacting():
		d.scheduleCompaction()
	case !d.hasCommits():
	case d.startCompaction():
		if !d.active.isEmpty() { // the other journal had to go first
			d.scheduleCompaction()
		}
	case time.Now().Before(d.retryAt) || d.compactNow() != nil:
		d.scheduleCompaction()
	}
}

// startCompaction swaps the journals, and merges the full one into the data file in the background. It declines if
// the disk is too full for writes to go on meanwhile.
func (d *disk) startCompaction() (started bool) {
	if d.isCompacting() || time.Now().Before(d.retryAt) || d.spare() < 2*d.reserve {
		return false
	}
	if d.standby.isEmpty() { // or else an earlier compaction has failed, or was cut short by a crash
		if missing := d.reserve - d.standby.unused(); missing > 0 && d.standby.grow(missing) != nil {
			return false
		}
		d.active, d.standby = d.standby, d.active
	}
	result, full := make(chan error, 1), d.standby
	d.compacting = result
	go func() {
		err := d.merge(full)
		if err == nil {
			err = full.reset(0)
		}
		if err != nil {
			d.due.Reset(compactionRetry)
		}
		result <- err
	}()
	return true
}

func (d *disk) isCompacting() bool {
	select {
	case err := <-d.compacting:
		d.compacted(err)
	default:
	}
	return d.compacting != nil
}

func (d *disk) awaitCompaction() {
	if d.compacting != nil {
		d.compacted(<-d.compacting)
	}
}

// compactNow merges both journals while writers wait. No other compaction may be running.
func (d *disk) compactNow() error {
	err := d.makeRoomForCompaction()
	if err == nil {
		err = d.merge(d.standby, d.active)
	}
	if err == nil {
		err = cmp.Or(d.standby.reset(0), d.active.reset(d.reserve))
	}
	d.compacted(err)
	return err
}

func (d *disk) compacted(err error) {
	d.compacting = nil
	d.fileSize, _ = d.size()
	if err != nil {
		d.retryAt = time.Now().Add(compactionRetry)
		d.log.Error("Cannot rewrite the data file, so its journal grows. If a file is damaged, take a backup before stopping.", "err", err)
	}
}

// merge replaces the data file with one that also holds the commits of some journals.
func (d *disk) merge(journals ...*journal) error {
	var all []commit
	for _, j := range journals {
		commits, err := j.commits(d.mark)
		if err != nil {
			return err
		}
		all = append(all, commits...)
	}
	earlier, err := d.open()
	if err != nil {
		return err
	}
	defer earlier.Close()
	late, err := replay(earlier.revision, all)
	if err != nil {
		return &DamagedError{d.path, err}
	}
	header := fileHeader{mark: d.mark, revision: late.revision, encrypted: d.encrypts}
	return d.replace(d.path+compactingSuffix, header, late.over(func(add addEntry) error {
		defer earlier.Close() // before the rename, which Windows refuses for an open file
		return earlier.entries(add)
	}))
}
