package admission

import (
	"context"
	"slices"
	"sync"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/generic"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// mutatingAdmissionWebhook calls the mutating webhooks, one after the other.
func mutatingAdmissionWebhook(env *Env) plugin {
	hooks := &webhooks[*admissionregistrationv1.MutatingWebhookConfiguration]{env: env,
		newCaller: func() (*generic.Webhook, error) {
			library, err := mutating.NewMutatingWebhook(nil)
			if err != nil {
				return nil, err
			}
			return library.Webhook, nil
		}}
	return plugin{mutate: hooks.call}
}

// validatingAdmissionWebhook calls the validating webhooks, all at once.
func validatingAdmissionWebhook(env *Env) plugin {
	hooks := &webhooks[*admissionregistrationv1.ValidatingWebhookConfiguration]{env: env,
		newCaller: func() (*generic.Webhook, error) {
			library, err := validating.NewValidatingAdmissionWebhook(nil)
			if err != nil {
				return nil, err
			}
			return library.Webhook, nil
		}}
	return plugin{validate: hooks.call}
}

// A storedObject is a pointer into the store. Stored objects never change, so equal pointers mean equal contents.
type storedObject interface {
	comparable
	registry.Object
}

// webhooks keeps the library's plugin for the configurations of type T, and makes a new one when they have changed.
type webhooks[T storedObject] struct {
	env       *Env
	newCaller func() (*generic.Webhook, error)

	mu       sync.Mutex
	caller   *generic.Webhook
	madeFrom []T
}

func (w *webhooks[T]) call(ctx context.Context, r request) error {
	configurations := registry.List[T](w.env.Cache, "")
	if len(configurations) == 0 {
		return nil
	}
	caller, err := w.callerFor(configurations)
	if err != nil {
		return apierrors.NewInternalError(err)
	}
	return caller.Dispatch(ctx, r.Attributes, r.interfaces)
}

func (w *webhooks[T]) callerFor(configurations []T) (*generic.Webhook, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Equal(configurations, w.madeFrom) {
		return w.caller, nil
	}
	fixed := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, configuration := range configurations {
		if err := fixed.Add(configuration); err != nil {
			return nil, err
		}
	}
	quantitycel.Limit()
	caller, err := w.newCaller()
	if err != nil {
		return nil, err
	}
	caller.SetExternalKubeInformerFactory(webhookInformers{
		namespaces: storedNamespaces{store: w.env.Cache}, configurations: fixed,
	})
	caller.SetExternalKubeClientSet(w.env.Client)
	caller.SetUnconditionalAuthorizer(w.env.Authorizer)
	caller.SetAuthenticationInfoResolverWrapper(w.env.WebhookClients)
	caller.SetServiceResolver(w.env.Services)
	if err := caller.ValidateInitialization(); err != nil {
		return nil, err
	}
	w.caller, w.madeFrom = caller, configurations
	return caller, nil
}
