package admission

import (
	"context"
	"crypto/x509"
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
		},
		clients: func(c *admissionregistrationv1.MutatingWebhookConfiguration) (clients []*clientConfig) {
			for i := range c.Webhooks {
				clients = append(clients, &c.Webhooks[i].ClientConfig)
			}
			return clients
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
		},
		clients: func(c *admissionregistrationv1.ValidatingWebhookConfiguration) (clients []*clientConfig) {
			for i := range c.Webhooks {
				clients = append(clients, &c.Webhooks[i].ClientConfig)
			}
			return clients
		}}
	return plugin{validate: hooks.call}
}

type clientConfig = admissionregistrationv1.WebhookClientConfig

// A storedObject is a pointer into the store. Stored objects never change, so equal pointers mean equal contents.
type storedObject interface {
	comparable
	registry.Object
}

// webhooks keeps the library's plugin for the configurations of type T, and makes a new one when they have changed.
type webhooks[T storedObject] struct {
	env       *Env
	newCaller func() (*generic.Webhook, error)
	clients   func(T) []*clientConfig

	mu       sync.Mutex
	caller   *generic.Webhook
	madeFrom []T
	// hasPlaceholders is true if some caBundle among them is a placeholder, and skipsThem if the caller ignores those.
	hasPlaceholders, skipsThem bool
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
	if slices.Equal(configurations, w.madeFrom) && (!w.hasPlaceholders || w.skipsThem == w.env.StandIn()) {
		return w.caller, nil
	}
	hasPlaceholders := slices.ContainsFunc(configurations, func(c T) bool { return slices.ContainsFunc(w.clients(c), hasPlaceholder) })
	skipsThem := hasPlaceholders && w.env.StandIn()
	fixed := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	for _, configuration := range configurations {
		if skipsThem {
			configuration = w.withoutPlaceholders(configuration)
		}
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
	w.caller, w.madeFrom, w.hasPlaceholders, w.skipsThem = caller, configurations, hasPlaceholders, skipsThem
	return caller, nil
}

// hasPlaceholder reports whether a chart has left a caBundle that is no certificate, for its program to replace. The
// library fails such a call before it looks for the Service, and so before a simulated Pod can stand in.
func hasPlaceholder(client *clientConfig) bool {
	return client.Service != nil && len(client.CABundle) > 0 && !x509.NewCertPool().AppendCertsFromPEM(client.CABundle)
}

func (w *webhooks[T]) withoutPlaceholders(configuration T) T {
	configuration = configuration.DeepCopyObject().(T)
	for _, client := range w.clients(configuration) {
		if hasPlaceholder(client) {
			client.CABundle = nil
		}
	}
	return configuration
}
