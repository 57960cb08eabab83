package etcd

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

var errWatchEnded = errors.New("the watch has ended")

// Watch calls apply for every revision after the given one, until that fails or the client fails over.
//
// It watches all of etcd and not just the prefix. So each revision is heard of, and nobody has to rely
// on progress notices, which older members send ahead of the changes that they cover.
func (c *Client) Watch(ctx context.Context, after uint64, apply func(revision uint64, changes []Entry)) error {
	t := c.selection()
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	err := t.call(watching, func(ctx context.Context, client *clientv3.Client) error {
		watcher := clientv3.NewWatcher(client) // the client's own could join the stream of the last selection as it closes
		defer watcher.Close()
		all := watcher.Watch(ctx, "", clientv3.WithFromKey(), clientv3.WithRev(int64(after)+1), clientv3.WithFragment())
		for response := range all {
			if response.CompactRevision != 0 {
				return ErrGap
			}
			if err := response.Err(); err != nil {
				return err
			}
			c.applyByRevision(response.Events, apply)
		}
		return errWatchEnded
	})
	if ctx.Err() == nil && !errors.Is(err, ErrGap) {
		c.failOver(t, err)
	}
	return err
}

// applyByRevision takes the events of one response, which never splits a revision once its fragments are joined.
func (c *Client) applyByRevision(events []*clientv3.Event, apply func(uint64, []Entry)) {
	var changes []Entry
	for i, event := range events {
		e, ours := c.entry(event.Kv)
		e.Deleted = event.Type == mvccpb.DELETE
		if ours {
			changes = append(changes, e)
		}
		if i+1 == len(events) || events[i+1].Kv.ModRevision != event.Kv.ModRevision {
			apply(e.Revision, changes)
			changes = nil
		}
	}
}

// AwaitChange is for a caller who knows that Watch has a revision to bring, and closes applied when it has. It waits
// for as long as the member keeps sending, moves on from one that is silent, and fails if none brings anything.
func (c *Client) AwaitChange(ctx context.Context, applied <-chan struct{}) error {
	errLate := errors.New("its changes do not arrive")
	return c.retry(ctx, func(error) bool { return true }, func() error {
		t := c.selection()
		sending, stop := t.untilSilent(ctx, MaxSilence)
		defer stop()
		select {
		case <-applied:
			return nil
		case <-t.ctx.Done():
		case <-sending.Done():
			if ctx.Err() != nil {
				return ctx.Err()
			}
			c.failOver(t, errLate)
		}
		return errLate
	})
}
