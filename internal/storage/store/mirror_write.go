package store

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// IsShared reports whether other replicas may write to the store too.
func (s *Store) IsShared() bool { return s.mirror != nil }

// Secret returns a value that all replicas share and that the API never shows. The first to ask makes it.
func (s *Store) Secret(ctx context.Context, name string, create func() ([]byte, error)) ([]byte, error) {
	key := secretPrefix + name
	for {
		if stored := s.lookUp(key); stored != nil {
			s.mirror.secrets.Store(key, stored.data)
			return stored.data, nil
		}
		data, err := create()
		if err != nil {
			return nil, err
		}
		w := &write{change: change{key: key, cur: &record{key: key, data: data}}, data: data}
		if err := s.encrypt(ctx, secretsResource, w); err != nil {
			return nil, err
		}
		if err := s.mirror.commit(ctx, w); err != nil && !errors.Is(err, errStale) {
			return nil, err
		}
	}
}

// commitAttempts bounds how often a write starts over because something that it relies on has changed.
const commitAttempts = 100

// commit has etcd make a write, provided that all it relies on is still as this replica saw it.
func (m *mirror) commit(ctx context.Context, w *write) error {
	if w.clash != nil { // etcd would let only one of them through anyway
		w.table.clashMu.Lock()
		defer w.table.clashMu.Unlock()
	}
	for range commitAttempts {
		txn, err := m.prepare(w)
		if err != nil {
			return err
		}
		revision, made, err := m.etcd.Commit(ctx, txn)
		if err != nil {
			return m.apiErrorFor(ctx, w, err)
		}
		err = m.await(ctx, revision)
		if made { // even if it is not applied yet, because each request catches up first
			w.setRevision(revision)
			return nil
		}
		if err != nil {
			return apierrors.NewServiceUnavailable("this replica cannot catch up with etcd: " + err.Error())
		}
	}
	return apierrors.NewServiceUnavailable("the change was not saved: etcd keeps holding something else than this replica sees")
}

// prepare builds a write's transaction. It notes the revision of each key before it runs the check that reads the key,
// so that a change in between fails the transaction.
func (m *mirror) prepare(w *write) (etcd.Txn, error) {
	if err := m.checkSameCluster(); err != nil {
		return etcd.Txn{}, apierrors.NewServiceUnavailable("this replica cannot write to etcd: " + err.Error())
	}
	if m.lookUp(w.key) != w.old {
		return etcd.Txn{}, errStale
	}
	txn := etcd.Txn{IfRevisions: map[string]uint64{w.key: w.old.revisionOrZero()}}
	if w.cur == nil {
		txn.Deletes = []string{w.key}
		return txn, nil
	}
	if strings.HasPrefix(w.key, secretPrefix) { // a new cluster's first write, which must not land in a restore
		txn.IfRevisions[restoringKey] = 0
	}
	txn.Puts = []etcd.Put{{Key: w.key, Value: w.cur.atRest(), TTL: time.Duration(w.cur.secondsToLive()) * time.Second}}
	if w.permit != nil {
		for _, key := range w.permitReads {
			txn.IfRevisions[key] = m.lookUp(key).revisionOrZero()
		}
		if err := w.permit(); err != nil {
			return txn, err
		}
	}
	if w.clash == nil {
		return txn, nil
	}
	// Each such write also puts the table's guard key, so that of two replicas' writes that have not seen each other
	// only one succeeds.
	guard := clashGuardPrefix + strings.ReplaceAll(strings.Trim(w.table.prefix, "/"), "/", "-")
	txn.IfRevisions[guard], txn.Puts = m.lookUp(guard).revisionOrZero(), append(txn.Puts, etcd.Put{Key: guard})
	return txn, w.clash()
}

// apiErrorFor turns an error of etcd into one that tells the client whether its write may have been saved.
func (m *mirror) apiErrorFor(ctx context.Context, w *write, err error) error {
	switch {
	case errors.Is(err, etcd.ErrFull):
		if m.CatchUp(ctx) == nil && m.lookUp(w.key) == w.old {
			return errNoRoom("the change was not saved", err)
		}
		return errNoRoom("the change may or may not be saved", err)
	case errors.Is(err, etcd.ErrTooLarge):
		return apierrors.NewRequestEntityTooLargeError(w.key + " was not saved: " + err.Error())
	case errors.Is(err, etcd.ErrBusy):
		return apierrors.NewTooManyRequests("the change was not saved: "+err.Error(), 1)
	case errors.Is(err, etcd.ErrRefused):
		return apierrors.NewServiceUnavailable("the change was not saved: " + err.Error())
	}
	return apierrors.NewTimeoutError("the change may or may not be saved: "+err.Error(), 0)
}

// checkClash refuses a record that holds an address or a port of another. Two replicas have then allocated it at the
// same time. Clients retry a 429 by themselves, and then get another value or a proper error.
func (r *Resource) checkClash(rec *record) (err error) {
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	r.table.records.Ascend(func(other *record) bool {
		if other.key != rec.key && other.object != nil && r.config.Clash(rec.object, other.object) {
			err = apierrors.NewTooManyRequests("another replica has just given out the same address or port: try again", 1)
		}
		return err == nil
	})
	return err
}
