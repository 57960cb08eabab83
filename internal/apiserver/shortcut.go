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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/ownership"
	"github.com/setpoint/setpoint/internal/registry"
	"github.com/setpoint/setpoint/internal/trace"
)

// A TypedWrite is a request that has not been encoded.
type TypedWrite struct {
	Verb                         string
	Resource                     schema.GroupVersionResource
	Subresource, Namespace, Name string
	// Body is that of a create or an update. It is only lent.
	Body runtime.Object
	// Edit does what a patch would, to a copy of the stored object.
	Edit     func(runtime.Object)
	Deletion metav1.DeleteOptions
}

// A ShortCut makes one user's writes without a request. They pass the same authorization, defaults, field
// management, admission and validation, and have the handler's results.
type ShortCut struct {
	server  *Server
	user    user.Info
	manager string
}

// ShortCut returns the one for a user and a field manager.
func (s *Server) ShortCut(as user.Info, manager string) ShortCut {
	groups := append(slices.Clip(as.GetGroups()), user.AllAuthenticated)
	return ShortCut{s, &user.DefaultInfo{Name: as.GetName(), UID: as.GetUID(), Groups: groups, Extra: as.GetExtra()}, manager}
}

// Write returns the store's own object, or nil where the handler answers with a Status. It takes only the
// plain writes of the kinds that are registry.Direct. If it has not taken one, nothing has been stored.
func (c ShortCut) Write(ctx context.Context, w TypedWrite) (stored runtime.Object, taken bool, err error) {
	route := c.server.shortRoutes[shortRouteKey{w.Resource, w.Subresource}]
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
	if !c.allows(ctx, info) { // the handler has the words for it
		return nil, false, nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			c.server.config.Log.Error("A write panicked", "resource", w.Resource.Resource, "cause", cause, "stack", string(debug.Stack()))
			stored, taken, err = nil, true, apierrors.NewInternalError(fmt.Errorf("%v", cause))
		}
	}()
	ctx = request.WithRequestInfo(request.WithUser(request.WithNamespace(ctx, w.Namespace), c.user), info)
	write := &shortWrite{ShortCut: c, shortRoute: route, TypedWrite: w}
	write.ctx = trace.WithManager(ctx, &write.manager)
	stored, err = write.make()
	if errors.Is(err, registry.ErrNotDirect) {
		return nil, false, nil
	}
	return stored, true, err
}

func (c ShortCut) allows(ctx context.Context, info *request.RequestInfo) bool {
	asked := &authorizer.AttributesRecord{
		User: c.user, Verb: info.Verb, ResourceRequest: true, Namespace: info.Namespace, Name: info.Name,
		APIGroup: info.APIGroup, APIVersion: info.APIVersion, Resource: info.Resource, Subresource: info.Subresource,
	}
	if info.Verb == "create" && info.Subresource == "" { // whose URL has no name
		asked.Name = ""
	}
	decision, _, _ := c.server.authorizer.Authorize(ctx, asked)
	return decision == authorizer.DecisionAllow
}

type shortRouteKey struct {
	resource    schema.GroupVersionResource
	subresource string
}

// A shortRoute is a route that the short cut serves: directly, or else by its creater.
type shortRoute struct {
	direct     registry.Direct
	creater    rest.NamedCreater
	kind       schema.GroupVersionKind
	namespaced bool
	tracker    func() (*ownership.Tracker, error) // made on first use
	types      admission.ObjectInterfaces
}

func (s *Server) setUpShortCut() error {
	s.shortRoutes = map[shortRouteKey]*shortRoute{}
	types := &admission.RuntimeObjectInterfaces{
		ObjectCreater: s.scheme, ObjectTyper: s.scheme, ObjectDefaulter: s.scheme, ObjectConvertor: s.scheme, EquivalentResourceMapper: s.equivalents,
	}
	add := func(key shortRouteKey, route *shortRoute) {
		served := s.routes[path.Join(key.resource.GroupVersion().String(), key.resource.Resource, key.subresource)]
		kinds, _, _ := s.scheme.ObjectKinds(served.New())
		if len(kinds) == 0 || kinds[0].GroupVersion() != key.resource.GroupVersion() { // another version of a stored kind
			return
		}
		tracked := ownership.Route{Kind: kinds[0], Subresource: key.subresource}
		if resetting, ok := served.(rest.ResetFieldsStrategy); ok {
			tracked.Ignored = resetting.GetResetFields()
		}
		route.kind, route.types, s.shortRoutes[key] = kinds[0], types, route
		route.tracker = sync.OnceValues(func() (*ownership.Tracker, error) {
			return ownership.NewTracker(s.scheme, s.models.ForTracking(), tracked)
		})
	}
	for _, g := range s.groups {
		for resource := range g.routes {
			for _, subresource := range []string{"", "status"} {
				if direct, ok := registry.DirectTo(g.routes, resource, subresource); ok {
					add(shortRouteKey{g.version.WithResource(resource), subresource}, &shortRoute{direct: direct, namespaced: g.routes[resource].(rest.Scoper).NamespaceScoped()})
				}
			}
		}
	}
	add(shortRouteKey{corev1.SchemeGroupVersion.WithResource("pods"), "binding"}, &shortRoute{creater: s.routes["v1/pods/binding"].(rest.NamedCreater)})
	return nil
}
