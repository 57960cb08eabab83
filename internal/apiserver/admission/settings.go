package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotaconfig "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota"
	quotavalidation "k8s.io/apiserver/pkg/admission/plugin/resourcequota/apis/resourcequota/validation"
	webhookconfig "k8s.io/apiserver/pkg/admission/plugin/webhook/config"
	"k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	podsecurityconfig "k8s.io/pod-security-admission/admission/api"
	"k8s.io/pod-security-admission/admission/api/load"
	"k8s.io/pod-security-admission/admission/api/validation"

	"github.com/setpoint/setpoint/internal/api/quota"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Settings are what upstream's AdmissionConfiguration says to the plugins. The zero value has their defaults.
type Settings struct {
	podSecurity      *podsecurityconfig.PodSecurityConfiguration
	limitedResources []quotaconfig.LimitedResource
	// credentials are those that a webhook plugin presents, by the plugin's name.
	credentials map[string]webhook.AuthenticationInfoResolver
}

// Configure reads one plugin's configuration. It refuses whatever would have no effect.
func (s *Settings) Configure(plugin string, text []byte) error {
	switch plugin {
	case "PodSecurity":
		config, err := load.LoadFromData(text)
		if err != nil {
			return err
		}
		s.podSecurity = config
		return validation.ValidatePodSecurityConfiguration(config).ToAggregate()
	case "ResourceQuota":
		config, err := resourcequota.LoadConfiguration(bytes.NewReader(text))
		if err != nil {
			return err
		}
		s.limitedResources = config.LimitedResources
		return quotavalidation.ValidateConfiguration(config).ToAggregate()
	case "MutatingAdmissionWebhook", "ValidatingAdmissionWebhook":
		return s.configureWebhooks(plugin, text)
	}
	return errors.New("only PodSecurity, ResourceQuota, MutatingAdmissionWebhook and ValidatingAdmissionWebhook " +
		"can be configured in Setpoint")
}

func (s *Settings) configureWebhooks(plugin string, text []byte) error {
	config, err := webhookconfig.LoadConfig(bytes.NewReader(text))
	if err != nil {
		return err
	}
	if config.StaticManifestsDir != "" {
		return errors.New("staticManifestsDir is not supported: create the webhook configurations through the API")
	}
	if s.credentials == nil {
		s.credentials = map[string]webhook.AuthenticationInfoResolver{}
	}
	if s.credentials[plugin], err = webhook.NewDefaultAuthenticationInfoResolver(config.KubeConfigFile); err != nil {
		return fmt.Errorf("kubeConfigFile: %w", err)
	}
	return nil
}

// build makes a plugin with its settings.
func (s Settings) build(e entry, shared *Env) plugin {
	env := *shared
	env.podSecurity = s.podSecurity
	if credentials := s.credentials[e.name]; credentials != nil {
		env.WebhookClients = withCredentials(shared.WebhookClients, credentials)
	}
	built := e.build(&env)
	if e.name == "ResourceQuota" && len(s.limitedResources) > 0 {
		charge := built.validate
		built.validate = func(ctx context.Context, r request) error {
			if err := requireCoveringQuota(&env, r, s.limitedResources); err != nil {
				return err
			}
			return charge(ctx, r)
		}
	}
	return built
}

// withCredentials gives each client the user of a kubeconfig that is named after its webhook's host.
func withCredentials(
	clients webhook.AuthenticationInfoResolverWrapper, credentials webhook.AuthenticationInfoResolver,
) webhook.AuthenticationInfoResolverWrapper {
	return func(delegate webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
		anonymous := clients(delegate)
		identify := func(hostPort string, client *rest.Config) (*rest.Config, error) {
			config, err := credentials.ClientConfigFor(hostPort)
			if err != nil {
				return nil, err
			}
			config.Dial, config.Timeout, config.WrapTransport = client.Dial, client.Timeout, client.WrapTransport
			return config, nil
		}
		return &webhook.AuthenticationInfoResolverDelegator{
			ClientConfigForFunc: func(hostPort string) (*rest.Config, error) {
				client, err := anonymous.ClientConfigFor(hostPort)
				if err != nil {
					return nil, err
				}
				return identify(hostPort, client)
			},
			ClientConfigForServiceFunc: func(name, namespace string, port int) (*rest.Config, error) {
				client, err := anonymous.ClientConfigForService(name, namespace, port)
				if err != nil {
					return nil, err
				}
				return identify(net.JoinHostPort(name+"."+namespace+".svc", strconv.Itoa(port)), client)
			},
		}
	}
}

// requireCoveringQuota refuses the use of a limited resource, such as a priority class, that no quota grants.
func requireCoveringQuota(env *Env, r request, limited []quotaconfig.LimitedResource) error {
	limited = slices.DeleteFunc(slices.Clone(limited), func(l quotaconfig.LimitedResource) bool {
		return l.APIGroup != r.resource().Group || l.Resource != r.resource().Resource
	})
	if len(limited) == 0 || !mayCost(r) {
		return nil
	}
	var quotas []corev1.ResourceQuota
	for _, stored := range registry.List[*corev1.ResourceQuota](env.Cache, r.GetNamespace()) {
		// Whether there is room is decided afterwards, on a fresh count.
		unused := stored.DeepCopy()
		for name := range unused.Status.Used {
			unused.Status.Used[name] = resource.Quantity{}
		}
		quotas = append(quotas, *unused)
	}
	_, err := resourcequota.CheckRequest(quotas, r.Attributes,
		scopeEvaluator{evaluator{generic.NewObjectCountEvaluator(r.resource(), nil, "")}}, limited)
	return err
}

// A scopeEvaluator adds what the library asks only about limited resources.
type scopeEvaluator struct{ evaluator }

type scopes = []corev1.ScopedResourceSelectorRequirement

func (scopeEvaluator) MatchingScopes(obj runtime.Object, all scopes) (scopes, error) {
	return slices.DeleteFunc(slices.Clone(all), func(scope corev1.ScopedResourceSelectorRequirement) bool {
		selector := &corev1.ScopeSelector{MatchExpressions: scopes{scope}}
		return !quota.InScope(&corev1.ResourceQuota{Spec: corev1.ResourceQuotaSpec{ScopeSelector: selector}}, obj)
	}), nil
}

func (scopeEvaluator) UncoveredQuotaScopes(limited, covered scopes) (scopes, error) {
	return slices.DeleteFunc(slices.Clone(limited), func(scope corev1.ScopedResourceSelectorRequirement) bool {
		return slices.ContainsFunc(covered, func(other corev1.ScopedResourceSelectorRequirement) bool {
			return other.ScopeName == scope.ScopeName
		})
	}), nil
}
