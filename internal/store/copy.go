package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/etcd"
)

// A Copy is all objects as of one revision.
type Copy struct {
	Revision uint64
	// Objects are in the order of their keys.
	Objects []Object
}

// An Object is one record of a Copy.
type Object struct {
	Key      string
	Revision uint64
	// Expires is in Unix nanoseconds, or 0 for never.
	Expires int64
	Data    []byte
}

// Copy holds writers up only for an instant. Nobody may change the objects' data.
func (s *Store) Copy() (_ Copy, err error) {
	s.mu.Lock()
	c := Copy{Revision: s.revision}
	var tables []snapshot
	var encoders []func(*record) ([]byte, error)
	for _, prefix := range slices.Sorted(maps.Keys(s.tables)) {
		if !strings.HasPrefix(prefix, ownPrefix) || strings.Contains(prefix, ".") {
			tables = append(tables, s.tables[prefix].snapshot(span{prefix, true}, s.revision))
			encoders = append(encoders, s.tables[prefix].reencode)
		}
	}
	s.mu.Unlock()
	for i, t := range tables {
		for r := range t.from("") {
			data := r.data
			if r.shedBytes > 0 {
				if data, err = encoders[i](r); err != nil {
					return Copy{}, fmt.Errorf("encoding %s: %w", r.key, err)
				}
			}
			c.Objects = append(c.Objects, Object{r.key, r.revision, r.expires, data})
		}
	}
	return c, nil
}

// Validate refuses a Copy that no store can have given.
func (c Copy) Validate() error {
	if c.Revision == 0 || c.Revision > 1<<62 {
		return fmt.Errorf("%d is no revision", c.Revision)
	}
	for i, o := range c.Objects {
		switch prefix := prefixOf(o.Key); {
		case !strings.HasPrefix(o.Key, "/") || !strings.HasSuffix(prefix, "/") || len(prefix) < 3 || prefix == o.Key || len(o.Key) > longestKey:
			return fmt.Errorf("%.200q is no object's key", o.Key)
		case i > 0 && o.Key <= c.Objects[i-1].Key:
			return fmt.Errorf("%q is out of order", o.Key)
		case o.Revision == 0 || o.Revision > c.Revision:
			return fmt.Errorf("%q has the revision %d, and the whole %d", o.Key, o.Revision, c.Revision)
		}
	}
	return nil
}

// restoreGap is how far a restore skips ahead, so as not to use again the revisions that were handed
// out after the copy. Clients that hold one of those are told to list again.
const restoreGap = 1_000_000_000

// WriteFile makes a data file, which appears only once it is whole.
func (c Copy) WriteFile(path string) error {
	draft := path + ".restoring"
	_ = os.Remove(draft) // left by a crash
	defer func() { _ = os.Remove(draft) }()
	f := file{draft}
	save := func(objects []Object) error {
		part := outcome{c.Revision + restoreGap, map[string][]byte{}}
		for _, o := range objects {
			part.values[o.Key] = appendRecord(nil, &record{key: o.Key, revision: o.Revision, expires: o.Expires}, o.Data)
		}
		return f.apply(0, func(uint64) (outcome, error) { return part, nil })
	}
	err := cmp.Or(f.create(0), save(nil))
	for objects := range slices.Chunk(c.Objects, 10*maxBatch) {
		if err == nil {
			err = save(objects)
		}
	}
	if err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(path))
}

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
