package apiserver

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	"k8s.io/apiserver/pkg/endpoints/request"
)

func TestWatchMayBeSilentButItsClientMayNotStall(t *testing.T) {
	t.Run("HTTP", func(t *testing.T) {
		testStall(t, func(w http.ResponseWriter) (io.Writer, error) {
			w.(http.Flusher).Flush()
			return w, nil
		})
	})
	t.Run("WebSocket", func(t *testing.T) {
		testStall(t, func(w http.ResponseWriter) (io.Writer, error) {
			_, buffered, err := w.(http.Hijacker).Hijack()
			return buffered, err
		})
	})
}

func testStall(t *testing.T, open func(http.ResponseWriter) (io.Writer, error)) {
	synctest.Test(t, func(t *testing.T) {
		const silence = time.Hour
		began, failed := time.Now(), make(chan time.Duration)
		stream := withStreamWriteTimeout(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			out, err := open(w)
			<-time.After(silence)
			for err == nil {
				_, err = out.Write(make([]byte, 1024))
			}
			failed <- time.Since(began)
		}))
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			stream.ServeHTTP(w, req.WithContext(request.WithRequestInfo(req.Context(), &request.RequestInfo{Verb: "watch"})))
		})}
		listener := bufconn.Listen(1 << 16)
		go func() { _ = server.Serve(listener) }()
		defer server.Close()

		client, err := listener.Dial()
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
		if got := <-failed; got != silence+stallTimeout {
			t.Errorf("the stream ended after %v, want %v", got, silence+stallTimeout)
		}
	})
}
