package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/storage/etcd"
)

// etcd's default limits for one transaction are 128 operations and 1.5 MiB.
const (
	putsPerTxn  = 100
	bytesPerTxn = 1 << 20
)

// WriteEtcd fills an etcd that holds no cluster, and shares the secrets there. etcd gives the objects new revisions.
//
// Its first transaction writes restoringKey, and its last deletes it. While that key is there no replica starts, and
// another restore may take over, which makes the remaining transactions of this one fail.
func (c Copy) WriteEtcd(ctx context.Context, client *etcd.Client, secrets map[string][]byte) error {
	mark, err := beginRestore(ctx, client)
	if err != nil {
		return err
	}
	var txns []etcd.Txn
	for _, puts := range batchPuts(c.puts(secrets)) {
		txns = append(txns, etcd.Txn{Puts: puts})
	}
	for _, txn := range append(txns, etcd.Txn{Deletes: []string{restoringKey}}) {
		txn.IfRevisions = map[string]uint64{restoringKey: mark}
		if _, err := commitRestore(ctx, client, txn); err != nil {
			return err
		}
	}
	return nil
}

func (c Copy) puts(secrets map[string][]byte) (puts []etcd.Put) {
	for name, data := range secrets {
		puts = append(puts, etcd.Put{Key: secretPrefix + name, Value: data})
	}
	for _, o := range c.Objects {
		if strings.HasPrefix(o.Key, apiServerLeases) { // it would say that a kube-apiserver runs here
			continue
		}
		ttl := time.Duration((&record{expires: o.Expires}).secondsToLive()) * time.Second
		puts = append(puts, etcd.Put{Key: o.Key, Value: o.Data, TTL: ttl})
	}
	return puts
}

// batchPuts fills transactions. An object that is larger than bytesPerTxn gets one to itself.
func batchPuts(puts []etcd.Put) (batches [][]etcd.Put) {
	for len(puts) > 0 {
		count, size := 0, 0
		for _, put := range puts[:min(len(puts), putsPerTxn)] {
			size += len(put.Key) + len(put.Value)
			if count > 0 && size > bytesPerTxn {
				break
			}
			count++
		}
		batches, puts = append(batches, puts[:count]), puts[count:]
	}
	return batches
}

// beginRestore returns the revision of its own mark. It clears what an unfinished restore has left in the same
// transaction, or a kill in between would leave an empty etcd, on which a replica starts a new cluster.
func beginRestore(ctx context.Context, client *etcd.Client) (uint64, error) {
	found, err := inspect(ctx, client)
	if err != nil {
		return 0, err
	}
	txn := etcd.Txn{Puts: []etcd.Put{{Key: restoringKey}}}
	switch found {
	case holdsCluster:
		return 0, errors.New("etcd holds a cluster already: restore into an empty etcd, or under another prefix")
	case holdsUnfinishedRestore:
		txn.Clear, txn.IfExists = true, restoringKey
	case holdsNothing:
		txn.IfEmpty = true
	}
	return commitRestore(ctx, client, txn)
}

func commitRestore(ctx context.Context, client *etcd.Client, txn etcd.Txn) (uint64, error) {
	revision, made, err := client.Commit(ctx, txn)
	switch {
	case errors.Is(err, etcd.ErrTooLarge) && len(txn.Puts) > 0:
		largest := slices.MaxFunc(txn.Puts, func(a, b etcd.Put) int { return len(a.Value) - len(b.Value) })
		err = fmt.Errorf("writing %q, of %d bytes: %w (raise its --max-request-bytes)", largest.Key, len(largest.Value), err)
	case err == nil && !made:
		return 0, errors.New("another restore or a replica has begun to write to this etcd")
	}
	if err != nil {
		return 0, fmt.Errorf("the restore into etcd is unfinished, and can be run again: %w", err)
	}
	return revision, nil
}
