package rbac

import (
	"context"
	"errors"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A writer is somebody who is about to store a role or a binding, and must not gain rights by that.
type writer struct {
	ctx       context.Context
	env       *registry.Env
	user      user.Info
	resource  schema.GroupResource
	namespace string
	name      string
}

// guarded has every create and update confirmed first. In a create, old is nil.
func guarded[T registry.Object](confirm func(w writer, obj, old T) error) func(*registry.Storage[T]) registry.Routes {
	return func(s *registry.Storage[T]) registry.Routes {
		done := func(context.Context, bool) {}
		begin := func(ctx context.Context, obj, old T) (genericregistry.FinishFunc, error) {
			who, known := request.UserFrom(ctx)
			if !known {
				return nil, apierrors.NewUnauthorized("")
			}
			return done, confirm(writer{
				ctx, s.Env, who, s.DefaultQualifiedResource, request.NamespaceValue(ctx), obj.GetName(),
			}, obj, old)
		}
		s.BeginCreate = func(ctx context.Context, obj runtime.Object,
			_ *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
			var none T
			return begin(ctx, obj.(T), none)
		}
		s.BeginUpdate = func(ctx context.Context, obj, old runtime.Object,
			_ *metav1.UpdateOptions) (genericregistry.FinishFunc, error) {
			if equality.Semantic.DeepEqual(withoutOwnership(obj), withoutOwnership(old)) {
				return done, nil
			}
			return begin(ctx, obj.(T), old.(T))
		}
		return nil
	}
}

// withoutOwnership leaves out what the garbage collector edits, which holds none of the rights in question.
func withoutOwnership(obj runtime.Object) runtime.Object {
	rest := obj.DeepCopyObject().(registry.Object)
	rest.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	rest.SetOwnerReferences(nil)
	rest.SetFinalizers(nil)
	rest.SetManagedFields(nil)
	return rest
}

// mayDefine lets a role have only rules that its writer holds. One that aggregates could collect any.
func (w writer) mayDefine(rules []rbacv1.PolicyRule, aggregates bool) error {
	var name string // as in the URL: a right that is limited to some names does not cover a POST
	if info, ok := request.RequestInfoFrom(w.ctx); ok {
		name = info.Name
	}
	if w.may("escalate", w.resource.Resource, name) {
		return nil
	}
	if err := w.holds(rules); err != nil || !aggregates {
		return err
	}
	if w.holds(defaultroles.Everything()) != nil {
		return apierrors.NewForbidden(w.resource, w.name,
			errors.New("must have cluster-admin privileges to use the aggregationRule"))
	}
	return nil
}

// mayBind lets a binding grant only rules that its writer holds.
func (w writer) mayBind(role rbacv1.RoleRef) error {
	if w.may("bind", strings.ToLower(role.Kind)+"s", role.Name) {
		return nil
	}
	rules, err := w.env.Policy.Referenced(role, w.namespace)
	if err != nil {
		return err
	}
	return w.holds(rules)
}

func (w writer) may(verb, resource, name string) bool {
	decision, _, _ := w.env.Authorizer.Authorize(w.ctx, authorizer.AttributesRecord{
		User: w.user, Verb: verb, ResourceRequest: true,
		APIGroup: rbacv1.GroupName, APIVersion: "*", Resource: resource, Namespace: w.namespace, Name: name,
	})
	return decision == authorizer.DecisionAllow
}

func (w writer) holds(rules []rbacv1.PolicyRule) error {
	if err := w.env.Policy.ConfirmHeld(w.user, w.namespace, rules); err != nil {
		return apierrors.NewForbidden(w.resource, w.name, err)
	}
	return nil
}
