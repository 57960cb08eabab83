// Package store is the embedded database. It decides the order of all writes and when they become visible.
//
// One revision counter numbers every write. Each resource has a table of immutable records and a bounded
// history of its changes, which serves watches and lists at a past revision. With a file, a write is
// acknowledged and shown to readers only once it is on disk. On etcd, the tables are a mirror of it.
package store

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/setpoint/setpoint/internal/etcd"
)

// Options configure a Store. The zero value keeps everything in memory.
type Options struct {
	// Path names the data file, which is created when missing. Empty means no file.
	Path string
	// Etcd holds the data in place of a file. It must stay open for longer than the store.
	Etcd *etcd.Client
	// History is how many changes each resource remembers, and how far a watcher may fall behind.
	History int
	// Log receives disk failures.
	Log *slog.Logger

	journalSize int64
}

const (
	defaultHistory = 10_000
	// historyBytes bounds a resource's history when its objects are large.
	historyBytes = 64 << 20
	// firstRevision is that of an empty store. The API gives revision 0 another meaning.
	firstRevision = 1
)

// A Store holds the objects of one cluster.
type Store struct {
	history int
	log     *slog.Logger
	disk    *disk   // nil in memory, and on etcd
	mirror  *mirror // nil unless on etcd

	// committing serialises commits. It is taken before mu, and its holder may read tables without mu.
	committing      sync.Mutex
	assigned        uint64 // the last revision handed out; ahead of revision after a failed commit
	diskErrorLogged time.Time
	proposals       proposals

	mu          sync.RWMutex
	revision    uint64 // the last visible revision
	tables      map[string]*table
	expiring    *btree.BTreeG[expiry]
	expiryTimer *time.Timer

	turns chan struct{} // of the watchers in crowds

	closed    chan struct{}
	closeOnce sync.Once
	running   sync.WaitGroup
}

// Open loads the data. A file that cannot be used is left as it was. The context bounds only the loading.
func Open(ctx context.Context, opts Options) (*Store, error) {
	s := &Store{
		history:   cmp.Or(opts.History, defaultHistory),
		log:       cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		proposals: proposals{arrived: make(chan struct{}, 1)},
		revision:  firstRevision,
		tables:    map[string]*table{},
		expiring:  btree.NewG(treeDegree, expiry.before),
		turns:     newTurns(),
		closed:    make(chan struct{}),
	}
	if opts.Etcd != nil {
		return s, s.startMirror(ctx, opts.Etcd)
	}
	if opts.Path != "" {
		disk, saved, err := openDisk(opts.Path, cmp.Or(opts.journalSize, defaultJournalSize), s.log)
		if err != nil {
			return nil, err
		}
		s.disk = disk
		s.restore(saved)
		s.running.Go(s.commitBatches)
	}
	s.assigned = s.revision
	s.expiryTimer = time.NewTimer(0)
	s.running.Go(s.expire)
	return s, nil
}

func (s *Store) restore(saved contents) {
	s.revision = saved.revision
	for prefix, records := range saved.records {
		t := s.table(prefix)
		for _, r := range records {
			t.replace(nil, r)
			s.trackExpiry(t, nil, r)
		}
	}
}

// table returns the table of a resource, creating it when needed. The caller holds mu.
func (s *Store) table(prefix string) *table {
	t := s.tables[prefix]
	if t == nil {
		t = newTable(prefix, s.revision)
		s.tables[prefix] = t
	}
	return t
}

// Revision returns the revision of the latest visible write.
func (s *Store) Revision() uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.revision
}

// Close ends all watches, refuses further writes and releases the file.
func (s *Store) Close() {
	s.closeOnce.Do(func() {
		s.mu.Lock() // so that no watch starts between here and Wait
		close(s.closed)
		s.mu.Unlock()
		s.running.Wait()
		if s.expiryTimer != nil {
			s.expiryTimer.Stop()
		}
		if s.disk != nil {
			s.disk.close()
		}
	})
}

func (s *Store) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}
