//go:build linux

package cri

import (
	"context"
	"log/slog"
	"time"
)

// A trigger wakes one loop. Firing it never blocks, and any number of fires before the loop waits again wake it once.
type trigger chan struct{}

func newTrigger() trigger { return make(trigger, 1) }

func (t trigger) fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// wait blocks until the trigger fires, the timeout passes or the context ends. It returns false if the context has
// ended.
func (t trigger) wait(ctx context.Context, timeout time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-t:
	case <-time.After(timeout):
	}
	return ctx.Err() == nil
}

// sleep waits for the duration. It returns false if the context has ended.
func sleep(ctx context.Context, duration time.Duration) bool { return trigger(nil).wait(ctx, duration) }

// An errorLog logs the first of a series of failures, and stays quiet until there has been a success.
type errorLog struct {
	log     *slog.Logger
	message string
	failing bool
}

// record takes the result of an attempt, and reports whether it is a failure.
func (c *errorLog) record(ctx context.Context, err error) bool {
	if err != nil && !c.failing && ctx.Err() == nil {
		c.log.Warn(c.message, "err", err)
	}
	c.failing = err != nil
	return c.failing
}
