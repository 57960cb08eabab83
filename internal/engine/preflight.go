package engine

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/base/version"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// Validate refuses declarations that would otherwise end in a panic, far from its cause.
func Validate(controllers ...Controller) error {
	goTypes := map[schema.GroupResource]reflect.Type{}
	for _, c := range controllers {
		if c.Name == "" {
			return errors.New("a controller has no Name")
		}
		for _, access := range c.Uses {
			goType, resource := object.GoType(access), access.Resource.GroupResource()
			if goType == nil {
				continue
			}
			if other := goTypes[resource]; other != nil && other != goType {
				return fmt.Errorf("%s is declared both as *%v and as *%v, and the cache can hold only one", resource,
					other, goType)
			}
			goTypes[resource] = goType
		}
	}
	return nil
}

// checkServer compares the declarations with the server, and reports whether that is newer than the built-in types.
func checkServer(ctx context.Context, config *rest.Config, controllers []Controller) (newer bool, err error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return false, err
	}
	if err := checkServed(ctx, client, controllers); err != nil {
		return false, err
	}
	server, err := client.ServerVersionWithContext(ctx)
	if err != nil {
		return false, fmt.Errorf("cannot ask the cluster for its version: %w", err)
	}
	return version.IsNewer(server), nil
}

// checkServed compares the declared kinds with discovery. A mismatch would show only as a 404, which
// looks just like an object that is gone.
func checkServed(ctx context.Context, client *discovery.DiscoveryClient, controllers []Controller) error {
	served := map[schema.GroupVersion][]metav1.APIResource{}
	for _, c := range controllers {
		for _, access := range c.Uses {
			if object.GoType(access) == nil && access.Subresource != "status" {
				continue
			}
			version := access.Resource.GroupVersion()
			if served[version] == nil {
				list, err := client.ServerResourcesForGroupVersionWithContext(ctx, version.String())
				if err != nil && !apierrors.IsNotFound(err) {
					return fmt.Errorf("cannot ask the cluster what it serves in %s: %w", version, err)
				} else if err == nil {
					served[version] = list.APIResources
				}
			}
			if err := checkAmong(access, served[version]); err != nil {
				return fmt.Errorf("the controller %s: %w", c.Name, err)
			}
		}
	}
	return nil
}

func checkAmong(a object.Access, served []metav1.APIResource) error {
	declared := a.Resource
	name := path.Join(declared.Resource, a.Subresource)
	i := slices.IndexFunc(served, func(r metav1.APIResource) bool { return r.Name == name })
	switch {
	case i < 0 && a.Subresource != "":
		return fmt.Errorf("%s has no %s subresource: switch it on in the CustomResourceDefinition", declared, a.Subresource)
	case i < 0:
		return fmt.Errorf("the cluster does not serve %s in version %s: is its CustomResourceDefinition installed?",
			declared, declared.Version)
	case served[i].Kind != declared.Kind:
		return fmt.Errorf("%s has the kind %s, and is declared as %s", declared, served[i].Kind, declared.Kind)
	case served[i].Namespaced && !declared.Namespaced:
		return fmt.Errorf("%s lives in namespaces: declare it with Namespaced", declared)
	case !served[i].Namespaced && declared.Namespaced:
		return fmt.Errorf("%s has no namespaces: declare it with ClusterScoped", declared)
	}
	return nil
}
