package apiserver

import (
	"context"
	"net"
	"net/http"

	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/apiserver/limits"
)

// webhookClients configures the clients with which the server calls webhooks. They carry no credentials.
func (s *Server) webhookClients(webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	anonymous := func() (*rest.Config, error) {
		config := &rest.Config{Dial: s.dialUntilClosed, Timeout: requestTimeout}
		config.Wrap(func(network http.RoundTripper) http.RoundTripper { return standInWebhooks{network} })
		config.Wrap(s.wrapWebhooks())
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return limits.WrapWebhook(next, s.quantities) })
		return config, nil
	}
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc:        func(string) (*rest.Config, error) { return anonymous() },
		ClientConfigForServiceFunc: func(string, string, int) (*rest.Config, error) { return anonymous() },
	}
}

// dialUntilClosed opens a connection that ends with the server. The library's clients keep idle ones,
// and offer no way to close them.
func (s *Server) dialUntilClosed(ctx context.Context, network, address string) (net.Conn, error) {
	dial := s.config.Dial
	if dial == nil {
		dial = (&net.Dialer{}).DialContext
	}
	conn, err := dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	// Not before the last request has ended: a webhook that fails open would be skipped.
	return outboundConn{conn, context.AfterFunc(s.requests.graceful, func() { _ = conn.Close() })}, nil
}

type outboundConn struct {
	net.Conn
	forget func() bool
}

func (c outboundConn) Close() error {
	c.forget()
	return c.Conn.Close()
}
