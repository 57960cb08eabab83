package store

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// A crowd is many watchers who want the same changes. If all woke for each, a write would cost a packet for
// each of them, and the next writer would wait behind them all for a processor. So they take turns,
// and rest in between, and each sends all that has come meanwhile at once.
const (
	smallestCrowd  = 50
	restPerWatcher = 200 * time.Microsecond
	longestRest    = 200 * time.Millisecond
	// longestTurn is all that a slow client can cost the others.
	longestTurn = time.Millisecond
)

func newTurns() chan struct{} { return make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)) }

// sendQueued returns how long the watcher is to rest.
func (w *watcher) sendQueued(ctx context.Context) (rest time.Duration, err error) {
	if audience := w.audienceSize(); audience >= smallestCrowd {
		turns := w.resource.store.turns
		turns <- struct{}{}
		endTurn := sync.OnceFunc(func() { <-turns })
		defer endTurn()
		defer time.AfterFunc(longestTurn, endTurn).Stop()
		rest = min(time.Duration(audience)*restPerWatcher, longestRest)
	}
	return rest, w.sendChanges(ctx, w.drain())
}
