package apiserver

import (
	"net/http"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/setpoint/setpoint/internal/api/features"
)

var ownerIndex = regexp.MustCompile(`(metadata\.ownerReferences)\[\d+\]`)

// withOlderOwnerPaths reports an invalid owner reference without its index, as older versions do. It works on the
// response because the libraries validate the metadata themselves, for custom resources too.
func (s *Server) withOlderOwnerPaths(next http.Handler) http.Handler {
	if s.config.Features.Enabled(features.OwnerReferenceIndex) {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if info, _ := request.RequestInfoFrom(req.Context()); req.Method == http.MethodGet || isLongRunning(req, info) {
			next.ServeHTTP(w, req)
			return
		}
		held := &errorHolder{ResponseWriter: w, status: http.StatusUnprocessableEntity}
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(held), req)
		if held.body == nil {
			return
		}
		var status metav1.Status
		if ownerIndex.Match(held.body.Bytes()) {
			_, _, _ = s.codecs.UniversalDeserializer().Decode(held.body.Bytes(), nil, &status) // or else it has no details
		}
		if status.Details == nil {
			held.release()
			return
		}
		status.Message = ownerIndex.ReplaceAllString(status.Message, "$1")
		for i, cause := range status.Details.Causes {
			status.Details.Causes[i].Field = ownerIndex.ReplaceAllString(cause.Field, "$1")
		}
		w.Header().Del("Content-Length")
		s.writeError(w, req, &apierrors.StatusError{ErrStatus: status})
	})
}
