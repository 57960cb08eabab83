package network

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// relay proxies TCP connections to the API server, without terminating TLS, until the context ends. It lets Pods reach
// an API server that listens on loopback.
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
			// TLS does not rely on a half-close, so both connections are closed when either ends.
			hangUp := func() { _, _ = client.Close(), upstream.Close() }
			defer context.AfterFunc(ctx, hangUp)()
			open.Go(func() { _, _ = io.Copy(upstream, client); hangUp() })
			_, _ = io.Copy(client, upstream)
			hangUp()
		})
	}
}
