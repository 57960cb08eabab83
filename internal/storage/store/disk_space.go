package store

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"
)

const (
	// defaultReserve is enough for the deletes of some 10,000 objects.
	defaultReserve = 1 << 20
	// reserveSuffix names the file that holds the reserve while the store is closed.
	reserveSuffix = "-reserve"
	// sizeJitter is by how much an object's size varies when only its times change, as a Lease's do.
	sizeJitter = 16
	// terminationGrowth is the most that an object grows by being marked for deletion, or by reporting on that.
	terminationGrowth = 4 << 10
)

// space is the part of a disk that keeps a full file system from locking the cluster up. It has two defences:
//
//   - The active journal ends in a reserve of zeros, which no other program can take. Creates may not use it, updates
//     may use half, and deletes all.
//   - Only a compaction gives space back, and it needs room for a copy of the objects. So the objects may not grow
//     into that room, and the journal is compacted before it does.
type space struct {
	reserve   int64
	live      int64 // what the current records take on disk
	freeSpace func(folder string) (int64, error)
	// nextBlockingCompaction limits the compactions that writers have to wait for to a tenth of the time.
	nextBlockingCompaction time.Time
}

func newSpace(opts Options) space {
	s := space{reserve: cmp.Or(opts.reserve, defaultReserve), freeSpace: opts.freeSpace}
	if s.freeSpace == nil {
		s.freeSpace = freeSpace
	}
	return s
}

// free is what the store may take. It leaves a little for the other files of the folder.
func (d *disk) free() int64 {
	free, err := d.freeSpace(filepath.Dir(d.path))
	if err != nil {
		return math.MaxInt64 / 2 // then only a write can tell
	}
	return free - d.reserve/16
}

// spare is what would be free while a compaction has made its copy.
func (d *disk) spare() int64 { return d.free() - d.live }

// frameBytes is what a write adds to the journal.
func (w *write) frameBytes() int64 { return entrySize(w.key, len(w.data)) }

// growth is what a write adds to the current records.
func (w *write) growth() (bytes int64) {
	if w.cur != nil {
		bytes += entrySize(w.key, len(w.data))
	}
	if w.old != nil {
		bytes -= entrySize(w.key, w.old.size())
	}
	return bytes
}

// A demand is what some writes need.
type demand struct {
	journal int64 // bytes of frames
	growth  int64 // of the current records
	// keep is how much of the reserve they must leave.
	keep int64
	// grows says that they must also leave that much spare.
	grows bool
}

func (d *disk) demandOf(w *write) demand {
	growth := max(0, w.growth())
	switch {
	case w.cur == nil || w.old != nil && w.terminating && growth <= terminationGrowth:
		return demand{w.frameBytes(), growth, 0, false}
	case w.old != nil:
		return demand{w.frameBytes(), growth, d.reserve / 2, growth > sizeJitter}
	}
	return demand{w.frameBytes(), growth, d.reserve, true}
}

// admit makes room in the journal, and returns the writes that fit. It refuses the others.
func (d *disk) admit(batch []*write, refuse func(*write, error)) (admitted []*write) {
	err := d.failed
	if err == nil {
		err = d.begin()
	}
	if err != nil {
		for _, w := range batch {
			refuse(w, err)
		}
		return nil
	}
	all := demand{journal: frameHeaderSize, keep: d.reserve, grows: true}
	for _, w := range batch {
		all.journal, all.growth = all.journal+w.frameBytes(), all.growth+max(0, w.growth())
	}
	if d.provide(all) == nil {
		return batch
	}
	d.reclaim(all)
	taken := demand{journal: frameHeaderSize}
	// The batch must stay within this margin, or no compaction would fit afterwards. If the margin is small already,
	// another program has filled the disk, and nothing is gained by refusing.
	margin := d.spare() + d.active.unused()
	for _, w := range batch {
		next := d.demandOf(w)
		next.journal, next.growth = next.journal+taken.journal, next.growth+taken.growth
		beyondMargin := w.cur != nil && margin >= d.reserve/2 && next.journal+next.growth > margin
		if beyondMargin && w.old != nil && len(admitted) > 0 {
			w.err = errStale // so that its writer tries again, after the next compaction
			continue
		}
		next.grows = next.grows || beyondMargin
		if err := d.provide(next); err != nil {
			refuse(w, err)
			continue
		}
		admitted, taken = append(admitted, w), next
	}
	return admitted
}

// provide grows the journal as far as a demand needs, or returns why it cannot.
func (d *disk) provide(need demand) error {
	missing, free := max(0, need.journal+need.keep-d.active.unused()), d.free()
	spare := free - d.live - missing
	if need.grows && spare-need.growth < need.keep || missing > max(0, free) {
		return fmt.Errorf("the disk is full: it has %d KiB free, and the cluster keeps %d KiB for rewriting its data; "+
			"delete objects, or make room", max(0, free)>>10, (d.live+d.reserve)>>10)
	}
	if missing == 0 {
		return nil
	}
	if spare > 2*d.reserve { // so that the file does not grow with each commit
		missing += d.reserve / 4
	}
	if err := d.active.grow(missing); d.active.unused() < need.journal+need.keep {
		return err
	}
	return nil
}

// reclaim compacts when the disk is nearly full, if that is possible and gives something back.
func (d *disk) reclaim(need demand) {
	d.awaitCompaction() // its draft has counted as used
	spare := d.spare()
	if !d.hasCommits() || d.obsolete() < d.reserve/16 || spare+d.active.unused() < 0 || time.Now().Before(d.retryAt) {
		return
	}
	lastChance := spare-need.journal < d.reserve/4
	if began := time.Now(); lastChance || !began.Before(d.nextBlockingCompaction) {
		_ = d.compactNow() // which logs its failure
		d.nextBlockingCompaction = time.Now().Add(9 * time.Since(began))
	}
}

// makeRoomForCompaction gives up as much of the reserve as the copy needs. The compaction frees more than that.
func (d *disk) makeRoomForCompaction() error {
	spare := d.spare()
	if spare >= 0 {
		return nil
	}
	if spare+d.active.unused() < 0 {
		return fmt.Errorf("the disk has %d KiB free, and the objects take %d KiB", max(0, d.free())>>10, d.live>>10)
	}
	return d.active.clear(d.active.unused() + spare)
}

// releaseReserve gives a sixteenth of the reserve back to the file system. The store leaves that much free for the
// folder's other files, but another program may have taken it.
func (d *disk) releaseReserve() {
	part := d.reserve / 16
	if j := d.active; j != nil {
		// The start of a torn frame stays, since the next start must see it if this one commits nothing.
		if size := max(j.end+frameHeaderSize, j.size-part); size < j.size && j.Truncate(size) == nil {
			j.size = size
		}
		return
	}
	holders := []string{d.path + reserveSuffix}
	if !d.format1 { // then a crash may have left the reserve under the name of a journal, which holds no later commit
		holders = append(holders, d.path+journalSuffixes[0], d.path+journalSuffixes[1])
	}
	for _, path := range holders {
		if info, err := os.Stat(path); err == nil {
			_ = os.Truncate(path, max(0, info.Size()-part)) // the caller finds out whether it has room
		}
	}
}
