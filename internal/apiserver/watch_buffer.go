package apiserver

import (
	"bufio"
	"net/http"
	"sync"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

const watchBufferBytes = 32 << 10

// withWatchBuffer sends all that a watch writes between two flushes at once. HTTP/2 would make a frame,
// and a system call, of each 4 KiB.
func withWatchBuffer(next http.Handler) http.Handler {
	buffers := &sync.Pool{New: func() any { return bufio.NewWriterSize(nil, watchBufferBytes) }}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); info.Verb == "watch" {
			buffered := &bufferedWatchWriter{ResponseWriter: w, buffers: buffers}
			defer buffered.flushBuffer()
			w = responsewriter.WrapForHTTP1Or2(buffered)
		}
		next.ServeHTTP(w, req)
	})
}

type bufferedWatchWriter struct {
	http.ResponseWriter
	buffers *sync.Pool
	buffer  *bufio.Writer // nil while the watch is silent
	err     error
}

func (w *bufferedWatchWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *bufferedWatchWriter) Write(data []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	if w.buffer == nil {
		w.buffer = w.buffers.Get().(*bufio.Writer)
		w.buffer.Reset(w.ResponseWriter)
	}
	return w.buffer.Write(data)
}

func (w *bufferedWatchWriter) Flush() {
	w.flushBuffer()
	if w.err == nil {
		w.err = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func (w *bufferedWatchWriter) flushBuffer() {
	if w.buffer != nil {
		w.err = w.buffer.Flush()
		w.buffer.Reset(nil)
		w.buffers.Put(w.buffer)
		w.buffer = nil
	}
}
