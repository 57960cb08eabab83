package store

import (
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// errStale says that a record changed after it was read. The writer reads it again and retries.
var errStale = errors.New("the record has changed")

// maxBatch bounds how many writes share a commit, and with that the latency of the first.
const maxBatch = 1000

// A write replaces one record with another, provided that the first is still current.
type write struct {
	table *table
	change
	data []byte // what the disk gets for the new record, which the record itself may have dropped
	// terminating is set if the object has a deletion timestamp, so that the write is a step towards its removal.
	terminating bool

	permit    func() error // optional; called inside the commit, and may refuse the write
	committed func()       // optional; called inside the commit, once the write is durable
	// Only etcd needs these: the keys that permit reads, and an optional check against the rest of the table.
	permitReads []string
	clash       func() error

	err  error
	done chan struct{}
}

func (w *write) setRevision(revision uint64) {
	w.revision = revision
	if w.cur != nil {
		w.cur.revision = revision
		if w.cur.object != nil {
			setRevision(w.cur.object, revision)
		}
	}
}

// propose returns once w is visible, or has failed and changed nothing. It takes no context, because a caller that
// gave up early could not tell which of the two happened.
func (s *Store) propose(w *write) error {
	if s.isClosed() {
		return errClosed()
	}
	if s.disk == nil {
		s.commit([]*write{w})
		return w.err
	}
	w.done = make(chan struct{})
	if !s.proposals.add(w) {
		return errClosed()
	}
	<-w.done
	return w.err
}

// proposals are the writes that wait for the disk.
type proposals struct {
	arrived chan struct{}

	mu      sync.Mutex
	waiting []*write
	ended   bool
}

func (p *proposals) add(w *write) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended {
		p.waiting = append(p.waiting, w)
		signal(p.arrived)
	}
	return !p.ended
}

func (p *proposals) take(last bool) (writes []*write) {
	p.mu.Lock()
	defer p.mu.Unlock()
	writes, p.waiting, p.ended = p.waiting, nil, last
	return writes
}

func errClosed() error {
	return apierrors.NewServiceUnavailable("the cluster is shutting down")
}

// commitBatches commits together all the writes that arrived while the disk was busy.
func (s *Store) commitBatches() {
	for last := false; !last; {
		select {
		case <-s.closed:
			last = true
		case <-s.proposals.arrived:
		case <-s.disk.due.C:
			s.maintainDisk()
		}
		for batch := range slices.Chunk(s.proposals.take(last), maxBatch) {
			s.commit(batch)
			for _, w := range batch {
				close(w.done)
			}
		}
	}
}

func (s *Store) maintainDisk() {
	s.committing.Lock()
	defer s.committing.Unlock()
	s.disk.maintain()
}

// commit orders a batch, saves it and publishes it, leaving each write's outcome in its err.
func (s *Store) commit(batch []*write) {
	s.committing.Lock()
	defer s.committing.Unlock()
	accepted := s.order(batch)
	if s.disk != nil && len(accepted) > 0 {
		accepted = s.disk.admit(accepted, s.refuse)
	}
	if len(accepted) == 0 {
		return
	}
	if s.disk != nil {
		if err := s.disk.save(accepted, s.assigned); err != nil {
			for _, w := range accepted {
				s.refuse(w, err)
			}
			return
		}
	}
	for _, w := range accepted {
		if w.committed != nil {
			w.committed()
		}
	}
	s.publish(accepted, s.assigned)
	for _, w := range accepted {
		w.table.notifySubscribers(&w.change)
	}
}

// order gives a revision to each write that may go ahead, and returns those.
func (s *Store) order(batch []*write) []*write {
	accepted := make([]*write, 0, len(batch))
	written := make(map[string]bool, len(batch))
	for _, w := range permitsFirst(batch) {
		if written[w.key] || w.table.get(w.key) != w.old {
			w.err = errStale
		} else if w.permit != nil {
			w.err = w.permit()
		}
		if w.err != nil {
			continue
		}
		s.assigned++
		w.setRevision(s.assigned)
		written[w.key] = true
		accepted = append(accepted, w)
	}
	return accepted
}

// permitsFirst moves the writes that have a permit check to the front. The check reads the state before the batch, so
// no write that would change its answer, such as the deletion of a namespace, may get an earlier revision.
func permitsFirst(batch []*write) []*write {
	var asking, others []*write
	for _, w := range batch {
		if w.permit != nil {
			asking = append(asking, w)
		} else {
			others = append(others, w)
		}
	}
	return append(asking, others...)
}

// refuse fails a write that the disk cannot take, and logs that once a minute at most.
func (s *Store) refuse(w *write, cause error) {
	if time.Since(s.diskErrorLogged) > time.Minute { // on a full disk, small writes and refusals alternate
		s.diskErrorLogged = time.Now()
		s.log.Error("The disk refuses writes; reads go on", "err", cause)
	}
	w.err = errNoRoom("the change was not saved", cause)
}

func errNoRoom(outcome string, err error) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusInsufficientStorage,
		Reason:  "InsufficientStorage",
		Message: outcome + ": " + err.Error(),
	}}
}

// publish makes a batch visible to readers and watchers. The caller holds committing.
func (s *Store) publish(batch []*write, revision uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range batch {
		c := w.change // a copy, so that the history does not keep the write alive
		w.table.replace(c.old, c.cur)
		w.table.appendHistory(&c, s.history)
		w.table.watchers.offer(&c)
		if s.mirror == nil { // etcd has leases for that
			s.trackExpiry(w.table, c.old, c.cur)
		}
	}
	s.revision = revision
}
