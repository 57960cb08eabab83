package apiserver

import (
	"bufio"
	"net"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// stallTimeout is how long one write to a watcher may block.
const stallTimeout = 30 * time.Second

// cutOffStalledStreams frees the handler of a client that has stopped reading. The store has by then
// stopped queueing for it, but the handler would sit in its write until the connection closed.
func cutOffStalledStreams(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); info.Verb == "watch" {
			w = responsewriter.WrapForHTTP1Or2(&impatientWriter{w, http.NewResponseController(w)})
		}
		next.ServeHTTP(w, req)
	})
}

type impatientWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w *impatientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *impatientWriter) Write(data []byte) (int, error) {
	defer w.hurry()()
	return w.ResponseWriter.Write(data)
}

func (w *impatientWriter) Flush() {
	defer w.hurry()()
	_ = w.control.Flush() // a failure shows in the next write
}

// hurry sets a deadline for just one write, since a watch may be silent for long. An in-process
// response has none to set.
func (w *impatientWriter) hurry() (relax func()) {
	_ = w.control.SetWriteDeadline(time.Now().Add(stallTimeout))
	return func() { _ = w.control.SetWriteDeadline(time.Time{}) }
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
