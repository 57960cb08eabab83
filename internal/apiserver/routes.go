package apiserver

import (
	"net/http"
	"path"
	"sync"

	"github.com/emicklei/go-restful/v3"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server/mux"

	"github.com/setpoint/setpoint/internal/apiserver/limits"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A servedGroup is one version of a built-in API group.
type servedGroup struct {
	version schema.GroupVersion
	types   *builtIn
	routes  registry.Routes
	install func() (installedGroup, error) // once, on first use
}

type installedGroup struct {
	container *restful.Container
	resources []apidiscoveryv2.APIResourceDiscovery
}

func (g *servedGroup) root() string {
	if g.version.Group == "" {
		return "/api"
	}
	return "/apis"
}

func (g *servedGroup) path() string { return path.Join(g.root(), g.version.String()) }

func (s *Server) serveGroup(gv schema.GroupVersion, routes registry.Routes) *servedGroup {
	g := &servedGroup{version: gv, types: s.builtIn, routes: routes}
	g.install = sync.OnceValues(func() (installedGroup, error) {
		installer := endpoints.APIGroupVersion{
			Storage:                    routes,
			Root:                       g.root(),
			GroupVersion:               gv,
			OptionsExternalVersion:     &schema.GroupVersion{Version: "v1"},
			Serializer:                 s.unknown.Codecs(limits.Codecs(g.types.codecs, s.quantities), gv),
			ParameterCodec:             runtime.NewParameterCodec(g.types.scheme),
			Typer:                      g.types.scheme,
			Creater:                    g.types.scheme,
			Convertor:                  g.types.scheme,
			ConvertabilityChecker:      g.types.scheme,
			Defaulter:                  g.types.scheme,
			UnsafeConvertor:            runtime.UnsafeObjectConvertor(g.types.scheme),
			Namer:                      meta.NewAccessor(),
			TypeConverter:              g.types.models.ForTracking(),
			EquivalentResourceRegistry: s.equivalents,
			Authorizer:                 s.authorizer,
			Admit:                      s.admission,
			MinRequestTimeout:          minWatchTimeout,
			MaxRequestBodyBytes:        limits.MaxRequestBytes,
		}
		container := restful.NewContainer()
		container.ServiceErrorHandler(func(err restful.ServiceError, req *restful.Request, w *restful.Response) {
			s.writeError(w, req.Request,
				apierrors.NewGenericServerResponse(err.Code, "", schema.GroupResource{}, "", err.Message, 0, false))
		})
		resources, _, err := installer.InstallREST(container)
		return installedGroup{container, resources}, err
	})
	return g
}

func (s *Server) newRouter() http.Handler {
	router := mux.NewPathRecorderMux("setpoint")
	router.NotFoundHandler(http.HandlerFunc(s.writeNotFound))
	for _, g := range s.groups {
		handler := s.handlerOf(g)
		router.Handle(g.path(), handler)
		router.UnlistedHandlePrefix(g.path()+"/", handler)
	}
	s.routeHealth(router)
	s.routeDiscovery(router)
	s.routeOpenAPI(router)
	s.routeIdentity(router)
	router.UnlistedHandleFunc(BackupPath, s.serveBackup)
	return s.withHidden(router)
}

func (s *Server) handlerOf(g *servedGroup) http.Handler {
	return s.lazily(func() (http.Handler, error) {
		installed, err := g.install()
		return http.HandlerFunc(installed.container.Dispatch), err
	})
}

// handleDocument serves a path that can only be read, with or without a final slash.
func (s *Server) handleDocument(router *mux.PathRecorderMux, path string, document http.Handler) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodGet && req.Method != http.MethodHead {
			s.writeError(w, req, apierrors.NewGenericServerResponse(
				http.StatusMethodNotAllowed, "", schema.GroupResource{}, "", "", 0, false))
			return
		}
		document.ServeHTTP(w, req)
	})
	router.Handle(path, handler)
	router.UnlistedHandle(path+"/", handler)
}

// lazily builds a handler when its first request comes.
func (s *Server) lazily(build func() (http.Handler, error)) http.Handler {
	build = sync.OnceValues(build)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		handler, err := build()
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		handler.ServeHTTP(w, req)
	})
}

func (s *Server) writeError(w http.ResponseWriter, req *http.Request, err error) {
	responsewriters.ErrorNegotiated(err, s.codecs, schema.GroupVersion{}, w, req)
}

func (s *Server) writeNotFound(w http.ResponseWriter, req *http.Request) {
	s.writeError(w, req, apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false))
}
