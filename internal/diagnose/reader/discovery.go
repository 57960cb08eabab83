package reader

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/setpoint/setpoint/control"
)

// Served is the result of discovery, with each resource in its preferred version.
type Served struct {
	Lists []*metav1.APIResourceList
	// Failed has the error of each group version that does not answer.
	Failed map[schema.GroupVersion]error
}

// Discover lists the resources that the cluster serves. Groups that do not answer are put in Failed, and are not an
// error.
func (c *Client) Discover(ctx context.Context) (Served, error) {
	lists, err := c.discovery.ServerPreferredResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if partial {
		err = nil
	}
	return Served{lists, failed}, err
}

// All yields the resources, those of the server's preferred groups first.
func (s Served) All(yield func(control.Resource, metav1.APIResource) bool) {
	for _, list := range s.Lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if err == nil && !yield(control.Resource{
				GroupVersionResource: version.WithResource(r.Name),
				Kind:                 r.Kind,
				Namespaced:           r.Namespaced,
			}, r) {
				return
			}
		}
	}
}

// Kind finds the resource that an owner reference or a scale target names.
func (s Served) Kind(apiVersion, kind string) (_ control.Resource, found bool) {
	wanted := schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind()
	for resource := range s.All {
		if resource.GroupVersionKind().GroupKind() == wanted {
			return resource, true
		}
	}
	return control.Resource{}, false
}

// Resource finds a resource by any name that kubectl accepts, such as "deploy" or "deployments.v1.apps".
func (s Served) Resource(spelled string) (control.Resource, error) {
	name, qualifier, _ := strings.Cut(strings.ToLower(spelled), ".")
	for resource, r := range s.All {
		known := name == r.Name || name == strings.ToLower(r.Kind) || name != "" && name == r.SingularName ||
			slices.Contains(r.ShortNames, name)
		if known && slices.Contains([]string{"", resource.Group, resource.Version + "." + resource.Group}, qualifier) {
			return resource, nil
		}
	}
	return control.Resource{}, fmt.Errorf("the cluster serves no kind named %q", spelled)
}

// Resolve parses NAMESPACE/KIND/NAME, or KIND/NAME for an object in the given namespace.
func (s Served) Resolve(spelled, namespace string) (control.Ref, error) {
	parts := strings.Split(spelled, "/")
	if slices.Contains(parts, "") || len(parts) < 2 || len(parts) > 3 {
		return control.Ref{}, fmt.Errorf("%q names no object: write KIND/NAME, as in deployment/web", spelled)
	}
	if len(parts) == 3 {
		namespace, parts = parts[0], parts[1:]
	}
	resource, err := s.Resource(parts[0])
	if !resource.Namespaced {
		namespace = ""
	}
	return control.Ref{Resource: resource, Namespace: namespace, Name: parts[1]}, err
}

// Spell formats an object's name as Resolve parses it. It leaves out the namespace if that equals from.
func Spell(kind, namespace, name, from string) string {
	if namespace == from {
		namespace = ""
	}
	return path.Join(namespace, strings.ToLower(kind)) + "/" + name
}

// IsSetpoint reports whether the API server says that it is Setpoint's.
func (c *Client) IsSetpoint(ctx context.Context) bool {
	info, err := c.discovery.ServerVersionWithContext(ctx)
	return err == nil && strings.HasSuffix(info.GitVersion, "+setpoint")
}
