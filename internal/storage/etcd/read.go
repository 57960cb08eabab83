package etcd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// An Entry is a key as of one revision.
type Entry struct {
	Key      string
	Value    []byte
	Revision uint64
	Deleted  bool
	Expires  bool
}

func (c *Client) entry(kv *mvccpb.KeyValue) (e Entry, ours bool) {
	key, ours := strings.CutPrefix(string(kv.Key), c.prefix+"/")
	return Entry{Key: "/" + key, Value: kv.Value, Revision: uint64(kv.ModRevision), Expires: kv.Lease != 0}, ours
}

// everything is the range of all keys with the prefix.
func (c *Client) everything() (from, to string) {
	return c.prefix + "/", clientv3.GetPrefixRangeEnd(c.prefix + "/")
}

// get takes a whole key, with the prefix.
func (c *Client) get(ctx context.Context, maxSilence time.Duration, key string, options ...clientv3.OpOption,
) (response *clientv3.GetResponse, err error) {
	err = c.repeat(ctx, maxSilence, func(ctx context.Context, client *clientv3.Client) (err error) {
		response, err = client.Get(ctx, key, options...)
		return err
	})
	return response, err
}

// Revision returns a revision that includes every write that etcd had acknowledged to anybody before the call.
func (c *Client) Revision(ctx context.Context) (uint64, error) {
	response, err := c.get(ctx, MaxSilence, c.prefix+"/", clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return uint64(response.Header.Revision), nil
}

// CheckAccess fails unless a member answers, and lets this user read all keys, as Watch needs.
func (c *Client) CheckAccess(ctx context.Context) error {
	_, err := c.Revision(ctx) // which is quicker to leave a frozen member
	if err == nil {
		_, err = c.get(ctx, giveUpAfter, "", clientv3.WithFromKey(), clientv3.WithCountOnly())
	}
	if errors.Is(err, rpctypes.ErrUserEmpty) {
		return fmt.Errorf("%w: it has authentication enabled, and needs a user and a password", err)
	}
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return fmt.Errorf("%w: the user must be allowed to read all keys, and to write those under %s/", err, c.prefix)
	}
	return err
}

// First returns the first key that has the given prefix, or "" if there is none.
func (c *Client) First(ctx context.Context, prefix string) (string, error) {
	response, err := c.get(ctx, giveUpAfter, c.prefix+prefix,
		clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(1))
	if err != nil || len(response.Kvs) == 0 {
		return "", err
	}
	e, _ := c.entry(response.Kvs[0])
	return e.Key, nil
}

// HasAtRoot reports whether etcd holds a key as it is given, with no prefix.
func (c *Client) HasAtRoot(ctx context.Context, key string) (bool, error) {
	response, err := c.get(ctx, MaxSilence, key, clientv3.WithCountOnly())
	return err == nil && response.Count > 0, err
}

// etcd limits a page by keys and not by bytes. So each page has as many keys as would have filled pageBytes in the last.
const (
	pageBytes     = 4 << 20
	firstPageKeys = 16
	maxPageKeys   = 1000
)

// Load returns all keys, as of one revision.
func (c *Client) Load(ctx context.Context) (entries []Entry, revision uint64, err error) {
	compactedMeanwhile := func(err error) bool { return errors.Is(err, rpctypes.ErrCompacted) }
	err = c.retry(ctx, compactedMeanwhile, func() (err error) {
		if revision, err = c.Revision(ctx); err != nil {
			return err
		}
		entries, err = c.loadAt(ctx, revision)
		return err
	})
	return entries, revision, err
}

func (c *Client) loadAt(ctx context.Context, revision uint64) (entries []Entry, err error) {
	from, to := c.everything()
	for limit := firstPageKeys; ; {
		var page *clientv3.GetResponse
		err := c.repeat(ctx, giveUpAfter, func(ctx context.Context, client *clientv3.Client) (err error) {
			page, err = client.Get(ctx, from,
				clientv3.WithRange(to), clientv3.WithRev(int64(revision)), clientv3.WithLimit(int64(limit)))
			if err != nil { // the values may have become much larger than those of the last page
				limit = max(1, min(limit/2, firstPageKeys))
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		size := 0
		for _, kv := range page.Kvs {
			e, _ := c.entry(kv)
			entries = append(entries, e)
			size += len(kv.Key) + len(kv.Value)
		}
		if !page.More {
			return entries, nil
		}
		from = string(page.Kvs[len(page.Kvs)-1].Key) + "\x00"
		limit = max(1, min(pageBytes/(size/len(page.Kvs)), 2*limit, maxPageKeys))
	}
}

// ErrGap says that etcd's history does not lead on from the caller's state. It has been compacted, or restored from
// a snapshot.
var ErrGap = errors.New("etcd's history does not reach this replica's state")

// CheckHistory fails with ErrGap unless etcd had the given number of keys at a revision, and the sample among them.
func (c *Client) CheckHistory(ctx context.Context, revision uint64, keys int, sample Entry) error {
	then := clientv3.WithRev(int64(revision))
	// The sample comes first, because a request for one key is quicker to leave a frozen member.
	found, err := c.get(ctx, MaxSilence, c.prefix+"/"+strings.TrimPrefix(sample.Key, "/"), then)
	var counted *clientv3.GetResponse
	if err == nil {
		counted, err = c.get(ctx, giveUpAfter, c.prefix+"/", clientv3.WithPrefix(), clientv3.WithCountOnly(), then)
	}
	if isAny(err, rpctypes.ErrCompacted, rpctypes.ErrFutureRev) {
		return ErrGap
	}
	if err != nil {
		return err
	}
	hasSample := slices.ContainsFunc(found.Kvs, func(kv *mvccpb.KeyValue) bool {
		return uint64(kv.ModRevision) == sample.Revision && bytes.Equal(kv.Value, sample.Value)
	})
	if counted.Count != int64(keys) || keys > 0 && !hasSample {
		return ErrGap
	}
	return nil
}
