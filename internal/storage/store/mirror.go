package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

const (
	// compactionInterval is also the least that a replica may be away without having to load everything again.
	compactionInterval = 5 * time.Minute
	// leasedLifetime stands in for what is left of a key's lease, which only a backup goes by.
	leasedLifetime = time.Hour
	reconnectPause = 50 * time.Millisecond
	// decryptPause is how often a replica that lacks a key looks whether it is still needed.
	decryptPause = 2 * time.Second
)

// A mirror keeps a Store equal to etcd. etcd orders the writes of all replicas. A write is sent there as a
// transaction, and changes the tables only when it comes back in etcd's watch. So every replica goes through the same
// states, under the same revisions.
//
// Three goroutines run until the store closes: watchEtcd applies changes, runBarriers serves CatchUp, and compact
// shortens etcd's history.
//
// Invariants:
//   - The tables equal etcd's keys under the prefix as of Store.revision. After the start, only watchEtcd changes
//     them.
//   - A revision counts as applied only when the subscribers have seen it too.
//   - A transaction is conditional on the revision of every key that its checks have read, so a replica that is behind
//     cannot write on stale grounds.
//   - After a gap in etcd's history the mirror loads everything again and ends all watches.
//
// The lock progress guards applied, advanced and barrier. It is taken after Store.committing, and never held while
// waiting.
type mirror struct {
	*Store
	etcd *etcd.Client
	open context.Context // ends with the store

	barrierWanted chan struct{}
	secrets       sync.Map // the values that Secret has returned, by key
	// undecryptable is set while etcd holds a value that this replica cannot read. The mirror then stays behind, and
	// refuses requests. Going on without the value would tell clients that the object is gone.
	undecryptable atomic.Pointer[DecryptError]

	progress sync.Mutex
	applied  uint64        // the last revision that readers and subscribers have seen
	advanced chan struct{} // closed and replaced when applied changes
	barrier  *barrier      // the next to begin
}

func (s *Store) startMirror(ctx context.Context, client *etcd.Client) error {
	m := &mirror{Store: s, etcd: client, barrierWanted: make(chan struct{}, 1), advanced: make(chan struct{})}
	switch found, err := inspect(ctx, client); {
	case err != nil:
		return err
	case found == holdsUnfinishedRestore:
		return errRestoreUnfinished
	}
	if err := m.load(ctx); m.undecryptable.Load() != nil {
		return fmt.Errorf("cannot use this etcd: %w", err)
	} else if err != nil {
		return fmt.Errorf("cannot read from %w", err)
	}
	if err := m.checkSameCluster(); err != nil {
		return err
	}
	open, stop := context.WithCancel(context.Background())
	s.mirror, m.open = m, open
	s.running.Go(func() { <-s.closed; stop() })
	s.running.Go(m.watchEtcd)
	s.running.Go(m.runBarriers)
	s.running.Go(m.compact)
	return nil
}

func (m *mirror) watchEtcd() {
	for {
		pause := reconnectPause
		if m.undecryptable.Load() != nil {
			if m.load(m.open) != nil {
				pause = decryptPause
			}
		} else if err := m.follow(); errors.Is(err, etcd.ErrGap) {
			m.log.Warn("Loading everything again", "because", err)
			_ = m.load(m.open) // after a failure the same cause leads here again
		}
		select {
		case <-time.After(pause):
		case <-m.closed:
			return
		}
	}
}

// follow applies etcd's changes until the watch fails, or brings a value that cannot be decrypted.
func (m *mirror) follow() error {
	if err := m.checkHistory(); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(m.open)
	defer stop()
	return m.etcd.Watch(ctx, m.Revision(), func(revision uint64, entries []etcd.Entry) {
		if ctx.Err() != nil {
			return
		}
		if updates, err := m.updatesOf(ctx, entries); err == nil {
			m.apply(revision, updates)
		} else {
			stop()
		}
	})
}

// updatesOf returns the entries as changes that lack their old records. Decrypting may take a request to a key
// service, so the caller holds no lock.
func (m *mirror) updatesOf(ctx context.Context, entries []etcd.Entry) ([]change, error) {
	updates := make([]change, len(entries))
	for i, e := range entries {
		updates[i] = change{revision: e.Revision, key: e.Key}
		if e.Deleted {
			continue
		}
		rec := &record{key: e.Key, revision: e.Revision, data: e.Value}
		if e.Expires {
			rec.expires = time.Now().Add(leasedLifetime).UnixNano()
		}
		if err := m.decrypt(ctx, rec); err != nil {
			m.undecryptable.Store(err)
			m.markApplied(m.Revision()) // which wakes those who wait for a later one
			return nil, err
		}
		updates[i].cur = rec
	}
	return updates, nil
}

// checkHistory checks that etcd has really been in the mirror's state, because an etcd that was restored from a
// snapshot uses revisions again. It compares the number of keys and the newest record, which is the likeliest to
// differ.
func (m *mirror) checkHistory() error {
	keys, newest := 0, &record{}
	m.mu.RLock()
	for _, t := range m.tables {
		t.records.Ascend(func(r *record) bool {
			keys++
			if r.revision > newest.revision {
				newest = r
			}
			return true
		})
	}
	m.mu.RUnlock()
	return m.etcd.CheckHistory(m.open, m.Revision(), keys,
		etcd.Entry{Key: newest.key, Revision: newest.revision, Value: newest.atRest()})
}

// checkSameCluster fails while etcd holds half a restore, or no longer the cluster that this replica has joined,
// or a value that it cannot decrypt.
func (m *mirror) checkSameCluster() error {
	if err := m.undecryptable.Load(); err != nil {
		return err
	}
	if m.lookUp(restoringKey) != nil {
		return errRestoreUnfinished
	}
	for key, known := range m.secrets.Range {
		if stored := m.lookUp(key.(string)); stored == nil || !bytes.Equal(stored.data, known.([]byte)) {
			return errors.New("it no longer holds this cluster's keys: restore the cluster, or restart this replica")
		}
	}
	return nil
}

// apply publishes the changes of one revision of etcd.
func (m *mirror) apply(revision uint64, updates []change) {
	m.committing.Lock()
	defer m.committing.Unlock()
	changes := m.changesFor(updates)
	m.publish(changes, revision)
	for _, w := range changes {
		w.table.notifySubscribers(&w.change)
	}
	m.markApplied(revision)
}

// changesFor leaves out the updates that change nothing. The caller holds committing.
func (m *mirror) changesFor(updates []change) (changes []*write) {
	for _, c := range updates {
		m.mu.Lock()
		t := m.table(mirrorPrefixOf(c.key))
		m.mu.Unlock()
		c.old = t.get(c.key)
		if c.old == nil && c.cur == nil || c.old.isSameAs(c.cur) {
			continue
		}
		if c.cur != nil && t.complete != nil {
			t.complete(c.cur, c.old)
		}
		changes = append(changes, &write{table: t, change: c})
	}
	return changes
}

// load replaces the tables' contents with etcd's latest. There is no history of the gap, so all watches end and their
// clients list again.
func (m *mirror) load(ctx context.Context) error {
	entries, revision, err := m.etcd.Load(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b etcd.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
	updates, err := m.updatesOf(ctx, entries)
	if err != nil {
		return err
	}
	m.committing.Lock()
	defer m.committing.Unlock()
	listed := make(map[string]bool, len(entries))
	for _, e := range entries {
		listed[e.Key] = true
	}
	var gone []change
	for _, t := range m.tables {
		t.records.Ascend(func(r *record) bool {
			if !listed[r.key] {
				gone = append(gone, change{revision: m.revision, key: r.key})
			}
			return true
		})
	}
	changes := m.changesFor(append(gone, updates...))
	m.mu.Lock()
	for _, w := range changes {
		w.table.replace(w.old, w.cur)
	}
	m.revision = revision
	for _, t := range m.tables {
		t.resetHistory(revision)
	}
	m.mu.Unlock()
	for _, w := range changes {
		w.table.notifySubscribers(&w.change)
	}
	for _, t := range m.tables {
		for sub := range t.subscribers {
			sub.Reset(t.objects(), revision)
		}
	}
	m.undecryptable.Store(nil)
	m.markApplied(revision)
	return nil
}

// compact keeps etcd's history short. Every replica does, and whichever is first does the work.
func (m *mirror) compact() {
	for {
		earlier := m.Revision()
		select {
		case <-time.After(compactionInterval):
		case <-m.closed:
			return
		}
		if err := m.etcd.Compact(m.open, earlier); err != nil && m.open.Err() == nil {
			m.log.Warn("Cannot compact etcd", "err", err)
		}
	}
}
