package store

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Batched fan-out: when many watchers want the same changes, waking all of them for each would cost a write one packet
// for each watcher, and the next writer would wait behind them all for a processor. So from batchedFanOutMin watchers
// on, a watcher needs one of a few slots to send. It then pauses, and afterwards sends all that has been queued
// meanwhile in one batch. The first change after a quiet time is not delayed by a pause.
const (
	batchedFanOutMin = 50
	pausePerWatcher  = 200 * time.Microsecond
	maxSendPause     = 200 * time.Millisecond
	// maxSlotHold is when a slot is given back although its watcher is still sending, so that a slow client cannot
	// hold up the others.
	maxSlotHold = time.Millisecond
)

func newSendSlots() chan struct{} { return make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1)) }

// sendQueued sends all queued changes, and returns how long the watcher must pause before it sends again.
func (w *watcher) sendQueued(ctx context.Context) (pause time.Duration, err error) {
	if fanOut := w.lastFanOut(); fanOut >= batchedFanOutMin {
		sendSlots := w.resource.store.sendSlots
		sendSlots <- struct{}{}
		releaseSlot := sync.OnceFunc(func() { <-sendSlots })
		defer releaseSlot()
		defer time.AfterFunc(maxSlotHold, releaseSlot).Stop()
		pause = min(time.Duration(fanOut)*pausePerWatcher, maxSendPause)
	}
	return pause, w.sendChanges(ctx, w.drain())
}
