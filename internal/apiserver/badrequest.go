package apiserver

import (
	"bytes"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
)

// withBadRequestForMalformedWrites answers 400 where the library's handlers answer 500 to a write that makes no
// sense, such as a patch that does not fit the object. Clients retry a 500, and people report it.
//
// Those are the errors without a reason. The failures of this server, of its disk and of admission
// webhooks all have one.
func (s *Server) withBadRequestForMalformedWrites(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); req.Method == http.MethodGet || isLongRunning(req, info) {
			next.ServeHTTP(w, req)
			return
		}
		held := &errorHolder{ResponseWriter: w, status: http.StatusInternalServerError}
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(held), req)
		if held.body == nil {
			return
		}
		var status metav1.Status
		_, _, err := s.codecs.UniversalDeserializer().Decode(held.body.Bytes(), nil, &status)
		if err == nil && status.Reason == metav1.StatusReasonUnknown && req.Context().Err() == nil &&
			!strings.Contains(status.Message, "conversion webhook") {
			w.Header().Del("Content-Length")
			s.writeError(w, req, apierrors.NewBadRequest(status.Message))
			return
		}
		held.release()
	})
}

// withBadRequestForPatchPanics answers 400 where a patch library panics, as the strategic one does on an object
// in place of a key. The handlers pass a panic on as text with its stack. Any other is this server's bug.
func (s *Server) withBadRequestForPatchPanics(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPatch {
			defer func() {
				reason := recover()
				text, _ := reason.(string)
				cause, stack, _ := strings.Cut(text, "\n")
				if strings.Contains(stack, "/util/strategicpatch.") || strings.Contains(stack, "/evanphx/json-patch") {
					s.writeError(w, req, apierrors.NewBadRequest(
						"the patch has a value of the wrong type: "+strings.TrimPrefix(cause, "runtime error: ")))
				} else if reason != nil {
					panic(reason)
				}
			}()
		}
		next.ServeHTTP(w, req)
	})
}

// An errorHolder passes on every response but those with one status.
type errorHolder struct {
	http.ResponseWriter
	status int
	body   *bytes.Buffer
}

// release sends the response that was held back.
func (h *errorHolder) release() {
	h.ResponseWriter.WriteHeader(h.status)
	_, _ = h.ResponseWriter.Write(h.body.Bytes()) // nobody is left to tell of a failure
}

func (h *errorHolder) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *errorHolder) WriteHeader(status int) {
	if status == h.status {
		h.body = &bytes.Buffer{}
		return
	}
	h.ResponseWriter.WriteHeader(status)
}

func (h *errorHolder) Write(data []byte) (int, error) {
	if h.body != nil {
		return h.body.Write(data)
	}
	return h.ResponseWriter.Write(data)
}
