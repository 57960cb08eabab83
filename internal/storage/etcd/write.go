package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A Txn is an etcd transaction: it is applied whole, if all its conditions hold, or not at all.
type Txn struct {
	// IfRevisions has the revision that each key must be at, or 0 if it must not exist.
	IfRevisions map[string]uint64
	// IfExists is optional, and names a key that must exist.
	IfExists string
	// IfEmpty demands that no key has the prefix.
	IfEmpty bool
	Puts    []Put
	Deletes []string
	// Clear deletes every key that has the prefix, but for those in Puts.
	Clear bool
}

// A Put sets a key, for ever or for at least TTL.
type Put struct {
	Key   string
	Value []byte
	TTL   time.Duration
}

// The errors of Commit. After any other, the Txn may have been made, or may yet be.
var (
	// ErrTooLarge says that the Txn was not made, and never will be.
	ErrTooLarge = errors.New("it is larger than etcd takes")
	// ErrBusy says that the Txn was not made, and that it is likely to succeed in a moment.
	ErrBusy = errors.New("etcd cannot take it just now")
	// ErrRefused says that the Txn was not made, for any other reason.
	ErrRefused = errors.New("etcd did not take it")
	// ErrFull says that the Txn will not be made later. It may have been: etcd makes the very one that fills it.
	ErrFull = errors.New("etcd has no space left")
)

// Commit returns the revision that made the Txn, or one at which a condition did not hold. It repeats only a request
// that certainly had no effect, since a second try could not tell its own first from somebody else's write.
func (c *Client) Commit(ctx context.Context, txn Txn) (revision uint64, made bool, err error) {
	revision, made, err = c.commit(ctx, txn)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) { // it was revoked, or lost in a restore
		c.leases.lost.Store(true)
		revision, made, err = c.commit(ctx, txn)
	}
	if errors.Is(err, rpctypes.ErrNoSpace) && txn.isOneDelete() {
		revision, made, err = c.deleteWhileFull(ctx, txn.Deletes[0], txn.IfRevisions[txn.Deletes[0]])
	}
	return revision, made, outcomeOf(err)
}

func outcomeOf(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrNoSpace):
		return ErrFull
	case isTooLarge(err):
		return ErrTooLarge
	case isAny(err, rpctypes.ErrTooManyRequests, rpctypes.ErrLeaseNotFound):
		return fmt.Errorf("%w: %w", ErrBusy, err)
	case wasNotProposed(err) || isAboutRequest(err):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}

func (c *Client) commit(ctx context.Context, txn Txn) (revision uint64, made bool, err error) {
	operations, err := c.operations(ctx, txn)
	if err != nil {
		return 0, false, &unsentError{err}
	}
	var response *clientv3.TxnResponse
	ask := func(ctx context.Context, client *clientv3.Client) (err error) {
		response, err = client.Txn(ctx).If(c.conditions(txn)...).Then(operations...).Commit()
		return err
	}
	err = c.retry(ctx, wasNotProposed, func() error { return c.try(ctx, giveUpAfter, ask) })
	if err != nil {
		return 0, false, err
	}
	return uint64(response.Header.Revision), response.Succeeded, nil
}

func (c *Client) conditions(txn Txn) (conditions []clientv3.Cmp) {
	for key, revision := range txn.IfRevisions {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(c.prefix+key), "=", int64(revision)))
	}
	if txn.IfExists != "" {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(c.prefix+txn.IfExists), ">", 0))
	}
	if txn.IfEmpty {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(c.prefix+"/"), "=", 0).WithPrefix())
	}
	return conditions
}

func (c *Client) operations(ctx context.Context, txn Txn) (operations []clientv3.Op, err error) {
	var kept []string
	for _, put := range txn.Puts {
		lease, err := c.leaseFor(ctx, put.TTL)
		if err != nil {
			return nil, fmt.Errorf("getting a lease: %w", err)
		}
		operations = append(operations, clientv3.OpPut(c.prefix+put.Key, string(put.Value), clientv3.WithLease(lease)))
		kept = append(kept, c.prefix+put.Key)
	}
	for _, key := range txn.Deletes {
		operations = append(operations, clientv3.OpDelete(c.prefix+key))
	}
	if txn.Clear { // in the gaps between the puts, because etcd refuses a Txn that writes a key twice
		from, to := c.everything()
		slices.Sort(kept)
		for _, key := range kept {
			operations = append(operations, clientv3.OpDelete(from, clientv3.WithRange(key)))
			from = key + "\x00"
		}
		operations = append(operations, clientv3.OpDelete(from, clientv3.WithRange(to)))
	}
	return operations, nil
}

func (txn Txn) isOneDelete() bool {
	return len(txn.Deletes) == 1 && len(txn.IfRevisions) == 1 && txn.IfRevisions[txn.Deletes[0]] != 0 &&
		len(txn.Puts) == 0 && !txn.Clear && !txn.IfEmpty && txn.IfExists == ""
}

// deleteWhileFull is for etcd 3.4, which refuses every transaction when it is full, and takes only a plain delete.
// That cannot be conditional. But etcd has raised its alarm, so nobody can put the key between the check and the
// delete, short of an operator disarming the alarm in that instant.
func (c *Client) deleteWhileFull(ctx context.Context, key string, expected uint64) (revision uint64, made bool, err error) {
	found, err := c.get(ctx, MaxSilence, c.prefix+key, clientv3.WithKeysOnly())
	if err != nil {
		return 0, false, rpctypes.ErrNoSpace
	}
	if len(found.Kvs) == 0 || uint64(found.Kvs[0].ModRevision) != expected {
		return uint64(found.Header.Revision), false, nil
	}
	var deleted *clientv3.DeleteResponse
	err = c.try(ctx, giveUpAfter, func(ctx context.Context, client *clientv3.Client) (err error) {
		deleted, err = client.Delete(ctx, c.prefix+key)
		return err
	})
	if err != nil {
		return 0, false, err
	}
	return uint64(deleted.Header.Revision), deleted.Deleted > 0, nil
}

// Compact has etcd forget what was replaced before a revision.
func (c *Client) Compact(ctx context.Context, revision uint64) error {
	err := c.repeat(ctx, giveUpAfter, func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Compact(ctx, int64(revision))
		return err
	})
	if errors.Is(err, rpctypes.ErrCompacted) { // by another replica
		return nil
	}
	return err
}
