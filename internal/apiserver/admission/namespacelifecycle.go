package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var (
	namespacesResource = corev1.Resource("namespaces")
	immortalNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}
)

// namespaceLifecycle admits new objects only to a namespace that exists and is not being deleted.
func namespaceLifecycle(env *Env) plugin {
	return plugin{
		mutate: func(_ context.Context, r request) error {
			switch {
			case r.resource() == namespacesResource && r.GetOperation() == admission.Delete &&
				slices.Contains(immortalNamespaces, r.GetName()):
				return apierrors.NewForbidden(namespacesResource, r.GetName(), errors.New("this namespace may not be deleted"))
			case r.GetOperation() == admission.Create && needsNamespace(r):
				return checkNamespaceIsOpen(env.Cache, r.resource(), r.GetNamespace(), r.GetName())
			}
			return nil
		},
		// A create that was admitted just before its namespace was deleted could otherwise land after
		// the last sweep, and outlive it.
		permitCreate: func(resource schema.GroupResource, obj runtime.Object) error {
			meta := obj.(metav1.Object)
			if meta.GetNamespace() == "" {
				return nil
			}
			return checkNamespaceIsOpen(env.Cache, resource, meta.GetNamespace(), meta.GetName())
		},
	}
}

// needsNamespace leaves out access reviews, whose answer must not tell whether a namespace exists.
func needsNamespace(r request) bool {
	return r.GetNamespace() != "" && r.resource() != namespacesResource && r.resource().Group != authorizationv1.GroupName
}

func checkNamespaceIsOpen(cache registry.Cache, resource schema.GroupResource, namespace, name string) error {
	ns, found := registry.Get[*corev1.Namespace](cache, "", namespace)
	if !found {
		return apierrors.NewNotFound(namespacesResource, namespace)
	}
	if ns.DeletionTimestamp == nil {
		return nil
	}
	// Controllers know this refusal by its cause, and stop retrying.
	refusal := apierrors.NewForbidden(resource, name,
		fmt.Errorf("unable to create new content in namespace %s because it is being terminated", namespace))
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
		Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace",
		Message: "namespace " + namespace + " is being terminated",
	}}
	return refusal
}
