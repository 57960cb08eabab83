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
	pauseTimeout  = time.Hour
	gatheredBytes = 32 << 10
)

// cutOffStalledStreams gives a stream a deadline for each write, in place of the one for the whole response.
// Without it, the handler of a client that has stopped reading would sit in its write until the connection closed.
func cutOffStalledStreams(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); isLongRunning(req, info) {
			timeout := pauseTimeout
			if info.Verb == "watch" || info.Path == BackupPath {
				timeout = stallTimeout
			}
			impatient := newImpatientWriter(w, timeout)
			defer impatient.end()
			w = responsewriter.WrapForHTTP1Or2(impatient)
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

// gatherEvents sends all that a watch writes between two flushes at once. HTTP/2 would make a frame,
// and a system call, of each 4 KiB.
func gatherEvents(next http.Handler) http.Handler {
	buffers := &sync.Pool{New: func() any { return bufio.NewWriterSize(nil, gatheredBytes) }}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); info.Verb == "watch" {
			gathering := &gatheringWriter{ResponseWriter: w, buffers: buffers}
			defer gathering.passOn()
			w = responsewriter.WrapForHTTP1Or2(gathering)
		}
		next.ServeHTTP(w, req)
	})
}

type gatheringWriter struct {
	http.ResponseWriter
	buffers *sync.Pool
	buffer  *bufio.Writer // nil while the watch is silent
	err     error
}

func (w *gatheringWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *gatheringWriter) Write(data []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	if w.buffer == nil {
		w.buffer = w.buffers.Get().(*bufio.Writer)
		w.buffer.Reset(w.ResponseWriter)
	}
	return w.buffer.Write(data)
}

func (w *gatheringWriter) Flush() {
	if w.passOn(); w.err == nil {
		w.err = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func (w *gatheringWriter) passOn() {
	if w.buffer != nil {
		w.err = w.buffer.Flush()
		w.buffer.Reset(nil)
		w.buffers.Put(w.buffer)
		w.buffer = nil
	}
}

// An impatientWriter times each write, since a watch may be silent for long. It has a timer of its own
// for that: over HTTP/2, setting a deadline costs more than the write.
type impatientWriter struct {
	http.ResponseWriter
	control  *http.ResponseController
	timeout  time.Duration
	patience *time.Timer

	mu    sync.Mutex
	ended bool // and the response may no longer be touched
}

func newImpatientWriter(to http.ResponseWriter, timeout time.Duration) *impatientWriter {
	w := &impatientWriter{ResponseWriter: to, control: http.NewResponseController(to), timeout: timeout}
	_ = w.control.SetWriteDeadline(time.Time{}) // an in-process response has none
	w.patience = time.AfterFunc(timeout, w.cutOff)
	w.patience.Stop()
	return w
}

func (w *impatientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *impatientWriter) Write(data []byte) (int, error) {
	w.patience.Reset(w.timeout)
	defer w.patience.Stop()
	return w.ResponseWriter.Write(data)
}

func (w *impatientWriter) Flush() {
	w.patience.Reset(w.timeout)
	defer w.patience.Stop()
	_ = w.control.Flush() // a failure shows in the next write
}

func (w *impatientWriter) cutOff() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		_ = w.control.SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// end sets deadlines for what the HTTP server does after the handler: it sends the rest, and reads what is left.
func (w *impatientWriter) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
	deadline := time.Now().Add(stallTimeout)
	_ = w.control.SetWriteDeadline(deadline)
	_ = w.control.SetReadDeadline(deadline)
}

// Hijack hands over the connection of a WebSocket or a terminal, whose writes bypass the response.
func (w *impatientWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = impatientConn{conn, w.timeout}
	return conn, bufio.NewReadWriter(buffered.Reader, bufio.NewWriter(conn)), nil
}

type impatientConn struct {
	net.Conn
	timeout time.Duration
}

func (c impatientConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
