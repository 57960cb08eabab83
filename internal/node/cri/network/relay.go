package network

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// relay passes connections to the API server as they are, with their TLS, until the listener is closed.
func relay(ctx context.Context, listener net.Listener, server string) {
	var open sync.WaitGroup
	defer open.Wait()
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil { // out of descriptors, or closed
			select {
			case <-ctx.Done():
			case <-time.After(time.Second):
			}
			continue
		}
		open.Go(func() {
			defer client.Close()
			upstream, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, "tcp", server)
			if err != nil {
				return
			}
			// TLS has its own way to say goodbye, so either end's close ends both.
			hangUp := func() { _, _ = client.Close(), upstream.Close() }
			defer context.AfterFunc(ctx, hangUp)()
			open.Go(func() { _, _ = io.Copy(upstream, client); hangUp() })
			_, _ = io.Copy(client, upstream)
			hangUp()
		})
	}
}
