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
		held := &internalErrorHolder{ResponseWriter: w}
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
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = w.Write(held.body.Bytes()) // nobody is left to tell of a failure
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

// An internalErrorHolder passes on every response but a 500.
type internalErrorHolder struct {
	http.ResponseWriter
	body *bytes.Buffer
}

func (h *internalErrorHolder) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *internalErrorHolder) WriteHeader(status int) {
	if status == http.StatusInternalServerError {
		h.body = &bytes.Buffer{}
		return
	}
	h.ResponseWriter.WriteHeader(status)
}

func (h *internalErrorHolder) Write(data []byte) (int, error) {
	if h.body != nil {
		return h.body.Write(data)
	}
	return h.ResponseWriter.Write(data)
}
