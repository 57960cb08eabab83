package apiserver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
)

// InProcess configures a client whose requests go straight into the handler, as the given user.
// They skip the socket and TLS, and nothing else.
func (s *Server) InProcess(as user.Info) *rest.Config {
	return &rest.Config{
		Host:               "http://setpoint.invalid",
		Transport:          &inProcessTransport{s, as},
		QPS:                -1,
		DisableCompression: true,
	}
}

// inProcessUser is the context key of the caller's identity. No request from a socket can carry it.
type inProcessUser struct{}

func authenticateInProcess(req *http.Request) (*authenticator.Response, bool, error) {
	as, ok := req.Context().Value(inProcessUser{}).(user.Info)
	return &authenticator.Response{User: as}, ok, nil
}

type inProcessTransport struct {
	server *Server
	user   user.Info
}

func (t *inProcessTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// The caller may itself be serving a request, whose context values must not leak into this one.
	// Its giving up ends a read or a stream. A write is soon done, and is finished so that its outcome is repeatable.
	ctx, cancel := context.WithCancel(context.WithValue(t.server.requests.graceful, inProcessUser{}, t.user))
	served := req.Clone(ctx)
	served.RequestURI, served.RemoteAddr = req.URL.RequestURI(), "127.0.0.1:0"
	if served.Body == nil {
		served.Body = http.NoBody
	}
	w := &pipedResponse{
		header: http.Header{}, ready: make(chan *http.Response, 1), cancel: cancel, caller: req.Context(), server: t.server,
	}
	go func() {
		defer cancel()
		defer served.Body.Close()
		defer func() { w.finish(recover() != nil) }() // handlers abort a response by panicking
		t.server.ServeHTTP(w, served)
	}()
	select {
	case response := <-w.ready:
		if response == nil {
			return nil, errAborted
		}
		response.Request = req
		return response, nil
	case <-req.Context().Done():
		if req.Method == http.MethodGet && !isOwnRequest(served) {
			cancel()
		}
		return nil, req.Context().Err()
	}
}

var errAborted = errors.New("the server aborted its response")

// A pipedResponse buffers a response until the handler returns, or streams it from the first Flush.
type pipedResponse struct {
	server *Server
	caller context.Context
	cancel context.CancelFunc
	ready  chan *http.Response

	header http.Header
	status int
	buffer bytes.Buffer
	stream *io.PipeWriter
	unlink []func() bool
}

func (w *pipedResponse) Header() http.Header { return w.header }

func (w *pipedResponse) WriteHeader(status int) {
	if w.status == 0 {
		w.status = status
	}
}

func (w *pipedResponse) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.stream == nil {
		return w.buffer.Write(data)
	}
	// This fails only once the request is over, which the handler learns from its context.
	_, _ = w.stream.Write(data)
	return len(data), nil
}

func (w *pipedResponse) Flush() {
	if w.stream != nil {
		return
	}
	reader, writer := io.Pipe()
	w.stream = writer
	hangUp := func() {
		w.cancel()
		writer.CloseWithError(context.Canceled)
	}
	// A write blocks until the client reads, so the end of either side must break it off.
	w.unlink = []func() bool{
		context.AfterFunc(w.caller, hangUp),
		context.AfterFunc(w.server.requests.open, func() { writer.CloseWithError(io.EOF) }),
	}
	w.respond(streamBody{io.MultiReader(&w.buffer, reader), hangUp}, -1)
}

// CloseNotify makes this a writer that the library's filters know how to wrap.
func (w *pipedResponse) CloseNotify() <-chan bool { return nil }

func (w *pipedResponse) finish(aborted bool) {
	for _, unlink := range w.unlink {
		unlink()
	}
	switch {
	case w.stream != nil && aborted:
		w.stream.CloseWithError(errAborted)
	case w.stream != nil:
		w.stream.CloseWithError(io.EOF)
	case aborted:
		close(w.ready)
	default:
		w.respond(io.NopCloser(&w.buffer), int64(w.buffer.Len()))
	}
}

func (w *pipedResponse) respond(body io.ReadCloser, length int64) {
	w.WriteHeader(http.StatusOK)
	w.ready <- &http.Response{
		StatusCode: w.status, Status: fmt.Sprint(w.status, " ", http.StatusText(w.status)),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header.Clone(), Body: body, ContentLength: length,
	}
}

// A streamBody cancels its request when it is closed.
type streamBody struct {
	io.Reader
	hangUp func()
}

func (b streamBody) Close() error {
	b.hangUp()
	return nil
}
