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
	// stallTimeout is how long one write to a watcher may block.
	stallTimeout  = 30 * time.Second
	gatheredBytes = 32 << 10
)

// cutOffStalledStreams frees the handler of a client that has stopped reading. The store has by then
// stopped queueing for it, but the handler would sit in its write until the connection closed.
func cutOffStalledStreams(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); info.Verb == "watch" {
			impatient := newImpatientWriter(w)
			defer impatient.end()
			w = responsewriter.WrapForHTTP1Or2(impatient)
		}
		next.ServeHTTP(w, req)
	})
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
	patience *time.Timer

	mu    sync.Mutex
	ended bool // and the response may no longer be touched
}

func newImpatientWriter(to http.ResponseWriter) *impatientWriter {
	w := &impatientWriter{ResponseWriter: to, control: http.NewResponseController(to)}
	w.patience = time.AfterFunc(stallTimeout, w.cutOff)
	w.patience.Stop()
	return w
}

func (w *impatientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *impatientWriter) Write(data []byte) (int, error) {
	w.patience.Reset(stallTimeout)
	defer w.patience.Stop()
	return w.ResponseWriter.Write(data)
}

func (w *impatientWriter) Flush() {
	w.patience.Reset(stallTimeout)
	defer w.patience.Stop()
	_ = w.control.Flush() // a failure shows in the next write
}

func (w *impatientWriter) cutOff() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.ended {
		_ = w.control.SetWriteDeadline(time.Now().Add(-time.Second)) // an in-process response has none
	}
}

func (w *impatientWriter) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = true
}

// Hijack hands over the connection of a watch by WebSocket, whose writes bypass the response.
func (w *impatientWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	conn = impatientConn{conn}
	return conn, bufio.NewReadWriter(buffered.Reader, bufio.NewWriter(conn)), nil
}

type impatientConn struct{ net.Conn }

func (c impatientConn) Write(data []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	return c.Conn.Write(data)
}
