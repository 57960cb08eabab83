package apiserver

import (
	"context"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"
	servicev1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources"
	"github.com/setpoint/setpoint/internal/apiserver/resources/storagemigration"
)

// Every stable kind is opened in every version, so what is stored stays whole. One that the version or
// --runtime-config does not serve is hidden: it is in no discovery, and only the server and the controllers in its
// process reach it. These therefore use one version of each kind, whichever the clients see.

func (s *Server) openKinds() error {
	s.routes = registry.Routes{}
	for _, group := range resources.GroupsFor(s.config.Features) {
		routes, err := group.Open(s.env)
		if err != nil {
			return err
		}
		served := maps.Clone(routes)
		for name, route := range routes {
			s.routes[path.Join(group.Version.String(), name)] = route
			if !s.config.Features.Serves(group.Version, name) {
				delete(served, name)
			}
		}
		if len(served) > 0 {
			s.groups = append(s.groups, s.serveGroup(group.Version, served))
		}
		if len(served) < len(routes) && !features.IsPrerelease(group.Version) {
			s.hidden = append(s.hidden, s.serveGroup(group.Version, routes))
		}
	}
	if s.config.Features.Enabled(features.StorageVersionMigrator) {
		s.env.OnStart(s.startMigrator)
	}
	return s.checkServed()
}

func (s *Server) startMigrator(context.Context) error {
	objects, err := dynamic.NewForConfig(s.loopback)
	if err == nil {
		s.background.Go(func() { storagemigration.Migrate(s.running, s.env, objects) })
	}
	return err
}

// alwaysServed are what the server cannot hide.
var alwaysServed = []schema.GroupVersionResource{
	corev1.SchemeGroupVersion.WithResource("namespaces"),
	crdv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
	servicev1.SchemeGroupVersion.WithResource("apiservices"),
}

// checkServed refuses to start with other resources than Kubernetes would serve.
func (s *Server) checkServed() error {
	var faults, names []string
	refuse := func(verb string, resource schema.GroupVersionResource) {
		version := resource.GroupVersion().String()
		if !s.config.Ignored.Has(version, version+"/"+resource.Resource, "runtime-config") {
			faults, names = append(faults, verb+" "+version+"/"+resource.Resource), append(names, version)
		}
	}
	for _, resource := range s.config.Features.AddedResources() {
		if s.routes[path.Join(resource.GroupVersion().String(), resource.Resource)] == nil {
			refuse("serve", resource)
		}
	}
	for _, resource := range alwaysServed {
		if !s.config.Features.Serves(resource.GroupVersion(), resource.Resource) {
			refuse("switch off", resource)
		}
	}
	if len(faults) == 0 {
		return nil
	}
	return features.Refusal("this server cannot "+strings.Join(faults, ", or "), slices.Compact(names))
}

// withHidden sends the control plane's own requests for hidden resources to them.
func (s *Server) withHidden(next http.Handler) http.Handler {
	if len(s.hidden) == 0 {
		return next
	}
	handlers := map[schema.GroupVersion]http.Handler{}
	for _, g := range s.hidden {
		handlers[g.version] = s.handlerOf(g)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := request.RequestInfoFrom(req.Context())
		version := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
		route := path.Join(info.Resource, info.Subresource)
		if hidden := handlers[version]; hidden != nil && isControlPlane(req) && !s.config.Features.Serves(version, route) {
			hidden.ServeHTTP(w, req)
			return
		}
		next.ServeHTTP(w, req)
	})
}

// isControlPlane reports whether a request is from the server itself or from a built-in controller in its process.
func isControlPlane(req *http.Request) bool {
	caller, inProcess := req.Context().Value(inProcessUser{}).(user.Info)
	return inProcess && (caller.GetName() == user.APIServerUser ||
		strings.HasPrefix(caller.GetName(), serviceaccount.MakeUsername(metav1.NamespaceSystem, "")))
}
