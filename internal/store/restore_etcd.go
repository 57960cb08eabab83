package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/setpoint/setpoint/internal/etcd"
)

// etcd's default limits for one transaction are 128 operations and 1.5 MiB.
const (
	putsPerTxn  = 100
	bytesPerTxn = 1 << 20
)

// WriteEtcd fills an etcd that holds no cluster, and shares the secrets there. No replica starts on it
// before that is finished. etcd gives the objects new revisions.
func (c Copy) WriteEtcd(ctx context.Context, client *etcd.Client, secrets map[string][]byte) error {
	mark, err := beginRestore(ctx, client)
	if err != nil {
		return err
	}
	txn, size := etcd.Txn{Provided: map[string]uint64{restoringKey: mark}}, 0
	for name, data := range secrets {
		txn.Puts = append(txn.Puts, etcd.Put{Key: secretPrefix + name, Value: data})
	}
	for _, o := range c.Objects {
		if len(txn.Puts) == putsPerTxn || size+len(o.Data) > bytesPerTxn {
			if _, err := commitRestore(ctx, client, txn); err != nil {
				return err
			}
			txn.Puts, size = nil, 0
		}
		ttl := time.Duration((&record{expires: o.Expires}).secondsToLive()) * time.Second
		txn.Puts, size = append(txn.Puts, etcd.Put{Key: o.Key, Value: o.Data, TTL: ttl}), size+len(o.Key)+len(o.Data)
	}
	txn.Deletes = []string{restoringKey}
	_, err = commitRestore(ctx, client, txn)
	return err
}

// beginRestore clears what an unfinished restore has left, and returns the revision of its own mark.
func beginRestore(ctx context.Context, client *etcd.Client) (uint64, error) {
	existing, _, err := client.Load(ctx)
	if err != nil {
		return 0, fmt.Errorf("cannot read from %w", err)
	}
	if i := slices.IndexFunc(existing, func(e etcd.Entry) bool { return e.Key == restoringKey }); i >= 0 {
		if _, err := commitRestore(ctx, client, etcd.Txn{Provided: map[string]uint64{restoringKey: existing[i].Revision}, Clear: true}); err != nil {
			return 0, err
		}
	} else if len(existing) > 0 {
		return 0, errors.New("etcd holds a cluster already: restore into an empty etcd, or under another prefix")
	}
	return commitRestore(ctx, client, etcd.Txn{Provided: map[string]uint64{restoringKey: 0}, Puts: []etcd.Put{{Key: restoringKey}}})
}

func commitRestore(ctx context.Context, client *etcd.Client, txn etcd.Txn) (uint64, error) {
	revision, made, err := client.Commit(ctx, txn)
	if err == nil && !made {
		err = errors.New("another restore has begun")
	}
	if err != nil {
		return 0, fmt.Errorf("the restore into etcd is unfinished, and can be run again: %w", err)
	}
	return revision, nil
}
