package apiserver_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/base/pki"
	"github.com/setpoint/setpoint/internal/storage/store"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	// fewSeats is filled by a flood, unless one user is kept from taking it all.
	fewSeats, flood = 2, 3
	// smallBuffer is for pipes and HTTP/2 windows, and largeText does not fit into them all together.
	smallBuffer = 8 << 10
	largeText   = 100 << 10

	inDefault = "/api/v1/namespaces/default"
	leases    = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
)

// A listening server answers HTTPS on pipes, in virtual time.
type listening struct {
	*apiserver.Server
	t           *testing.T
	authority   *pki.Authority
	pipes       clustertest.Pipes
	connections atomic.Int32 // that the server has not closed
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

type countingListener struct {
	net.Listener
	open *atomic.Int32
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return countedConn{conn, sync.OnceFunc(func() { l.open.Add(-1) })}, nil
}

type silentWebhook struct{}

func (silentWebhook) RoundTrip(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func listen(t *testing.T) *listening {
	log := slog.New(slog.DiscardHandler)
	text, err := pki.NewAuthority()
	must(t, err)
	l := &listening{t: t, pipes: clustertest.Pipes{Listener: bufconn.Listen(smallBuffer)}}
	l.authority, err = pki.LoadAuthority(text)
	must(t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	stored, err := store.Open(t.Context(), store.Options{Log: log})
	must(t, err)
	t.Cleanup(stored.Close)
	l.Server, err = apiserver.New(t.Context(), apiserver.Config{
		Store: stored, Log: log, Address: "127.0.0.1:6443",
		Backup: func(w io.Writer) error { _, err := w.Write(make([]byte, largeText)); return err },
		Identity: apiserver.IdentityConfig{
			SigningKey: key, ClientCAs: []*x509.Certificate{l.authority.Certificate},
			FrontProxy: func() (pki.FrontProxy, error) { return pki.FrontProxy{}, nil },
		},
		Hooks: apiserver.Hooks{WrapWebhooks: func(http.RoundTripper) http.RoundTripper { return silentWebhook{} }},
	})
	must(t, err)
	t.Cleanup(l.Close)
	certificate, err := l.authority.Serving("server.test")
	must(t, err)
	t.Cleanup(l.ServeTLS(countingListener{l.pipes, &l.connections}, certificate, log))
	return l
}

// A call is a request that can be made again and again.
type call struct{ method, path, body string }

func (c call) request(ctx context.Context, body io.Reader) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, c.method, "https://server.test"+c.path, body)
	req.ContentLength = int64(len(c.body))
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/vnd.kubernetes.protobuf")
	if c.method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	return req
}

// send makes a call in-process, and returns the status.
func (l *listening) send(c call, name string, groups ...string) int {
	transport := l.InProcess(&user.DefaultInfo{Name: name, Groups: groups}).Transport
	response, err := transport.RoundTrip(c.request(l.t.Context(), strings.NewReader(c.body)))
	must(l.t, err)
	must(l.t, response.Body.Close())
	return response.StatusCode
}

func (l *listening) create(path, body string) {
	if code := l.send(call{http.MethodPost, path, body}, "admin", user.SystemPrivilegedGroup); code != http.StatusCreated {
		l.t.Fatalf("creating in %s: got %d", path, code)
	}
}

func advance(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

// A stall is a way for a client to take its time. Each field is a number of bytes.
type stall struct {
	name string
	// sendEach and readEach are for each ten seconds. -1 is without delay.
	sendEach, readEach int
	// deafAfter is when the client stops reading its connection, if ever.
	deafAfter int
}

var stalls = []stall{
	{"sends no body", 0, -1, 0},
	{"sends a byte now and then", 1, -1, 0},
	{"reads no body", -1, 0, 0},
	{"reads a little now and then", -1, smallBuffer, 0},
	{"stops reading its connection", -1, -1, smallBuffer},
}

type slowReader struct {
	ctx  context.Context
	from io.Reader
	each int
}

func (r slowReader) Read(data []byte) (int, error) {
	if r.each < 0 {
		return r.from.Read(data)
	}
	for {
		select {
		case <-r.ctx.Done():
			return 0, r.ctx.Err()
		case <-time.After(10 * time.Second):
		}
		if r.each > 0 {
			return r.from.Read(data[:min(len(data), r.each)])
		}
	}
}

type deafConn struct {
	net.Conn
	ctx  context.Context
	left int
}

func (c *deafConn) Read(data []byte) (int, error) {
	if c.left <= 0 {
		<-c.ctx.Done()
		return 0, c.ctx.Err()
	}
	n, err := c.Conn.Read(data)
	c.left -= n
	return n, err
}

// stall makes a call over a connection of its own, which it keeps until the context ends.
func (l *listening) stall(ctx context.Context, http2 bool, credentials []tls.Certificate, as string, c call, how stall) {
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{
			RootCAs: x509.NewCertPool(), Certificates: credentials, CurvePreferences: []tls.CurveID{tls.X25519},
		},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			conn, err := l.pipes.DialContext(ctx)
			if err != nil {
				return nil, err
			}
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			if how.deafAfter > 0 {
				return &deafConn{conn, ctx, how.deafAfter}, nil
			}
			return conn, nil
		},
		ForceAttemptHTTP2: http2, DisableCompression: true, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: smallBuffer},
	}
	transport.TLSClientConfig.RootCAs.AddCert(l.authority.Certificate)
	var body io.Reader
	if c.body != "" {
		body = slowReader{ctx, strings.NewReader(c.body), how.sendEach}
	}
	req := c.request(ctx, body)
	if as != "" {
		req.Header["Impersonate-User"], req.Header["Impersonate-Group"] = []string{as}, []string{"staff"}
	}
	response, err := transport.RoundTrip(req)
	if err != nil {
		return
	}
	defer response.Body.Close()
	if response.ProtoAtLeast(2, 0) != http2 {
		l.t.Errorf("the protocol is %s", response.Proto)
	}
	_, _ = io.Copy(io.Discard, slowReader{ctx, response.Body, how.readEach})
}
