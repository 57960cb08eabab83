package apiserver

import (
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"
)

// ServeTLS answers HTTPS on the listener until stop is called, which cuts all connections.
func (s *Server) ServeTLS(listener net.Listener, certificate tls.Certificate, log *slog.Logger) (stop func()) {
	server := &http.Server{
		Handler: s,
		TLSConfig: &tls.Config{
			MinVersion:   tls.VersionTLS12,
			Certificates: []tls.Certificate{certificate},
			ClientAuth:   tls.RequestClientCert, // verified with each request, so that a bad one gets a 401
		},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 1000},
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug), // failed handshakes, mostly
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
