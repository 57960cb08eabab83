package admissionregistration

import (
	"cmp"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/webhook"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

var categories = []string{"api-extensions"}

var validatingWebhooks = &registry.Kind[*admissionregistrationv1.ValidatingWebhookConfiguration]{
	Resource:           "validatingwebhookconfigurations",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default: func(c *admissionregistrationv1.ValidatingWebhookConfiguration) {
		for i := range c.Webhooks {
			defaultWebhook(&c.Webhooks[i])
		}
	},
	Generation: func(c, old *admissionregistrationv1.ValidatingWebhookConfiguration) bool {
		return !equality.Semantic.DeepEqual(c.Webhooks, old.Webhooks)
	},
	Validate: check.Rules(func(at check.Field, c *admissionregistrationv1.ValidatingWebhookConfiguration) {
		names := check.Unique[string]{}
		for at, hook := range check.Each(at.Child("webhooks"), c.Webhooks) {
			validateWebhook(at, hook, names)
		}
	}),
	Columns: []registry.Column[*admissionregistrationv1.ValidatingWebhookConfiguration]{
		registry.Number("Webhooks", "How many webhooks it registers.",
			func(c *admissionregistrationv1.ValidatingWebhookConfiguration) int { return len(c.Webhooks) }),
		registry.Age[*admissionregistrationv1.ValidatingWebhookConfiguration](),
	},
}

var mutatingWebhooks = &registry.Kind[*admissionregistrationv1.MutatingWebhookConfiguration]{
	Resource:           "mutatingwebhookconfigurations",
	Categories:         categories,
	ClusterScoped:      true,
	UpdateNeedsVersion: true,
	PlainFinalizers:    true,
	Default: func(c *admissionregistrationv1.MutatingWebhookConfiguration) {
		for i, hook := range c.Webhooks {
			common := commonPart(hook)
			defaultWebhook(&common)
			c.Webhooks[i] = mutatingWebhook(common,
				cmp.Or(hook.ReinvocationPolicy, new(admissionregistrationv1.NeverReinvocationPolicy)))
		}
	},
	Generation: func(c, old *admissionregistrationv1.MutatingWebhookConfiguration) bool {
		return !equality.Semantic.DeepEqual(c.Webhooks, old.Webhooks)
	},
	Validate: check.Rules(func(at check.Field, c *admissionregistrationv1.MutatingWebhookConfiguration) {
		names := check.Unique[string]{}
		for at, hook := range check.Each(at.Child("webhooks"), c.Webhooks) {
			validateWebhook(at, commonPart(hook), names)
			check.OneOfIfSet(at.Child("reinvocationPolicy"), hook.ReinvocationPolicy,
				admissionregistrationv1.IfNeededReinvocationPolicy, admissionregistrationv1.NeverReinvocationPolicy)
		}
	}),
	Columns: []registry.Column[*admissionregistrationv1.MutatingWebhookConfiguration]{
		registry.Number("Webhooks", "How many webhooks it registers.",
			func(c *admissionregistrationv1.MutatingWebhookConfiguration) int { return len(c.Webhooks) }),
		registry.Age[*admissionregistrationv1.MutatingWebhookConfiguration](),
	},
}

// commonPart lets both kinds share their rules: a mutating webhook is a validating one with a reinvocation policy.
func commonPart(h admissionregistrationv1.MutatingWebhook) admissionregistrationv1.ValidatingWebhook {
	return admissionregistrationv1.ValidatingWebhook{
		Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy, MatchPolicy: h.MatchPolicy,
		NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, SideEffects: h.SideEffects,
		TimeoutSeconds: h.TimeoutSeconds, AdmissionReviewVersions: h.AdmissionReviewVersions, MatchConditions: h.MatchConditions,
	}
}

func mutatingWebhook(
	h admissionregistrationv1.ValidatingWebhook, reinvocation *admissionregistrationv1.ReinvocationPolicyType,
) admissionregistrationv1.MutatingWebhook {
	return admissionregistrationv1.MutatingWebhook{
		Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy, MatchPolicy: h.MatchPolicy,
		NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, SideEffects: h.SideEffects,
		TimeoutSeconds: h.TimeoutSeconds, AdmissionReviewVersions: h.AdmissionReviewVersions, MatchConditions: h.MatchConditions,
		ReinvocationPolicy: reinvocation,
	}
}

func defaultWebhook(hook *admissionregistrationv1.ValidatingWebhook) {
	hook.FailurePolicy = cmp.Or(hook.FailurePolicy, new(admissionregistrationv1.Fail))
	hook.MatchPolicy = cmp.Or(hook.MatchPolicy, new(admissionregistrationv1.Equivalent))
	hook.NamespaceSelector = cmp.Or(hook.NamespaceSelector, &metav1.LabelSelector{})
	hook.ObjectSelector = cmp.Or(hook.ObjectSelector, &metav1.LabelSelector{})
	hook.TimeoutSeconds = cmp.Or(hook.TimeoutSeconds, new(int32(10)))
	if service := hook.ClientConfig.Service; service != nil {
		service.Port = cmp.Or(service.Port, new(int32(443)))
	}
	for i := range hook.Rules {
		defaultRule(&hook.Rules[i].Rule)
	}
}

func validateWebhook(at check.Field, hook admissionregistrationv1.ValidatingWebhook, names check.Unique[string]) {
	at.Add(validation.IsFullyQualifiedName(at.Child("name").Path, hook.Name)...)
	if hook.Name != "" {
		names.Add(at.Child("name"), hook.Name)
	}
	for at, rule := range check.Each(at.Child("rules"), hook.Rules) {
		validateRule(at, rule)
	}
	check.OneOfIfSet(at.Child("failurePolicy"), hook.FailurePolicy, admissionregistrationv1.Fail, admissionregistrationv1.Ignore)
	check.OneOfIfSet(at.Child("matchPolicy"), hook.MatchPolicy, admissionregistrationv1.Equivalent, admissionregistrationv1.Exact)
	if hook.SideEffects == nil {
		at.Child("sideEffects").Required("must specify one of None, NoneOnDryRun")
	}
	check.OneOfIfSet(at.Child("sideEffects"), hook.SideEffects,
		admissionregistrationv1.SideEffectClassNone, admissionregistrationv1.SideEffectClassNoneOnDryRun)
	check.RangeIfSet(at.Child("timeoutSeconds"), hook.TimeoutSeconds, 1, 30)
	at.Child("namespaceSelector").Selector(hook.NamespaceSelector)
	at.Child("objectSelector").Selector(hook.ObjectSelector)
	validateClientConfig(at.Child("clientConfig"), hook.ClientConfig)
	validateMatchConditions(at.Child("matchConditions"), hook.MatchConditions, false)
	validateReviewVersions(at.Child("admissionReviewVersions"), hook.AdmissionReviewVersions)
}

func validateClientConfig(at check.Field, config admissionregistrationv1.WebhookClientConfig) {
	switch service := config.Service; {
	case (config.URL == nil) == (service == nil):
		at.Required("exactly one of url or service is required")
	case service == nil:
		at.Add(webhook.ValidateWebhookURL(at.Child("url").Path, *config.URL, true)...)
	default:
		// Upstream swaps the name and the namespace, and so reports each at the path of the other.
		for _, err := range webhook.ValidateWebhookService(at.Child("service").Path,
			service.Name, service.Namespace, service.Path, *service.Port) {
			if err.Type == field.ErrorTypeRequired {
				err.Detail = "the service needs both a namespace and a name"
			}
			at.Add(err)
		}
	}
}

func validateReviewVersions(at check.Field, versions []string) {
	if len(versions) == 0 {
		at.Required("must specify one of v1, v1beta1")
		return
	}
	seen := map[string]bool{}
	for at, version := range check.Each(at, versions) {
		if at.Must(!seen[version], version, "duplicate version") {
			at.Is(version, validation.IsDNS1035Label)
		}
		seen[version] = true
	}
	at.Must(seen["v1"] || seen["v1beta1"], versions, "must include at least one of v1, v1beta1")
}
