// Package admission has the admission plugins, which change or refuse a write after it has been authorized.
//
// Plugins read the store when a request comes, and keep no copy that could lag. So whatever configures them is in
// force from the moment that its own write is acknowledged, and they run no goroutine or timer.
//
// To add a plugin:
//
//   - In a file named after it, write a func(*Env) plugin that sets mutate, validate or both. taintnodesbycondition.go
//     is a short example. The helpers created, updated and written pick out the requests for a type.
//   - List it in catalog, in catalog.go, under upstream's name and at upstream's position, and remove the name from
//     missing.
//   - Test it against a cluster with the helpers of harness_test.go, and describe it in docs/admission.md.
package admission

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	podsecurityconfig "k8s.io/pod-security-admission/admission/api"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// An Env is what the API server provides to the plugins.
type Env struct {
	Features   features.Set
	Cache      registry.Cache
	Authorizer authorizer.UnconditionalAuthorizer
	// Client and Dynamic make requests as the server itself.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
	// Models knows the structure of the built-in kinds.
	Models managedfields.TypeConverter
	// WebhookClients and Services say how to reach a webhook.
	WebhookClients webhook.AuthenticationInfoResolverWrapper
	Services       webhook.ServiceResolver
	// StandIn reports whether simulated Pods may stand in for webhooks just now.
	StandIn func() bool

	podSecurity *podsecurityconfig.PodSecurityConfiguration // nil for the defaults
}

// A plugin has a step in either or both phases of admission. Validation of the object comes between them.
type plugin struct {
	mutate, validate step
	// permitCreate runs inside the store's commit, so what it reads still holds when the object appears. It must be
	// quick, and must not write.
	permitCreate func(schema.GroupResource, runtime.Object) error
}

type step func(ctx context.Context, r request) error

// A Chain runs the enabled plugins in order.
type Chain struct{ plugins []plugin }

// New builds the chain of the plugins that config leaves on.
func New(config Config, env *Env) (*Chain, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	if err := config.checkVersion(env.Features); err != nil {
		return nil, err
	}
	chain := &Chain{}
	for _, p := range catalog {
		if config.enables(p) {
			chain.plugins = append(chain.plugins, config.Settings.build(p, env))
		}
	}
	return chain, nil
}

// Handles implements admission.Interface.
func (*Chain) Handles(admission.Operation) bool { return true }

// Admit runs the mutating phase. It runs it once more if a webhook or policy changed the object, so
// that a container which one of them adds gets its token and its limits too.
func (c *Chain) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	r, again := request{a, o}, a.GetReinvocationContext()
	if err := c.mutate(ctx, r); err != nil || !again.ShouldReinvoke() {
		return err
	}
	again.SetIsReinvoke()
	return c.mutate(ctx, r)
}

func (c *Chain) mutate(ctx context.Context, r request) error {
	for _, p := range c.plugins {
		if p.mutate == nil {
			continue
		}
		if err := p.mutate(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// Validate runs the validating phase.
func (c *Chain) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	for _, p := range c.plugins {
		if p.validate == nil {
			continue
		}
		if err := p.validate(ctx, request{a, o}); err != nil {
			return err
		}
	}
	return nil
}

// PermitCreate is the last check of a new object, inside the commit that would store it.
func (c *Chain) PermitCreate(resource schema.GroupResource, obj runtime.Object) error {
	for _, p := range c.plugins {
		if p.permitCreate == nil {
			continue
		}
		if err := p.permitCreate(resource, obj); err != nil {
			return err
		}
	}
	return nil
}

// A request is a write that asks to be admitted.
type request struct {
	admission.Attributes
	interfaces admission.ObjectInterfaces
}

func (r request) resource() schema.GroupResource { return r.GetResource().GroupResource() }

// forbid refuses the request with status 403.
func (r request) forbid(format string, args ...any) error {
	return admission.NewForbidden(r, fmt.Errorf(format, args...))
}

// allowed reports whether the sender of the request may also do something else.
func (r request) allowed(ctx context.Context, env *Env, action authorizer.AttributesRecord) bool {
	action.User, action.ResourceRequest = r.GetUserInfo(), true
	decision, _, _ := env.Authorizer.Authorize(ctx, action) // an error comes with a decision, which stands
	return decision == authorizer.DecisionAllow
}

// created returns the object if the request creates a T.
func created[T registry.Object](r request) (obj T, ok bool) {
	obj, ok = r.GetObject().(T)
	return obj, ok && r.GetOperation() == admission.Create && r.GetSubresource() == ""
}

// updated returns both versions if the request updates a T through one of the subresources. "" is the object itself.
func updated[T registry.Object](r request, subresources ...string) (obj, old T, ok bool) {
	obj, ok = r.GetObject().(T)
	old, hasOld := r.GetOldObject().(T)
	return obj, old, ok && hasOld && r.GetOperation() == admission.Update && slices.Contains(subresources, r.GetSubresource())
}

// written returns the object if the request creates a T, or updates one through one of the subresources.
func written[T registry.Object](r request, subresources ...string) (obj T, ok bool) {
	obj, ok = created[T](r)
	if !ok {
		obj, _, ok = updated[T](r, subresources...)
	}
	return obj, ok
}
