package apiserver

import (
	"errors"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/limits"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// withFastPath sends the commonest writes of nodes and of controllers in other processes down the fast path: creates,
// updates, and the deletion of a Pod, in protobuf and without options. It is the last filter, so they have passed all
// others. Whatever is unusual or malformed goes on to the library's handler.
func (s *Server) withFastPath(next http.Handler) http.Handler {
	decoder := limits.ProtobufDecoder(s.scheme, s.quantities)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		resource := schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
		route := s.fastRoutes[fastRouteKey{resource, info.Subresource}]
		manager, plain := plainProtobufManager(req)
		if route == nil || !plain || !isFastPathVerb(info) || route.namespaced != (info.Namespace != "") || s.isAudited(req) {
			next.ServeHTTP(w, req)
			return
		}
		began := time.Now()
		body, err := readBody(req)
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		write := inprocess.TypedWrite{
			Verb: info.Verb, Resource: resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
		}
		if route.decode(decoder, body, &write) {
			requester, _ := request.UserFrom(req.Context())
			stored, err := (&fastWrite{
				FastPath{s, requester, manager}, route, write, request.WithNamespace(req.Context(), info.Namespace),
			}).run()
			if !errors.Is(err, registry.ErrNoFastPath) {
				s.writeFastPathResult(w, req, info, began, stored, err)
				return
			}
		}
		next.ServeHTTP(w, withBody(req, body))
	})
}

func isFastPathVerb(info *request.RequestInfo) bool {
	switch {
	case info.Resource == "endpoints": // the library warns that they are deprecated
		return false
	case info.Subresource != "":
		return info.Verb == "update" && len(info.Parts) == 3
	case info.Verb == "create":
		return info.Name == ""
	}
	return info.Name != "" && (info.Verb == "update" || info.Verb == "delete" && info.Resource == "pods")
}

// plainProtobufManager returns the field manager of a request that asks for nothing but protobuf.
func plainProtobufManager(req *http.Request) (manager string, plain bool) {
	accept := req.Header.Get("Accept")
	manager, _, _ = strings.Cut(req.UserAgent(), "/")
	return manager, req.URL.RawQuery == "" && req.Header.Get("Content-Type") == runtime.ContentTypeProtobuf &&
		strings.HasPrefix(accept, runtime.ContentTypeProtobuf) && !strings.Contains(accept, ";") &&
		len(manager) <= validation.FieldManagerMaxLength &&
		!strings.ContainsFunc(manager, func(r rune) bool { return r < ' ' || r > '~' })
}

// decode reports whether the body is just what the route expects.
func (r *fastRoute) decode(decoder runtime.Decoder, body []byte, w *inprocess.TypedWrite) bool {
	if w.Verb == "delete" {
		decoded, _, err := decoder.Decode(body, nil, &w.Deletion)
		return err == nil && decoded == &w.Deletion && w.Deletion.IgnoreStoreReadErrorWithClusterBreakingPotential == nil &&
			len(validation.ValidateDeleteOptions(&w.Deletion)) == 0
	}
	decoded, kind, err := decoder.Decode(body, nil, nil)
	if err != nil || *kind != r.kind {
		return false
	}
	decoded.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	sent := decoded.(metav1.Object)
	w.Body = decoded
	if w.Verb == "create" {
		w.Name = sent.GetName()
	}
	if sent.GetNamespace() == "" {
		sent.SetNamespace(w.Namespace)
	}
	// repeated owners get a warning
	return w.Name != "" && sent.GetName() == w.Name && sent.GetNamespace() == w.Namespace && len(sent.GetOwnerReferences()) <= 1
}

func (s *Server) writeFastPathResult(
	w http.ResponseWriter, req *http.Request, info *request.RequestInfo, began time.Time, stored runtime.Object, err error,
) {
	version, counted := schema.GroupVersion{
		Group: info.APIGroup, Version: info.APIVersion,
	}, &metrics.ResponseWriterDelegator{ResponseWriter: w}
	if err != nil {
		responsewriters.ErrorNegotiated(err, s.codecs, version, counted, req)
	} else { // the encoder writes the kind into the object
		code := http.StatusOK
		if info.Verb == "create" {
			code = http.StatusCreated
		}
		responsewriters.WriteObjectNegotiated(s.codecs, negotiation.DefaultEndpointRestrictions,
			version, counted, req, code, objectwalk.ShallowCopy(stored), false)
	}
	metrics.MonitorRequest(req, req.Method, info.APIGroup, info.APIVersion,
		info.Resource, info.Subresource, metrics.CleanScope(info),
		metrics.APIServerComponent, false, "", counted.Status(), counted.ContentLength(), time.Since(began))
}
