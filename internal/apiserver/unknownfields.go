package apiserver

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/apiserver/unknownfields"
)

// withUnknownFields looks in a JSON body for the fields of later versions. Admission finds most of them by itself, but
// not one that is empty or has the wrong type, and it never sees the update of an object that is missing.
func (s *Server) withUnknownFields(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !sendsJSONFields(req) {
			next.ServeHTTP(w, req)
			return
		}
		ctx := req.Context()
		info, _ := request.RequestInfoFrom(ctx)
		version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
		route := s.routes[path.Join(version.String(), info.Resource, info.Subresource)]
		var goType reflect.Type
		if route != nil {
			goType = s.scheme.AllKnownTypes()[version.WithKind(reflect.TypeOf(route.New()).Elem().Name())]
		}
		if goType == nil || !s.unknown.Covers(goType) {
			next.ServeHTTP(w, req)
			return
		}
		text, err := readBody(req)
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		body := s.unknown.Read(text, goType)
		if body == nil {
			next.ServeHTTP(w, withBody(req, text))
			return
		}
		if info.Verb == "update" && isMissing(ctx, route, info) {
			if err := body.Report(ctx, version.WithKind(goType.Name()), req.URL.Query().Get("fieldValidation")); err != nil {
				s.writeError(w, req, err)
				return
			}
		}
		req = req.WithContext(unknownfields.WithBody(ctx, body))
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(body.Text)), int64(len(body.Text))
		next.ServeHTTP(w, req)
	})
}

// sendsJSONFields reports whether the body has the shape of an object.
func sendsJSONFields(req *http.Request) bool {
	switch req.Method {
	case http.MethodPost, http.MethodPut:
		return mediaTypeOf(req) == runtime.ContentTypeJSON
	case http.MethodPatch:
		patch := types.PatchType(mediaTypeOf(req))
		return patch == types.MergePatchType || patch == types.StrategicMergePatchType
	}
	return false
}

func isMissing(ctx context.Context, route rest.Storage, info *request.RequestInfo) bool {
	getter, ok := route.(rest.Getter)
	if !ok {
		return false
	}
	_, err := getter.Get(request.WithNamespace(ctx, info.Namespace), info.Name, &metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}
