package store

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// Options configure a Store. The zero value keeps everything in memory.
type Options struct {
	// Path names the data file, which is created when missing. Empty means no file.
	Path string
	// Etcd holds the data in place of a file. It must stay open for longer than the store.
	Etcd *etcd.Client
	// Unsynced acknowledges a write before it is on disk. It then survives the end of the process, but not that of the
	// machine.
	Unsynced bool
	// Encryption is optional. In memory it applies only to a Copy.
	Encryption *Encryption
	// History is how many changes each resource remembers, and how far a watcher may fall behind.
	History int
	// Log receives disk failures.
	Log *slog.Logger

	// Only tests set these: to small sizes, and to a fake count of the file system's free bytes.
	journalSize, reserve int64
	freeSpace            func(folder string) (int64, error)
}

const (
	defaultHistory = 10_000
	// historyBytes bounds a resource's history when its objects are large.
	historyBytes = 64 << 20
	// firstRevision is that of an empty store. The API gives revision 0 another meaning.
	firstRevision = 1
	// largestRevision is more than any store reaches, and far from overflowing.
	largestRevision = 1 << 62
)

// A Store holds the objects of one cluster. The package comment describes its structure, invariants and locks.
type Store struct {
	history int
	log     *slog.Logger
	disk    *disk   // nil in memory, and on etcd
	mirror  *mirror // nil unless on etcd

	encryption *Encryption // optional
	keyPrefix  string      // which makes a key the one that etcd has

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

	sendSlots chan struct{} // a semaphore for watchers that send in batches: see fanout_batch.go

	closed    chan struct{}
	closeOnce sync.Once
	running   sync.WaitGroup
}

// Open loads the data. It changes no existing file before the first write. The context bounds only the loading.
func Open(ctx context.Context, opts Options) (*Store, error) {
	s := &Store{
		history:   cmp.Or(opts.History, defaultHistory),
		log:       cmp.Or(opts.Log, slog.New(slog.DiscardHandler)),
		proposals: proposals{arrived: make(chan struct{}, 1)},
		revision:  firstRevision,
		tables:    map[string]*table{},
		expiring:  btree.NewG(treeDegree, expiry.before),
		sendSlots: newSendSlots(),
		closed:    make(chan struct{}),
	}
	s.encryption, s.keyPrefix = opts.Encryption, portablePrefix
	if opts.Etcd != nil {
		s.keyPrefix = opts.Etcd.Prefix()
		return s, s.startMirror(ctx, opts.Etcd)
	}
	if opts.Path != "" {
		disk, saved, err := openDisk(opts, s.log)
		if err != nil {
			return nil, err
		}
		s.disk = disk
		if err := s.decryptAll(ctx, saved.records); err != nil {
			disk.closeJournals()
			return nil, fmt.Errorf("cannot open %s: %w", opts.Path, err)
		}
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
	var t *table
	for _, r := range saved.records {
		if t == nil || !strings.HasPrefix(r.key, t.prefix) {
			t = s.table(prefixOf(r.key))
		}
		t.replace(nil, r)
		s.trackExpiry(t, nil, r)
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

// ReleaseReserve gives a few kilobytes of the reserve back to a full disk, for the files that a start writes.
func (s *Store) ReleaseReserve() {
	if s.disk != nil {
		s.committing.Lock()
		defer s.committing.Unlock()
		s.disk.releaseReserve()
	}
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
