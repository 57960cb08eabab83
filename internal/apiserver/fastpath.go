package apiserver

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime/debug"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/apiserver/fieldowners"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
)

// A FastPath makes one user's writes without an HTTP request, and without encoding them. They pass the same
// authorization, defaults, field management, admission and validation, and have the same results as with the library's
// handler.
type FastPath struct {
	server  *Server
	user    user.Info
	manager string
}

// FastPath returns the fast path for a user and a field manager.
func (s *Server) FastPath(as user.Info, manager string) FastPath {
	groups := append(slices.Clip(as.GetGroups()), user.AllAuthenticated)
	return FastPath{s, &user.DefaultInfo{Name: as.GetName(), UID: as.GetUID(), Groups: groups, Extra: as.GetExtra()}, manager}
}

// Write returns the store's own object, which must not be changed, or nil where the handler would answer with a
// Status. It takes only plain writes of the kinds that set registry.Kind.FastPath. If taken is false, nothing has been
// stored, and the caller must make an ordinary request.
func (c FastPath) Write(ctx context.Context, w inprocess.TypedWrite) (stored runtime.Object, taken bool, err error) {
	route := c.server.fastRoutes[fastRouteKey{w.Resource, w.Subresource}]
	if route == nil || w.Name == "" {
		return nil, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := c.server.config.Store.CatchUp(ctx); err != nil {
		return nil, true, err
	}
	info := &request.RequestInfo{
		IsResourceRequest: true, Verb: w.Verb, Namespace: w.Namespace, Name: w.Name,
		APIGroup: w.Resource.Group, APIVersion: w.Resource.Version, Resource: w.Resource.Resource, Subresource: w.Subresource,
	}
	if !c.allows(ctx, info) { // fall back to the library's handler, which gives the proper error, or audits
		return nil, false, nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			c.server.config.Log.Error("A write panicked", "resource",
				w.Resource.Resource, "cause", cause, "stack", string(debug.Stack()))
			stored, taken, err = nil, true, apierrors.NewInternalError(fmt.Errorf("%v", cause))
		}
	}()
	ctx = request.WithRequestInfo(request.WithUser(request.WithNamespace(ctx, w.Namespace), c.user), info)
	write := &fastWrite{FastPath: c, fastRoute: route, TypedWrite: w}
	write.ctx = tracerecorder.WithManager(ctx, &write.manager)
	stored, err = write.run()
	if errors.Is(err, registry.ErrNoFastPath) {
		return nil, false, nil
	}
	return stored, true, err
}

func (c FastPath) allows(ctx context.Context, info *request.RequestInfo) bool {
	asked := &authorizer.AttributesRecord{
		User: c.user, Verb: info.Verb, ResourceRequest: true, Namespace: info.Namespace, Name: info.Name,
		APIGroup: info.APIGroup, APIVersion: info.APIVersion, Resource: info.Resource, Subresource: info.Subresource,
	}
	if info.Verb == "create" && info.Subresource == "" { // whose URL has no name
		asked.Name = ""
	}
	decision, _, _ := c.server.authorizer.Authorize(ctx, asked)
	return decision == authorizer.DecisionAllow && !c.server.config.Audit.records(asked)
}

type fastRouteKey struct {
	resource    schema.GroupVersionResource
	subresource string
}

// A fastRoute is a route that the fast path serves. It writes to storage or, for a Pod's binding, calls creater.
type fastRoute struct {
	storage    registry.FastPath
	creater    rest.NamedCreater
	kind       schema.GroupVersionKind
	namespaced bool
	tracker    func() (*fieldowners.Tracker, error) // made on first use
	types      admission.ObjectInterfaces
}

func (s *Server) setUpFastPath() error {
	s.fastRoutes = map[fastRouteKey]*fastRoute{}
	types := &admission.RuntimeObjectInterfaces{
		ObjectCreater: s.scheme, ObjectTyper: s.scheme, ObjectDefaulter: s.scheme,
		ObjectConvertor: s.scheme, EquivalentResourceMapper: s.equivalents,
	}
	add := func(key fastRouteKey, route *fastRoute) {
		served := s.routes[path.Join(key.resource.GroupVersion().String(), key.resource.Resource, key.subresource)]
		kinds, _, _ := s.scheme.ObjectKinds(served.New())
		if len(kinds) == 0 || kinds[0].GroupVersion() != key.resource.GroupVersion() { // another version of a stored kind
			return
		}
		tracked := fieldowners.Route{Kind: kinds[0], Subresource: key.subresource}
		if resetting, ok := served.(rest.ResetFieldsStrategy); ok {
			tracked.Ignored = resetting.GetResetFields()
		}
		route.kind, route.types, s.fastRoutes[key] = kinds[0], types, route
		route.tracker = sync.OnceValues(func() (*fieldowners.Tracker, error) {
			return fieldowners.NewTracker(s.scheme, s.models.ForTracking(), tracked)
		})
	}
	for _, g := range s.groups {
		for resource := range g.routes {
			for _, subresource := range []string{"", "status"} {
				if storage, ok := registry.FastPathFor(g.routes, resource, subresource); ok {
					add(fastRouteKey{g.version.WithResource(resource), subresource},
						&fastRoute{storage: storage, namespaced: g.routes[resource].(rest.Scoper).NamespaceScoped()})
				}
			}
		}
	}
	add(fastRouteKey{corev1.SchemeGroupVersion.WithResource("pods"), "binding"},
		&fastRoute{creater: s.routes["v1/pods/binding"].(rest.NamedCreater)})
	return nil
}
