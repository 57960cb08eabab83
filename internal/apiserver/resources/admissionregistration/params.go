package admissionregistration

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// guardParamKind requires that a policy's author may read all objects of its parameters' kind,
// because a policy can copy them into its messages.
func guardParamKind[P registry.Object](
	kindOf func(P) *admissionregistrationv1.ParamKind,
) func(*registry.Storage[P]) registry.Routes {
	return func(s *registry.Storage[P]) registry.Routes {
		s.ValidateRequests(func(ctx context.Context, policy, old P) field.ErrorList {
			params := kindOf(policy)
			if params == nil || isSet(old) && ptr.Equal(params, kindOf(old)) {
				return nil
			}
			return requireReader(ctx, s.Env, field.NewPath("spec", "paramKind"), params, wildcard, wildcard)
		})
		return nil
	}
}

// guardParamRef requires that a binding's author may read the parameters that it names.
func guardParamRef[B, P registry.Object](
	bindingOf func(B) binding, kindOf func(P) *admissionregistrationv1.ParamKind,
) func(*registry.Storage[B]) registry.Routes {
	return func(s *registry.Storage[B]) registry.Routes {
		s.ValidateRequests(func(ctx context.Context, obj, old B) field.ErrorList {
			b := bindingOf(obj)
			if b.ParamRef == nil ||
				isSet(old) && b.PolicyName == bindingOf(old).PolicyName &&
					equality.Semantic.DeepEqual(b.ParamRef, bindingOf(old).ParamRef) {
				return nil
			}
			var params *admissionregistrationv1.ParamKind
			if policy, found := registry.Get[P](s.Env.Cache, "", b.PolicyName); found {
				params = kindOf(policy)
			}
			return requireReader(ctx, s.Env, field.NewPath("spec", "paramRef"), params, b.ParamRef.Namespace, b.ParamRef.Name)
		})
		return nil
	}
}

func isSet[T registry.Object](obj T) bool { return !reflect.ValueOf(obj).IsNil() }

// requireReader asks whether the requester may get the parameters. What is not known yet about their
// kind could turn out to be anything, so it takes a right to everything.
func requireReader(
	ctx context.Context, env *registry.Env, at *field.Path, params *admissionregistrationv1.ParamKind, namespace, name string,
) field.ErrorList {
	user, known := request.UserFrom(ctx)
	if !known {
		return field.ErrorList{field.Forbidden(at, "cannot identify the user to authorize reading the parameters")}
	}
	get := authorizer.AttributesRecord{
		User: user, Verb: "get", ResourceRequest: true,
		APIGroup: wildcard, APIVersion: wildcard, Resource: wildcard, Namespace: namespace, Name: name,
	}
	allowed := func() bool {
		decision, _, _ := env.Authorizer.Authorize(ctx, get) // an error comes with a decision
		return decision == authorizer.DecisionAllow
	}
	if allowed() {
		return nil
	}
	if params != nil {
		kind := schema.FromAPIVersionAndKind(params.APIVersion, params.Kind)
		get.APIGroup, get.APIVersion, get.Resource = kind.Group, kind.Version, resourceOf(env, kind)
		if allowed() {
			return nil
		}
	}
	return field.ErrorList{field.Forbidden(at,
		fmt.Sprintf(`user %q must have "get" permission on the parameters (resource %q in API group %q)`,
			user.GetName(), get.Resource, get.APIGroup))}
}

// resourceOf returns the wildcard for a kind that is not served.
func resourceOf(env *registry.Env, kind schema.GroupVersionKind) string {
	served, err := env.Client.Discovery().ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return wildcard
	}
	for _, resource := range served.APIResources {
		if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
			return resource.Name
		}
	}
	return wildcard
}
