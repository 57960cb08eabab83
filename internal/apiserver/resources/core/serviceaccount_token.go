package core

import (
	"cmp"
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// The lifetimes of tokens, in seconds.
const (
	defaultTokenLifetime int64 = 3600
	minTokenLifetime     int64 = 600
	maxTokenLifetime     int64 = 1 << 32
)

var tokenRequestKind = authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")

// A tokenRoute issues a service account's tokens. It stores nothing.
type tokenRoute struct{ env *registry.Env }

func (tokenRoute) New() runtime.Object { return &authenticationv1.TokenRequest{} }

func (tokenRoute) Destroy() {}

func (tokenRoute) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return tokenRequestKind
}

// PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate keeps the UID, which is a precondition here.
func (tokenRoute) PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate() bool { return true }

func (r tokenRoute) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, _ *metav1.CreateOptions,
) (runtime.Object, error) {
	req := obj.(*authenticationv1.TokenRequest)
	if req.Name != "" && req.Name != name {
		return nil, apierrors.NewBadRequest("the name in the URL is not the TokenRequest's")
	}
	account, found := registry.Get[*corev1.ServiceAccount](r.env.Cache, request.NamespaceValue(ctx), name)
	if !found {
		return nil, apierrors.NewNotFound(corev1.Resource("serviceaccounts"), name)
	}
	if r.env.Features.Enabled(features.TokenRequestServiceAccountUIDValidation) {
		req.UID = cmp.Or(req.UID, account.UID)
		if req.UID != account.UID {
			return nil, apierrors.NewConflict(authenticationv1.Resource(tokenRequestKind.Kind), name,
				fmt.Errorf("the service account has the UID %s, not %s", account.UID, req.UID))
		}
	}
	req.Name, req.Namespace, req.CreationTimestamp = account.Name, account.Namespace, metav1.Now()
	req.Status = authenticationv1.TokenRequestStatus{}
	if ref := req.Spec.BoundObjectRef; ref != nil && ref.Name == "" {
		return nil, apierrors.NewBadRequest("spec.boundObjectRef needs a name")
	}
	if len(req.Spec.Attestations) > 0 {
		req.Spec.Attestations = nil
		warning.AddWarning(ctx, "", "spec.attestations: not supported by this server, and dropped")
	}
	if errs := check.Rules(validateTokenRequest)(req, features.From(ctx)); len(errs) > 0 {
		return nil, apierrors.NewInvalid(tokenRequestKind.GroupKind(), "", errs)
	}
	if err := admit(ctx, req.DeepCopy()); err != nil {
		return nil, err
	}
	if err := r.env.Tokens.Issue(account, req); err != nil {
		return nil, err
	}
	return req, nil
}

func registerTokenDefaults(scheme *runtime.Scheme) error {
	scheme.AddTypeDefaultingFunc(&authenticationv1.TokenRequest{}, func(obj any) {
		spec := &obj.(*authenticationv1.TokenRequest).Spec
		spec.ExpirationSeconds = cmp.Or(spec.ExpirationSeconds, new(defaultTokenLifetime))
	})
	return nil
}

func validateTokenRequest(at check.Field, req *authenticationv1.TokenRequest) {
	at, seconds := at.Child("spec", "expirationSeconds"), *req.Spec.ExpirationSeconds
	at.Must(seconds >= minTokenLifetime, seconds, "may not specify a duration less than 10 minutes")
	at.Must(seconds <= maxTokenLifetime, seconds, "may not specify a duration larger than 2^32 seconds")
}
