package etcd

import (
	"context"
	"maps"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// leaseStep is how much longer than asked a key may live, so that many share a lease.
	leaseStep = time.Minute
	// keysPerLease is upstream's limit. etcd deletes all keys of a lease at once, and does nothing else meanwhile.
	keysPerLease = 1000
)

// leases are the etcd leases that can still take more keys.
type leases struct {
	// lock is a mutex that a caller can stop waiting for. It is held during a grant, so that writers share the result.
	lock  chan struct{}
	byEnd map[int64]*lease // by the Unix time at which they end
	// lost says that etcd no longer knows one of them, and so perhaps none.
	lost atomic.Bool
}

type lease struct {
	id   clientv3.LeaseID
	keys int
}

func newLeases() *leases {
	return &leases{lock: make(chan struct{}, 1), byEnd: map[int64]*lease{}}
}

// leaseFor returns a lease that lasts for at least ttl, and counts one more key on it.
func (c *Client) leaseFor(ctx context.Context, ttl time.Duration) (clientv3.LeaseID, error) {
	if ttl == 0 {
		return clientv3.NoLease, nil
	}
	end := time.Now().Add(ttl + leaseStep).Truncate(leaseStep)
	select {
	case c.leases.lock <- struct{}{}:
		defer func() { <-c.leases.lock }()
	case <-ctx.Done():
		return clientv3.NoLease, ctx.Err()
	}
	if c.leases.lost.Swap(false) {
		clear(c.leases.byEnd)
	}
	if known := c.leases.byEnd[end.Unix()]; known != nil && known.keys < keysPerLease {
		known.keys++
		return known.id, nil
	}
	var granted *clientv3.LeaseGrantResponse
	// A grant is safe to repeat: a lease that nobody heard of runs out unused.
	err := c.repeat(ctx, MaxSilence, func(ctx context.Context, client *clientv3.Client) (err error) {
		granted, err = client.Grant(ctx, int64(time.Until(end)/time.Second)+1)
		return err
	})
	if err != nil {
		return clientv3.NoLease, err
	}
	maps.DeleteFunc(c.leases.byEnd, func(end int64, _ *lease) bool { return end < time.Now().Unix() })
	c.leases.byEnd[end.Unix()] = &lease{id: granted.ID, keys: 1}
	return granted.ID, nil
}
