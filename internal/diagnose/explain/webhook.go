package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const uncallableAdvice = "Bring the webhook's server back, or delete its configuration if it is left over."

// webhooksOf returns the webhooks of either kind of configuration, with the fields that this package reads.
func webhooksOf(configuration control.Object) (hooks []admissionv1.ValidatingWebhook) {
	switch c := configuration.(type) {
	case *admissionv1.ValidatingWebhookConfiguration:
		return c.Webhooks
	case *admissionv1.MutatingWebhookConfiguration:
		for _, h := range c.Webhooks {
			hooks = append(hooks, admissionv1.ValidatingWebhook{
				Name: h.Name, ClientConfig: h.ClientConfig, Rules: h.Rules, FailurePolicy: h.FailurePolicy,
				NamespaceSelector: h.NamespaceSelector, ObjectSelector: h.ObjectSelector, MatchConditions: h.MatchConditions,
			})
		}
	}
	return hooks
}

// A server is what can be told of the server behind a webhook without calling it. At most one of its fields obstacle,
// doubt and isSimulated is set.
type server struct {
	obstacle string
	// since is when the webhook was configured, from which its server is given a moment to appear.
	since   time.Time
	service *Finding // optional

	doubt       string
	isSimulated bool
}

func (a *analysis) serverOf(client admissionv1.WebhookClientConfig, configured time.Time) server {
	ref := client.Service
	if ref == nil {
		return server{doubt: "it is at a URL that only the API server calls"}
	}
	name, port := ref.Namespace+"/"+ref.Name, ptr.Deref(ref.Port, 443)
	svc, known := get(a, kinds.Services, ref.Namespace, ref.Name)
	switch {
	case known == unknown:
		return server{doubt: "its Service " + name + " cannot be read"}
	case known == absent:
		return server{obstacle: "its Service " + name + " does not exist", since: configured}
	case svc.Spec.Type == corev1.ServiceTypeExternalName:
		return server{doubt: "it is outside the cluster, at " + svc.Spec.ExternalName}
	}
	served := slices.IndexFunc(svc.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port })
	if served < 0 {
		return server{obstacle: fmt.Sprintf("its Service %s has no port %d", name, port), since: configured}
	}
	ready, seen := a.readyPods(svc)
	service, route := a.examine(kinds.Services.Resource, svc), &Finding{State: Settled}
	narrowed := *svc
	narrowed.Spec.Ports = svc.Spec.Ports[served : served+1]
	targetPorts(route, &narrowed, ready)
	switch hasSelector := len(svc.Spec.Selector) > 0; {
	case !seen:
		return server{doubt: "the Pods of its Service " + name + " cannot be read"}
	case hasSelector && (len(ready) == 0 || route.Cause != ""), !hasSelector && service != nil && service.Cause != "":
		return server{obstacle: "its Service " + name + " has no ready endpoint", since: configured, service: service}
	case areSimulated(ready):
		return server{isSimulated: true}
	case len(client.CABundle) == 0:
		return server{doubt: "it has no caBundle, so its certificate must be one that the API server's machine trusts"}
	}
	return server{}
}

// blameServer sets the cause for a webhook that cannot be called, unless its Pods are on their way.
func (a *analysis) blameServer(f *Finding, s server, advice string) {
	f.waitFor(s.service)
	if s.service == nil || s.service.State != Progressing {
		a.setCauseAfter(f, Webhook, s.since, shortGrace, advice)
	}
	// Nothing records when a Service or its last Pod went.
	f.Since = time.Time{}
	if s.service != nil {
		f.Since = s.service.Since
	}
}

// webhookConfiguration checks that each webhook has a server, and says what fails while one has none.
func (a *analysis) webhookConfiguration(f *Finding, configuration control.Object) {
	hooks := filter(webhooksOf(configuration), func(h admissionv1.ValidatingWebhook) bool { return len(h.Rules) > 0 })
	// Those that block writes come first, since the summary is about the first that cannot be called.
	slices.SortStableFunc(hooks, func(a, b admissionv1.ValidatingWebhook) int {
		return cmp.Compare(ptr.Deref(a.FailurePolicy, admissionv1.Fail), ptr.Deref(b.FailurePolicy, admissionv1.Fail))
	})
	f.setSummary("each of its webhooks has a ready server")
	for _, hook := range hooks {
		s, advice := a.serverOf(hook.ClientConfig, lastWritten(configuration, false)), uncallableAdvice
		if s.isSimulated && (a.isStandInOff() || a.hasRealNode()) {
			s, advice = server{obstacle: onSimulatedNodes, since: lastWritten(configuration, false)}, notStoodInAdvice
		}
		switch complaint := "its webhook " + hook.Name + " cannot be called, because "; {
		case s.obstacle != "" && f.State.isWorseThan(Unknown):
			f.addNote("%s%s; %s", complaint, s.obstacle, consequenceOf(hook))
			a.blameServer(f, s, advice)
		case s.obstacle != "":
			f.setSummary("%s%s; %s", complaint, s.obstacle, consequenceOf(hook))
			f.Simulated = s.obstacle == onSimulatedNodes
			a.blameServer(f, s, advice)
		case s.isSimulated:
			f.cannotTellSimulated("only simulated Pods serve it, so it checks nothing")
		case s.doubt != "":
			f.cannotTell("its webhook %s may not answer: %s", hook.Name, s.doubt)
		}
	}
}

// consequenceOf says what happens to the requests that a webhook matches while it cannot be called.
func consequenceOf(hook admissionv1.ValidatingWebhook) string {
	var rules []string
	for _, rule := range hook.Rules {
		var operations, resources []string
		for _, operation := range rule.Operations {
			operations = append(operations, strings.Replace(strings.ToLower(string(operation)), "*", "write", 1))
		}
		for _, resource := range rule.Resources {
			if resource == "*" || resource == "*/*" {
				resource = "all resources"
			}
			resources = append(resources, resource)
		}
		text := "each " + strings.Join(operations, " or ") + " of " + strings.Join(resources, ", ")
		if groups := filter(rule.APIGroups, func(group string) bool { return group != "" && group != "*" }); len(groups) > 0 {
			text += " in " + strings.Join(groups, ", ")
		}
		rules = append(rules, text)
	}
	text := strings.Join(rules, ", and ")
	if selector := selectorOf(hook.NamespaceSelector).String(); selector != "" {
		text += ", in namespaces with " + selector
	}
	if selector := selectorOf(hook.ObjectSelector).String(); selector != "" {
		text += ", for objects with " + selector
	}
	if len(hook.MatchConditions) > 0 {
		text += ", if its matchConditions hold"
	}
	if ptr.Deref(hook.FailurePolicy, admissionv1.Fail) == admissionv1.Ignore {
		return "that lets pass unchecked " + text
	}
	return "that blocks " + text
}

// conversion checks the conversion webhook of a CustomResourceDefinition, if it has versions to convert between.
func (a *analysis) conversion(f *Finding, definition control.Object, content map[string]any) {
	fields, found, _ := unstructured.NestedMap(content, "spec", "conversion", "webhook", "clientConfig")
	inUse := filter(entriesOf(content, "spec", "versions"), func(v map[string]any) bool {
		return v["served"] == true || v["storage"] == true
	})
	var client admissionv1.WebhookClientConfig // It has the same JSON.
	if !found || len(inUse) < 2 || f.State != Settled ||
		runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &client) != nil {
		return
	}
	const consequence = "its objects can be read and written only in the version in which they are stored"
	switch s := a.serverOf(client, lastWritten(definition, false)); {
	case s.obstacle != "":
		f.setSummary("its conversion webhook cannot be called, because %s; %s", s.obstacle, consequence)
		a.blameServer(f, s, "Bring the webhook's server back.")
	case s.isSimulated:
		f.cannotTellSimulated("only simulated Pods serve its conversion webhook, so %s", consequence)
	case s.doubt != "":
		f.cannotTell("its conversion webhook may not answer: %s", s.doubt)
	}
}
