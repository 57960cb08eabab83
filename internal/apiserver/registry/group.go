package registry

import (
	"fmt"
	"reflect"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Group is the kinds of one version of an API group.
type Group struct {
	Version schema.GroupVersion
	// AddToScheme registers the Go types.
	AddToScheme func(*runtime.Scheme) error
	Kinds       []Declaration
}

// A Declaration is a Kind or a Version of any type.
type Declaration interface {
	register(scheme *runtime.Scheme, version schema.GroupVersion, set features.Set) error
	open(env *Env, version schema.GroupVersion) (Routes, error)
}

// Open connects the group's kinds to storage and returns their handlers by path, as in "pods/status".
func (g Group) Open(env *Env) (Routes, error) {
	all := Routes{}
	for _, kind := range g.Kinds {
		routes, err := kind.open(env, g.Version)
		if err != nil {
			return nil, err
		}
		for path, route := range routes {
			all[path] = route
		}
	}
	return all, nil
}

// NewScheme registers the groups' types, defaults and field selectors.
func NewScheme(groups []Group, set features.Set) (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	unversioned := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, unversioned)
	scheme.AddUnversionedTypes(unversioned,
		&metav1.Status{}, &metav1.APIVersions{}, &metav1.APIGroupList{}, &metav1.APIGroup{}, &metav1.APIResourceList{})
	scheme.AddKnownTypes(autoscalingv1.SchemeGroupVersion, &autoscalingv1.Scale{})
	if err := registerHub(scheme, autoscalingv1.GroupName, &autoscalingv1.Scale{}); err != nil {
		return nil, err
	}
	for _, group := range groups {
		if err := group.register(scheme, set); err != nil {
			return nil, fmt.Errorf("registering %s: %w", group.Version, err)
		}
	}
	return scheme, nil
}

func (g Group) register(scheme *runtime.Scheme, set features.Set) error {
	if err := g.AddToScheme(scheme); err != nil {
		return err
	}
	for _, kind := range g.Kinds {
		if err := kind.register(scheme, g.Version, set); err != nil {
			return err
		}
	}
	for name, goType := range scheme.KnownTypes(g.Version) {
		hasHub := scheme.Recognizes(hubVersion(g.Version.Group).WithKind(name))
		if hasHub || !strings.HasPrefix(goType.PkgPath(), "k8s.io/api/") {
			continue
		}
		if err := registerHub(scheme, g.Version.Group, reflect.New(goType).Interface().(runtime.Object)); err != nil {
			return err
		}
	}
	return nil
}

func hubVersion(group string) schema.GroupVersion {
	return schema.GroupVersion{Group: group, Version: runtime.APIVersionInternal}
}

// registerHub makes a type its own hub version, which the library's handlers convert every request to.
func registerHub(scheme *runtime.Scheme, group string, obj runtime.Object) error {
	scheme.AddKnownTypes(hubVersion(group), obj)
	return scheme.AddConversionFunc(obj, obj, func(in, out any, _ conversion.Scope) error {
		reflect.ValueOf(out).Elem().Set(reflect.ValueOf(in.(runtime.Object).DeepCopyObject()).Elem())
		return nil
	})
}

func (k *Kind[T]) register(scheme *runtime.Scheme, version schema.GroupVersion, set features.Set) error {
	if k.Default != nil || k.DefaultGated != nil {
		scheme.AddTypeDefaultingFunc(newObject[T](), func(obj any) { k.setDefaults(obj.(T), set) })
	}
	return scheme.AddFieldLabelConversionFunc(version.WithKind(kindName[T]()), func(label, value string) (string, string, error) {
		// Upstream's cluster-scoped kinds take a namespace, and find nothing in it, unless they have fields of their own.
		takesNamespace := !k.ClusterScoped || len(k.Fields) == 0
		needed, gated := k.FieldsNeed[label]
		if gated && !set.Enabled(needed) || k.Fields[label] == nil && label != nameField && (label != namespaceField || !takesNamespace) {
			return "", "", fmt.Errorf("field label not supported: %s", label)
		}
		return label, value, nil
	})
}

func (k *Kind[T]) setDefaults(obj T, set features.Set) {
	if k.Default != nil {
		k.Default(obj)
	}
	if k.DefaultGated != nil {
		k.DefaultGated(obj, set)
	}
}
