package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

const (
	// compactionInterval is also the least that a replica may be away without having to load everything again.
	compactionInterval = 5 * time.Minute
	// leasedLifetime stands in for what is left of a key's lease, which only a backup goes by.
	leasedLifetime = time.Hour
	reconnectPause = 50 * time.Millisecond
)

// A mirror keeps a Store equal to etcd. etcd orders the writes of all replicas, and only what it reports
// back is shown, so every replica goes through the same states under the same revisions.
type mirror struct {
	*Store
	etcd *etcd.Client
	open context.Context // ends with the store

	barrierWanted chan struct{}
	secrets       sync.Map // the data of those that are in use, by key

	progress sync.Mutex
	shown    uint64        // the revision of which the subscribers have heard too
	advanced chan struct{} // closed and replaced when shown changes
	barrier  *barrier      // the next to begin
}

// A barrier is one look at etcd's revision, shared by all who asked before it began.
type barrier struct {
	passed chan struct{}
	err    error
}

func (s *Store) startMirror(ctx context.Context, client *etcd.Client) error {
	m := &mirror{Store: s, etcd: client, barrierWanted: make(chan struct{}, 1), advanced: make(chan struct{})}
	switch found, err := inspect(ctx, client); {
	case err != nil:
		return err
	case found == holdsUnfinishedRestore:
		return errRestoreUnfinished
	}
	if err := m.load(ctx); err != nil {
		return fmt.Errorf("cannot read from %w", err)
	}
	if err := m.checkSameCluster(); err != nil {
		return err
	}
	open, stop := context.WithCancel(context.Background())
	s.mirror, m.open = m, open
	s.running.Go(func() { <-s.closed; stop() })
	s.running.Go(m.follow)
	s.running.Go(m.passBarriers)
	s.running.Go(m.compact)
	return nil
}

func (m *mirror) follow() {
	for {
		err := m.recognize()
		if err == nil {
			err = m.etcd.Follow(m.open, m.Revision(), m.apply)
		}
		if errors.Is(err, etcd.ErrGap) {
			m.log.Warn("Loading everything again", "because", err)
			_ = m.load(m.open) // after a failure the same cause leads here again
		}
		select {
		case <-time.After(reconnectPause):
		case <-m.closed:
			return
		}
	}
}

// recognize checks that etcd has been in the state of the mirror, since one that was restored uses its
// revisions again. The newest record is the likeliest to differ.
func (m *mirror) recognize() error {
	keys, newest := 0, &record{}
	m.mu.RLock()
	for _, t := range m.tables {
		t.records.Ascend(func(r *record) bool {
			if keys++; r.revision > newest.revision {
				newest = r
			}
			return true
		})
	}
	m.mu.RUnlock()
	return m.etcd.Recognize(m.open, m.Revision(), keys, etcd.Entry{Key: newest.key, Revision: newest.revision, Value: newest.data})
}

// checkSameCluster fails while etcd holds half a restore, or no longer the cluster that this replica has joined.
func (m *mirror) checkSameCluster() error {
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

// apply shows one revision.
func (m *mirror) apply(revision uint64, entries []etcd.Entry) {
	m.committing.Lock()
	defer m.committing.Unlock()
	changes := m.changesFor(entries)
	m.publish(changes, revision)
	for _, w := range changes {
		w.table.notifySubscribers(&w.change)
	}
	m.show(revision)
}

// changesFor leaves out the entries that change nothing. The caller holds committing.
func (m *mirror) changesFor(entries []etcd.Entry) (changes []*write) {
	for _, e := range entries {
		m.mu.Lock()
		t := m.table(mirroredUnder(e.Key))
		m.mu.Unlock()
		c := change{revision: e.Revision, key: e.Key, old: t.get(e.Key)}
		if !e.Deleted {
			c.cur = &record{key: e.Key, revision: e.Revision, data: e.Value}
		}
		if c.old == nil && c.cur == nil || c.old.isSameAs(c.cur) {
			continue
		}
		if e.Expires {
			c.cur.expires = time.Now().Add(leasedLifetime).UnixNano()
		}
		if c.cur != nil && t.complete != nil {
			t.complete(c.cur, c.old)
		}
		changes = append(changes, &write{table: t, change: c})
	}
	return changes
}

// mirroredUnder is prefixOf, but for a key that no object can have. That is kept with the store's own keys, so that
// it counts when the mirror is compared with etcd, and stays out of backups, which would be refused for it.
func mirroredUnder(key string) string {
	prefix := prefixOf(key)
	if !strings.HasSuffix(prefix, "/") || len(prefix) < len("/x/") || len(key) > longestKey {
		return strayPrefix
	}
	return prefix
}

// load jumps to etcd's present. There is no history of the gap, so all watches end and their clients list again.
func (m *mirror) load(ctx context.Context) error {
	entries, revision, err := m.etcd.Load(ctx)
	if err != nil {
		return err
	}
	m.committing.Lock()
	defer m.committing.Unlock()
	listed := make(map[string]bool, len(entries))
	for _, e := range entries {
		listed[e.Key] = true
	}
	slices.SortFunc(entries, func(a, b etcd.Entry) int { return cmp.Compare(a.Revision, b.Revision) })
	var gone []etcd.Entry
	for _, t := range m.tables {
		t.records.Ascend(func(r *record) bool {
			if !listed[r.key] {
				gone = append(gone, etcd.Entry{Key: r.key, Revision: m.revision, Deleted: true})
			}
			return true
		})
	}
	changes := m.changesFor(append(gone, entries...))
	m.mu.Lock()
	for _, w := range changes {
		w.table.replace(w.old, w.cur)
	}
	m.revision = revision
	for _, t := range m.tables {
		t.forgetAll(revision)
	}
	m.mu.Unlock()
	for _, w := range changes {
		w.table.notifySubscribers(&w.change)
	}
	for _, t := range m.tables {
		for f := range t.subscribers {
			f.Reset(t.objects(), revision)
		}
	}
	m.show(revision)
	return nil
}

func (m *mirror) show(revision uint64) {
	m.progress.Lock()
	defer m.progress.Unlock()
	close(m.advanced)
	m.shown, m.advanced = revision, make(chan struct{})
}

// await returns once a revision is shown. It fails if no member has sent anything for a while.
func (m *mirror) await(ctx context.Context, revision uint64) error {
	for {
		m.progress.Lock()
		shown, advanced := m.shown, m.advanced
		m.progress.Unlock()
		if shown >= revision {
			return nil
		}
		if err := m.etcd.AwaitChange(ctx, advanced); err != nil {
			return err
		}
	}
}

// CatchUp returns once the store shows every write that any replica had acknowledged before the call.
// Only a store on etcd can be behind.
func (s *Store) CatchUp(ctx context.Context) error {
	m := s.mirror
	if m == nil {
		return nil
	}
	m.progress.Lock()
	if m.barrier == nil {
		m.barrier = &barrier{passed: make(chan struct{})}
	}
	b := m.barrier
	m.progress.Unlock()
	signal(m.barrierWanted)
	select {
	case <-b.passed:
		return b.err
	case <-s.closed:
		return errClosed()
	case <-ctx.Done():
		return apierrors.NewServiceUnavailable("etcd has not answered in time")
	}
}

// passBarriers also looks while nobody asks, or watchers would hear nothing for as long as a member is frozen.
func (m *mirror) passBarriers() {
	for failing := false; ; {
		select {
		case <-m.barrierWanted:
		case <-time.After(etcd.Patience):
		case <-m.closed:
			return
		}
		m.progress.Lock()
		b, shown := cmp.Or(m.barrier, &barrier{passed: make(chan struct{})}), m.shown
		m.barrier = nil
		m.progress.Unlock()
		err := m.reachPresent(shown)
		if err != nil {
			b.err = apierrors.NewServiceUnavailable("this replica cannot catch up with etcd: " + err.Error())
		}
		close(b.passed)
		if err != nil && !failing && m.open.Err() == nil {
			m.log.Error("Cannot catch up with etcd, so requests are refused", "err", err)
		} else if err == nil && failing {
			m.log.Warn("Caught up with etcd again")
		}
		failing = err != nil
	}
}

func (m *mirror) reachPresent(shown uint64) error {
	revision, err := m.etcd.Revision(m.open)
	if err != nil {
		return err
	}
	if revision < shown {
		return fmt.Errorf("its revision has gone back from %d to %d", shown, revision)
	}
	if err := m.await(m.open, revision); err != nil {
		return err
	}
	return m.checkSameCluster()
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
