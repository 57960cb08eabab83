package etcd

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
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
func (c *Client) everything() (from, to []byte) {
	return []byte(c.prefix + "/"), []byte(c.prefix + string('/'+1))
}

func (c *Client) get(ctx context.Context, request *pb.RangeRequest) (response *pb.RangeResponse, err error) {
	timeout := Patience
	if request.RangeEnd != nil {
		timeout = giveUpAfter
	}
	err = c.insist(ctx, timeout, func(ctx context.Context, m *member) (err error) {
		response, err = m.Range(ctx, request)
		return err
	})
	return response, err
}

// Revision returns one that includes every write acknowledged to anybody before the call.
func (c *Client) Revision(ctx context.Context) (uint64, error) {
	response, err := c.get(ctx, &pb.RangeRequest{Key: []byte(c.prefix), CountOnly: true})
	return uint64(response.GetHeader().GetRevision()), err
}

// loadPage keeps an answer within gRPC's limit, even if each value has etcd's greatest size.
const loadPage = 1000

// Load returns all keys, as of one revision.
func (c *Client) Load(ctx context.Context) (entries []Entry, revision uint64, err error) {
	request := &pb.RangeRequest{Limit: loadPage}
	request.Key, request.RangeEnd = c.everything()
	for {
		page, err := c.get(ctx, request)
		if err != nil {
			return nil, 0, err
		}
		if request.Revision == 0 {
			request.Revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			e, _ := c.entry(kv)
			entries = append(entries, e)
		}
		if !page.More {
			return entries, uint64(request.Revision), nil
		}
		request.Key = []byte(string(page.Kvs[len(page.Kvs)-1].Key) + "\x00")
	}
}

// ErrGap says that etcd's history does not lead on from the caller's state. It has been compacted, or restored from a snapshot.
var ErrGap = errors.New("etcd's history does not reach this replica's state")

// Recognize fails with ErrGap unless etcd had so many keys at a revision, and the sample among them.
func (c *Client) Recognize(ctx context.Context, revision uint64, keys int, sample Entry) error {
	count := &pb.RangeRequest{Revision: int64(revision), CountOnly: true}
	count.Key, count.RangeEnd = c.everything()
	counted, err := c.get(ctx, count)
	same := counted.GetCount() == int64(keys)
	if err == nil && same && keys > 0 {
		var found *pb.RangeResponse
		found, err = c.get(ctx, &pb.RangeRequest{Key: []byte(c.prefix + sample.Key), Revision: int64(revision)})
		same = slices.ContainsFunc(found.GetKvs(), func(kv *mvccpb.KeyValue) bool {
			return uint64(kv.ModRevision) == sample.Revision && bytes.Equal(kv.Value, sample.Value)
		})
	}
	if err == nil && !same || is(err, rpctypes.ErrGRPCCompacted) || is(err, rpctypes.ErrGRPCFutureRev) {
		return ErrGap
	}
	return err
}

// Follow calls apply for every revision after the given one, until that fails or the member's turn ends.
//
// It watches all of etcd and not just the prefix. So each revision is heard of, and nobody has to rely
// on progress notices, which older members send ahead of the changes that they cover.
func (c *Client) Follow(ctx context.Context, after uint64, apply func(revision uint64, changes []Entry)) error {
	t := c.turn()
	watching, cancel := context.WithCancel(withLeader(ctx))
	defer cancel()
	defer context.AfterFunc(t.lasts, cancel)()
	err := c.follow(watching, t.member, after, apply)
	if ctx.Err() == nil && !errors.Is(err, ErrGap) {
		c.moveOn(t, err)
	}
	return err
}

func (c *Client) follow(ctx context.Context, m *member, after uint64, apply func(uint64, []Entry)) error {
	stream, err := pb.NewWatchClient(m.conn).Watch(ctx)
	if err != nil {
		return err
	}
	all := &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: int64(after) + 1}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: all}}); err != nil {
		return err
	}
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.CompactRevision != 0:
			return ErrGap
		case response.Canceled:
			return errors.New("etcd ended the watch: " + response.CancelReason)
		}
		var changes []Entry
		for i, event := range response.Events { // which never splits a revision
			e, ours := c.entry(event.Kv)
			if e.Deleted = event.Type == mvccpb.DELETE; ours {
				changes = append(changes, e)
			}
			if i+1 == len(response.Events) || response.Events[i+1].Kv.ModRevision != event.Kv.ModRevision {
				apply(e.Revision, changes)
				changes = nil
			}
		}
	}
}

// Compact has etcd forget what was replaced before a revision.
func (c *Client) Compact(ctx context.Context, revision uint64) error {
	err := c.try(ctx, giveUpAfter, func(ctx context.Context, m *member) error {
		_, err := m.Compact(ctx, &pb.CompactionRequest{Revision: int64(revision)})
		return err
	})
	if is(err, rpctypes.ErrGRPCCompacted) { // by another replica
		return nil
	}
	return err
}
