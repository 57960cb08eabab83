package apiserver

import (
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// bufferedResponse is how much the HTTP server takes from a handler without waiting for the client.
const bufferedResponse = 2 << 10

// withResponseDeadline breaks off a write that is blocked when the request's time is up. The library's timeout filter,
// which comes next, would wait for that write, and the handler would keep its seat.
func withResponseDeadline(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, limited := req.Context().Deadline(); limited && connectionOf(req) != nil {
			timed := &deadlineWriter{ResponseWriter: w, req: req}
			defer timed.end()
			w = responsewriter.WrapForHTTP1Or2(timed)
		}
		next.ServeHTTP(w, req)
	})
}

// A deadlineWriter sets its deadline only once a write can block. So a 504 still gets out after the deadline, and a
// small response is spared the cost.
type deadlineWriter struct {
	http.ResponseWriter
	req     *http.Request
	written int
	hangUp  *time.Timer
}

func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *deadlineWriter) Write(data []byte) (int, error) {
	before := w.written
	w.written += len(data)
	if before <= bufferedResponse && w.written > bufferedResponse {
		w.setDeadline()
	}
	return w.ResponseWriter.Write(data)
}

func (w *deadlineWriter) setDeadline() {
	deadline, _ := w.req.Context().Deadline()
	if w.req.ProtoMajor > 1 {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline) // a failure shows in the write
		return
	}
	// After a write deadline, HTTP/1 would stay in the write for some seconds more, to close TLS in good order.
	socket := connectionOf(w.req).socket
	w.hangUp = time.AfterFunc(time.Until(deadline), func() { _ = socket.Close() })
}

func (w *deadlineWriter) end() {
	if w.hangUp != nil {
		w.hangUp.Stop()
	}
}
