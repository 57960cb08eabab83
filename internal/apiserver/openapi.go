package apiserver

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common/restfuladapter"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/base/version"
)

const (
	openAPIV2Path = "/openapi/v2"
	openAPIV3Path = "/openapi/v3"
)

// An openAPIServer builds each document when it is first asked for, and again once it has changed.
type openAPIServer struct {
	*Server
	builtInV2 func() (*spec.Swagger, error)

	mu    sync.Mutex
	built map[string]builtDocument // by path
}

type builtDocument struct {
	hash string
	http.Handler
}

func (s *Server) routeOpenAPI(router *mux.PathRecorderMux) {
	o := &openAPIServer{Server: s, builtInV2: sync.OnceValues(s.buildOpenAPIV2), built: map[string]builtDocument{}}
	router.HandleFunc(openAPIV2Path, o.serveV2)
	router.HandleFunc(openAPIV3Path, o.serveIndex)
	router.HandlePrefix(openAPIV3Path+"/", http.HandlerFunc(o.serveV3))
}

func (o *openAPIServer) document(path, hash string, build func() (http.Handler, error)) http.Handler {
	o.mu.Lock()
	defer o.mu.Unlock()
	if last, found := o.built[path]; !found || last.hash != hash {
		o.built[path] = builtDocument{hash, o.lazily(build)}
	}
	return o.built[path]
}

func (o *openAPIServer) serveV2(w http.ResponseWriter, req *http.Request) {
	documents := o.extended.SwaggerParts()
	var hashes []string
	for gv, d := range documents {
		hashes = append(hashes, gv.String()+d.Hash)
	}
	slices.Sort(hashes)
	o.document(openAPIV2Path, strings.Join(hashes, " "), func() (http.Handler, error) {
		merged, err := o.builtInV2()
		if err == nil && len(documents) > 0 {
			merged, err = extension.MergeV2(merged, documents)
		}
		if err != nil {
			return nil, err
		}
		router := mux.NewPathRecorderMux("openapi-v2")
		handler.NewOpenAPIService(merged).RegisterOpenAPIVersionedService(openAPIV2Path, router)
		return router, nil
	}).ServeHTTP(w, req)
}

func (s *Server) buildOpenAPIV2() (*spec.Swagger, error) {
	services := map[*builtIn][]*restful.WebService{}
	for _, g := range s.groups {
		installed, err := g.install()
		if err != nil {
			return nil, err
		}
		services[g.types] = append(services[g.types], installed.container.RegisteredWebServices()...)
	}
	build := func(types *builtIn) (*spec.Swagger, error) {
		defer delete(services, types)
		document, err := builder.BuildOpenAPISpecFromRoutes(restfuladapter.AdaptWebServices(services[types]), types.models.Published().V2())
		if err == nil {
			document.Definitions = handler.PruneDefaults(document.Definitions)
		}
		return document, err
	}
	whole, err := build(s.builtIn)
	if err != nil {
		return nil, err
	}
	for types := range services {
		part, err := build(types)
		if err != nil {
			return nil, err
		}
		if err := aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(whole, part); err != nil {
			return nil, err
		}
	}
	return whole, nil
}

// serveIndex lists the documents without building one. Clients see a change by the hash in the URL.
func (o *openAPIServer) serveIndex(w http.ResponseWriter, _ *http.Request) {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	add := func(path, hash string) {
		index.Paths[path[1:]] = handler3.OpenAPIV3DiscoveryGroupVersion{
			ServerRelativeURL: openAPIV3Path + path + "?hash=" + url.QueryEscape(hash),
		}
	}
	for gv, d := range o.extended.Documents() {
		add("/apis/"+gv.String(), d.Hash)
	}
	release := fmt.Sprintf("%X", sha256.Sum256([]byte(version.Setpoint()+o.config.Features.String())))
	for _, g := range o.groups {
		add(g.path(), release)
	}
	o.forgetAllBut(index)
	responsewriters.WriteRawJSON(http.StatusOK, index, w)
}

func (o *openAPIServer) forgetAllBut(index handler3.OpenAPIV3Discovery) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.built, func(path string, _ builtDocument) bool {
		_, listed := index.Paths[path]
		return !listed && path != openAPIV2Path
	})
}

func (o *openAPIServer) serveV3(w http.ResponseWriter, req *http.Request) {
	path := strings.TrimPrefix(req.URL.Path, openAPIV3Path+"/")
	for _, g := range o.groups {
		if g.path() == "/"+path {
			o.document(path, "", v3Handler(path, g.describe)).ServeHTTP(w, req)
			return
		}
	}
	name, named := strings.CutPrefix(path, "apis/")
	gv, _ := schema.ParseGroupVersion(name) // the zero value has no document
	switch d, found := o.extended.Documents()[gv]; {
	case !named || !found:
		o.writeNotFound(w, req)
	case d.Remote != nil:
		d.Remote.ServeHTTP(w, req)
	default:
		o.document(path, d.Hash, v3Handler(path, d.V3)).ServeHTTP(w, req)
	}
}

func (g *servedGroup) describe() (*spec3.OpenAPI, error) {
	installed, err := g.install()
	if err != nil {
		return nil, err
	}
	return builder3.BuildOpenAPISpecFromRoutes(
		restfuladapter.AdaptWebServices(installed.container.RegisteredWebServices()), g.types.models.Published().V3())
}

func v3Handler(path string, build func() (*spec3.OpenAPI, error)) func() (http.Handler, error) {
	return func() (http.Handler, error) {
		document, err := build()
		if err != nil {
			return nil, err
		}
		service := handler3.NewOpenAPIService()
		service.UpdateGroupVersion(path, document)
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			// The index's hash is not of the bytes, as the library expects. Clients revalidate by the ETag instead.
			req = req.Clone(req.Context())
			req.URL.RawQuery = ""
			service.HandleGroupVersion(w, req)
		}), nil
	}
}
