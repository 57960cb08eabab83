package extension

import (
	"context"
	"sync"
)

// jobs are long tasks, by a key that changes when the task must start again.
type jobs map[string]func(context.Context)

// A jobRunner runs each job in a goroutine for as long as it is wanted.
type jobRunner struct {
	ctx     context.Context
	running *sync.WaitGroup
	stops   map[string]context.CancelFunc
}

func (c *jobRunner) sync(wanted jobs) {
	for key, stop := range c.stops {
		if wanted[key] == nil {
			stop()
			delete(c.stops, key)
		}
	}
	if c.stops == nil {
		c.stops = map[string]context.CancelFunc{}
	}
	for key, job := range wanted {
		if c.stops[key] == nil {
			ctx, stop := context.WithCancel(c.ctx)
			c.stops[key] = stop
			c.running.Go(func() { job(ctx) })
		}
	}
}
