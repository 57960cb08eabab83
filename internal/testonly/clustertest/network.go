package clustertest

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/setpoint/setpoint/internal/base/pki"
)

// A network is all that the server can dial in a test. It is made of pipes, so no packet leaves the process.
type network struct {
	listeners sync.Map // by HOST:PORT
}

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	found, ok := n.listeners.Load(address)
	if !ok {
		return nil, fmt.Errorf("dial %s: connection refused", address)
	}
	return found.(Pipes).DialContext(ctx)
}

// Serve answers HTTPS at HOST:PORT, for a webhook or an aggregated server, until stop is called or
// the test ends. The certificate is for HOST and any other names, and caBundle verifies it.
func (c *Cluster) Serve(address string, handler http.Handler, otherNames ...string) (caBundle []byte, stop func()) {
	c.t.Helper()
	host, _, err := net.SplitHostPort(address)
	c.must(err)
	text, err := pki.NewAuthority()
	c.must(err)
	authority, err := pki.LoadAuthority(text)
	c.must(err)
	pair, err := authority.Server(append(otherNames, host)...)
	c.must(err)
	certificate, err := pair.TLS()
	c.must(err)

	listener := NewPipes()
	server := &http.Server{
		Handler:   handler,
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert},
		ErrorLog:  slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
	}
	go func() { _ = server.ServeTLS(listener, "", "") }() // until stop
	c.network.listeners.Store(address, listener)
	stop = sync.OnceFunc(func() {
		c.network.listeners.Delete(address)
		_ = server.Close()
	})
	c.t.Cleanup(stop)
	return authority.CertificatePEM(), stop
}
