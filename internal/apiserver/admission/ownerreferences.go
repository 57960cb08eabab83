package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"
)

// ownerReferencesPermissionEnforcement keeps owner references from doing what their author may not:
// deleting the object, or holding up the deletion of its owner.
func ownerReferencesPermissionEnforcement(env *Env) plugin {
	return plugin{validate: func(ctx context.Context, r request) error {
		owners, before := ownersOf(r.GetObject()), ownersOf(r.GetOldObject())
		if r.GetObject() == nil || equality.Semantic.DeepEqual(owners, before) {
			return nil
		}
		resource := r.GetResource()
		if r.GetOperation() != admission.Create && !r.allowed(ctx, env, authorizer.AttributesRecord{
			Verb: "delete", APIGroup: resource.Group, APIVersion: resource.Version,
			Resource: resource.Resource, Namespace: r.GetNamespace(), Name: r.GetName(),
		}) {
			return r.forbid("cannot set an ownerRef on a resource you can't delete")
		}
		for _, owner := range owners {
			if blocks(owner) && !slices.ContainsFunc(before,
				func(o metav1.OwnerReference) bool { return o.UID == owner.UID && blocks(o) }) {
				if err := checkMayBlock(ctx, env, r, owner); err != nil {
					return err
				}
			}
		}
		return nil
	}}
}

func ownersOf(obj runtime.Object) []metav1.OwnerReference {
	if meta, ok := obj.(metav1.Object); ok {
		return meta.GetOwnerReferences()
	}
	return nil
}

func blocks(owner metav1.OwnerReference) bool { return ptr.Deref(owner.BlockOwnerDeletion, false) }

func checkMayBlock(ctx context.Context, env *Env, r request, owner metav1.OwnerReference) error {
	action := authorizer.AttributesRecord{
		Verb: "update", APIGroup: "*", APIVersion: "*", Resource: "*", Subresource: "finalizers",
	}
	if r.allowed(ctx, env, action) {
		return nil // whatever the owner's kind, served or not
	}
	resource, namespaced, err := discover(env, owner.APIVersion, owner.Kind)
	if err != nil {
		return r.forbid("cannot set blockOwnerDeletion: %w", err)
	}
	action.APIGroup, action.APIVersion, action.Resource, action.Name = resource.Group,
		resource.Version, resource.Resource, owner.Name
	if namespaced {
		action.Namespace = r.GetNamespace()
	}
	if !r.allowed(ctx, env, action) {
		return r.forbid("cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on")
	}
	return nil
}

// discover finds the resource that serves a kind now.
func discover(env *Env, apiVersion, kind string) (resource schema.GroupVersionResource, namespaced bool, err error) {
	version, err := schema.ParseGroupVersion(apiVersion)
	if err != nil {
		return resource, false, err
	}
	served, err := env.Client.Discovery().ServerResourcesForGroupVersion(apiVersion)
	if err != nil {
		return resource, false, fmt.Errorf("looking up the kind %s in %s: %w", kind, apiVersion, err)
	}
	for _, r := range served.APIResources {
		if r.Kind == kind && !strings.Contains(r.Name, "/") {
			return version.WithResource(r.Name), r.Namespaced, nil
		}
	}
	return resource, false, fmt.Errorf("%s has no kind %s", apiVersion, kind)
}
