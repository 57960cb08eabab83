package faults

import (
	"context"
	"io"
	"sync"
	"time"
)

// A heldBody is the body of a watch, whose reads block while its resource is held.
type heldBody struct {
	io.ReadCloser
	cancelled <-chan struct{}
	holds     *sync.Map
	resource  string
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if released, held := b.holds.Load(b.resource); held {
		select {
		case <-released.(chan struct{}):
		case <-b.cancelled:
			return 0, context.Canceled
		}
	}
	return n, err
}

// A delayedBody delivers each part of a stream a fixed time after it was sent, so that delays do not add up.
type delayedBody struct {
	parts  <-chan part
	next   part
	ended  <-chan struct{}
	hangUp func() error
}

type part struct {
	data []byte
	err  error
	due  time.Time
}

// inFlight is how many parts a delayedBody buffers before it slows the sender.
const inFlight = 1024

func delay(ctx context.Context, body io.ReadCloser, by time.Duration) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	parts := make(chan part, inFlight)
	go func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = body.Read(buffer)
			select {
			case parts <- part{append([]byte(nil), buffer[:n]...), err, time.Now().Add(by)}:
			case <-ctx.Done():
				return
			}
		}
	}()
	return &delayedBody{parts: parts, ended: ctx.Done(), hangUp: func() error { cancel(); return body.Close() }}
}

func (b *delayedBody) Read(p []byte) (int, error) {
	for len(b.next.data) == 0 {
		if b.next.err != nil {
			return 0, b.next.err
		}
		select {
		case b.next = <-b.parts:
		case <-b.ended:
			return 0, context.Canceled
		}
		select {
		case <-time.After(time.Until(b.next.due)):
		case <-b.ended:
			return 0, context.Canceled
		}
	}
	n := copy(p, b.next.data)
	b.next.data = b.next.data[n:]
	return n, nil
}

func (b *delayedBody) Close() error { return b.hangUp() }
