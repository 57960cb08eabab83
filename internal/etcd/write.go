package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// A Txn is made whole or not at all.
type Txn struct {
	// Provided has the revision that each key must be at, or 0 if it must not exist.
	Provided map[string]uint64
	Puts     []Put
	Deletes  []string
	// Clear deletes every key that has the prefix.
	Clear bool
}

// A Put sets a key, for ever or for at least TTL.
type Put struct {
	Key   string
	Value []byte
	TTL   time.Duration
}

// After ErrTooLarge nothing has been written. After any other error the Txn may have been made, or may yet be:
// etcd makes the very one that fills it, and then says ErrFull.
var (
	ErrFull     = errors.New("etcd has no space left")
	ErrTooLarge = errors.New("it is larger than etcd takes")
)

// Commit returns the revision that made the Txn, or one at which a proviso did not hold. It never repeats
// the request: the second try could not tell its own first from somebody else's write.
func (c *Client) Commit(ctx context.Context, txn Txn) (revision uint64, made bool, err error) {
	request, err := c.encode(ctx, txn)
	var response *pb.TxnResponse
	if err == nil {
		err = c.try(ctx, giveUpAfter, func(ctx context.Context, m *member) (err error) {
			response, err = m.Txn(ctx, request)
			return err
		})
	}
	switch {
	case is(err, rpctypes.ErrGRPCNoSpace):
		err = ErrFull
	case is(err, rpctypes.ErrGRPCRequestTooLarge):
		err = ErrTooLarge
	case is(err, rpctypes.ErrGRPCLeaseNotFound):
		c.leases.byEnd.Clear()
	}
	return uint64(response.GetHeader().GetRevision()), response.GetSucceeded(), err
}

func (c *Client) encode(ctx context.Context, txn Txn) (*pb.TxnRequest, error) {
	request := &pb.TxnRequest{}
	for key, revision := range txn.Provided {
		request.Compare = append(request.Compare, &pb.Compare{
			Key: []byte(c.prefix + key), Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: int64(revision)},
		})
	}
	remove := func(from, to []byte) {
		request.Success = append(request.Success, &pb.RequestOp{
			Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: from, RangeEnd: to}},
		})
	}
	if txn.Clear {
		remove(c.everything())
	}
	for _, key := range txn.Deletes {
		remove([]byte(c.prefix+key), nil)
	}
	for _, put := range txn.Puts {
		lease, err := c.leaseFor(ctx, put.TTL)
		if err != nil {
			return nil, fmt.Errorf("getting a lease: %w", err)
		}
		request.Success = append(request.Success, &pb.RequestOp{
			Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(c.prefix + put.Key), Value: put.Value, Lease: lease}},
		})
	}
	return request, nil
}

// leaseStep is how much longer than asked a key may live, so that many share a lease.
const leaseStep = time.Minute

type leases struct {
	byEnd sync.Map // their IDs, by the Unix time at which they end
}

func (c *Client) leaseFor(ctx context.Context, ttl time.Duration) (id int64, err error) {
	if ttl == 0 {
		return 0, nil
	}
	end := time.Now().Add(ttl + leaseStep).Truncate(leaseStep)
	if known, found := c.leases.byEnd.Load(end.Unix()); found {
		return known.(int64), nil
	}
	err = c.insist(ctx, Patience, func(ctx context.Context, m *member) error {
		granted, err := pb.NewLeaseClient(m.conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64(time.Until(end)/time.Second) + 1})
		id = granted.GetID()
		return err
	})
	if err == nil {
		c.leases.byEnd.Store(end.Unix(), id)
		time.AfterFunc(time.Until(end), func() { c.leases.byEnd.Delete(end.Unix()) })
	}
	return id, err
}
