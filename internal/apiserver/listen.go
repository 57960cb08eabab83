package apiserver

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// ServeTLS answers HTTPS on the listener until stop is called, which cuts all connections.
func (s *Server) ServeTLS(listener net.Listener, certificate tls.Certificate, log *slog.Logger) (stop func()) {
	connections := &connectionSet{open: map[net.Conn]*connection{}}
	server := &http.Server{
		Handler: s,
		TLSConfig: &tls.Config{
			MinVersion:   tls.VersionTLS12,
			Certificates: []tls.Certificate{certificate},
			ClientAuth:   tls.RequestClientCert, // verified with each request, so that a bad one gets a 401
		},
		// A stream's deadline has no effect while the whole connection is blocked, hence WriteByteTimeout.
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000, WriteByteTimeout: stallTimeout},
		ReadHeaderTimeout: 30 * time.Second,
		// These free a handler that is blocked on its client, which its context cannot. The second leaves time for a 504.
		// See also withResponseDeadline and withStreamWriteTimeout.
		ReadTimeout:  requestTimeout,
		WriteTimeout: requestTimeout + 2*time.Second,
		IdleTimeout:  90 * time.Second,
		BaseContext:  func(net.Listener) context.Context { return s.requests.graceful },
		ConnContext:  connections.add,
		ConnState:    connections.changed,
		ErrorLog:     slog.NewLogLogger(log.Handler(), slog.LevelDebug), // failed handshakes, mostly
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			log.Error("The API server stopped listening", "err", err)
		}
	}()
	return func() {
		_ = server.Close()
		<-stopped
	}
}
