package store

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// A barrier is one read of etcd's revision, and the wait until the mirror has applied that. It serves all callers of
// CatchUp who came before the read began. Later ones need the next, since this one may miss a write that they know of.
type barrier struct {
	passed chan struct{}
	err    error
}

func (m *mirror) markApplied(revision uint64) {
	m.progress.Lock()
	defer m.progress.Unlock()
	close(m.advanced)
	m.applied, m.advanced = revision, make(chan struct{})
}

// await returns once a revision is applied. It fails if no member of etcd has sent anything for a while.
func (m *mirror) await(ctx context.Context, revision uint64) error {
	for {
		m.progress.Lock()
		applied, advanced := m.applied, m.advanced
		m.progress.Unlock()
		if applied >= revision {
			return nil
		}
		if err := m.undecryptable.Load(); err != nil {
			return err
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

// runBarriers runs one barrier at a time. It also runs them while nobody asks, because that is how a frozen member is
// noticed. Otherwise watchers would get no events for as long as it stayed frozen.
func (m *mirror) runBarriers() {
	for failing := false; ; {
		select {
		case <-m.barrierWanted:
		case <-time.After(etcd.MaxSilence):
		case <-m.closed:
			return
		}
		m.progress.Lock()
		b, applied := cmp.Or(m.barrier, &barrier{passed: make(chan struct{})}), m.applied
		m.barrier = nil
		m.progress.Unlock()
		err := m.awaitLatestRevision(applied)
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

func (m *mirror) awaitLatestRevision(applied uint64) error {
	if err := m.undecryptable.Load(); err != nil {
		return err
	}
	revision, err := m.etcd.Revision(m.open)
	if err != nil {
		return err
	}
	if revision < applied {
		return fmt.Errorf("its revision has gone back from %d to %d", applied, revision)
	}
	if err := m.await(m.open, revision); err != nil {
		return err
	}
	return m.checkSameCluster()
}
