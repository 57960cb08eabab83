package apiserver

import (
	"context"
	"net/http"
	"path"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/deprecation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/unknownfields"
)

// withFeatures gives the handlers the cluster's Set. It also corrects what the library's handlers decide by the
// version and the gates of the process.
func (s *Server) withFeatures(next http.Handler) http.Handler {
	set, early := s.config.Features, s.earlyDeprecations()
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := features.NewContext(req.Context(), set)
		info, _ := request.RequestInfoFrom(ctx)
		if err := checkWatchList(req, info, set); err != nil {
			s.warnIfDeprecated(ctx, info)
			s.writeError(w, req, err)
			return
		}
		if text := early[apiResource{info.APIGroup, info.APIVersion, info.Resource}]; text != "" {
			ctx = warning.WithWarningRecorder(ctx, warningsBut{text, req})
		}
		if req.Method != http.MethodGet && mediaTypeOf(req) != runtime.ContentTypeProtobuf {
			ctx = unknownfields.WithTextBody(ctx)
		}
		next.ServeHTTP(w, req.WithContext(ctx))
	})
}

// checkWatchList refuses sendInitialEvents while its gate is off, upon which clients list and then watch.
func checkWatchList(req *http.Request, info *request.RequestInfo, set features.Set) error {
	if info.Verb != "watch" || set.Enabled(features.WatchList) || isControlPlane(req) {
		return nil
	}
	var options internalversion.ListOptions
	if metascheme.ParameterCodec.DecodeParameters(req.URL.Query(), metav1.SchemeGroupVersion, &options) == nil {
		if errs := validation.ValidateListOptions(&options, false); len(errs) > 0 {
			return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
		}
	}
	return nil // the handler reports a query that cannot be decoded
}

// warnIfDeprecated gives the library's warning to a request that does not reach the library.
func (s *Server) warnIfDeprecated(ctx context.Context, info *request.RequestInfo) {
	version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
	route := s.routes[path.Join(version.String(), info.Resource)]
	if route == nil {
		return
	}
	kind := version.WithKind(reflect.TypeOf(route.New()).Elem().Name())
	if obj, err := s.scheme.New(kind); err == nil && deprecation.IsDeprecated(obj, 1, s.config.Features.Minor()) {
		obj.GetObjectKind().SetGroupVersionKind(kind)
		warning.AddWarning(ctx, "", deprecation.WarningMessage(obj))
	}
}

type apiResource struct{ group, version, resource string }

// earlyDeprecations returns the warnings that the library gives, and that only a later version would.
func (s *Server) earlyDeprecations() map[apiResource]string {
	early := map[apiResource]string{}
	for _, g := range s.groups {
		for name, route := range g.routes {
			kind := g.version.WithKind(reflect.TypeOf(route.New()).Elem().Name())
			obj, err := s.scheme.New(kind)
			if err != nil || strings.Contains(name, "/") || deprecation.IsDeprecated(obj, 1, s.config.Features.Minor()) {
				continue
			}
			obj.GetObjectKind().SetGroupVersionKind(kind)
			if text := deprecation.WarningMessage(obj); text != "" {
				early[apiResource{g.version.Group, g.version.Version, name}] = text
			}
		}
	}
	return early
}

// warningsBut passes a request's warnings on, except for one.
type warningsBut struct {
	text string
	req  *http.Request
}

func (w warningsBut) AddWarning(agent, text string) {
	if text != w.text {
		warning.AddWarning(w.req.Context(), agent, text)
	}
}
