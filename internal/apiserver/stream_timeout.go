package apiserver

import (
	"bufio"
	"net"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

const (
	// stallTimeout is how long one write of a watch or a backup may block.
	stallTimeout = 30 * time.Second
	// pauseTimeout is the same for logs, terminals and proxies, whose reader may be a person with a pager.
	pauseTimeout = time.Hour
)

// withStreamWriteTimeout gives a stream a deadline for each write, in place of the one for the whole response.
// Without it, the handler of a client that has stopped reading would sit in its write until the connection closed.
func withStreamWriteTimeout(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); isLongRunning(req, info) {
			timeout := pauseTimeout
			if info.Verb == "watch" || info.Path == BackupPath {
				timeout = stallTimeout
			}
			timed := newWriteTimeoutWriter(w, timeout)
			defer timed.end()
			w = responsewriter.WrapForHTTP1Or2(timed)
		}
		next.ServeHTTP(w, req)
	})
}

// allowLongUpload lifts the deadline for the body of a proxied request, which must have been authorized.
func allowLongUpload(w http.ResponseWriter, info *request.RequestInfo) {
	if info.Subresource == "proxy" {
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // an in-process request has none
	}
}

// A writeTimeoutWriter times each write and not the whole response, since a watch may be silent for long. It has a
// timer of its own for that, because over HTTP/2 setting a deadline costs more than the write. Its mu orders the
// timer's cutOff against end, after which the response may no longer be touched.
type writeTimeoutWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	timer   *time.Timer

	mu    sync.Mutex
	ended bool // and the response may no longer be touched
}

func newWriteTimeoutWriter(to http.ResponseWriter, timeout time.Duration) *writeTimeoutWriter {
	w := &writeTimeoutWriter{ResponseWriter: to, control: http.NewResponseController(to), timeout: timeout}
	_ = w.control.SetWriteDeadline(time.Time{}) // an in-process response has none
	w.timer = time.AfterFunc(timeout, w.cutOff)
	w.timer.Stop()
	return w
}

func (w *writeTimeoutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writeTimeoutWriter) Write(data []byte) (int, error) {
	w.timer.Reset(w.timeout)
	defer w.timer.Stop()
	return w.ResponseWriter.Write(data)
}

func (w *writeTimeoutWriter) Flush() {
	w.timer.Reset(w.timeout)
	defer w.timer.Stop()
	_ = w.control.Flush() // a failure shows in the next write
}

func (w *writeTimeoutWriter) cutOff() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		_ = w.control.SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// end sets deadlines for what the HTTP server does after the handler: it sends the rest, and reads what is left.
func (w *writeTimeoutWriter) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	deadline := time.Now().Add(stallTimeout)
	_ = w.control.SetWriteDeadline(deadline)
	_ = w.control.SetReadDeadline(deadline)
}

// Hijack hands over the connection of a WebSocket or a terminal, whose writes bypass the response.
func (w *writeTimeoutWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = writeTimeoutConn{conn, w.timeout}
	return conn, bufio.NewReadWriter(buffered.Reader, bufio.NewWriter(conn)), nil
}

type writeTimeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c writeTimeoutConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
