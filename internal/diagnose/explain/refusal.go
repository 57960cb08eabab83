package explain

import (
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// longestBackOff bounds the time between a controller's retries. An Event about a refusal that is older is out of
// date.
const longestBackOff = 20 * time.Minute

// A refusal is the error with which admission last refused a controller's write. It comes from a condition or an
// Event, because repeating the write as a dry run would need the right to write.
type refusal struct {
	message string
	since   time.Time
}

var refusalReasons = []string{"FailedCreate", "FailedDelete", "FailedUpdate", "ReplicaSetCreateError", "ReplicaSetUpdateError"}

// These match the messages of upstream's admission plugins, and of Setpoint's.
var (
	quotaRefusal    = regexp.MustCompile(`(?:exceeded|failed) quota: ([^,: ]+)[,:] (.*)`)
	webhookDenial   = regexp.MustCompile(`(?s)admission webhook "([^"]+)" denied the request:? ?(.*)`)
	webhookFailure  = regexp.MustCompile(`(?s)failed calling webhook "([^"]+)": (?:failed to call webhook: )?(.*)`)
	accountRefusal  = regexp.MustCompile(`serviceaccount "([^"]+)" not found`)
	refusalPreamble = regexp.MustCompile(`^(?s).*? is (forbidden|invalid): `)
)

// refused reports whether the controller's writes for an object are known to be refused, and adds what refuses them.
func (a *analysis) refused(f *Finding, c evaluation, r refusal) bool {
	if r.message == "" {
		warning := a.latestWarning(c.subject, refusalReasons...)
		if warning == nil || a.now.Sub(lastSeen(warning)) > longestBackOff || a.hasCreatedSince(c, lastSeen(warning)) {
			return false
		}
		r = refusal{warning.Message, warning.CreationTimestamp.Time}
	}
	if quota := quotaRefusal.FindStringSubmatch(r.message); quota != nil {
		f.waitFor(quotaFinding(f.Namespace, quota[1], quota[2], r.since))
	} else if account := accountRefusal.FindStringSubmatch(r.message); account != nil {
		f.waitFor(missing(kinds.ServiceAccounts.Resource, f.Namespace, account[1], r.since))
	} else if denial := webhookDenial.FindStringSubmatch(r.message); denial != nil {
		a.webhook(f, denial[1], "refuses: "+denial[2], r.since,
			"Change the template as the webhook asks, or have the webhook leave these objects out.")
	} else if failure := webhookFailure.FindStringSubmatch(r.message); failure != nil {
		advice := uncallableAdvice
		if strings.Contains(failure[2], onSimulatedNodes) {
			advice, f.Simulated = notStoodInAdvice, true
		}
		a.webhook(f, failure[1], "cannot be called: "+failure[2], r.since, advice)
	} else {
		f.Summary += "; its controller is refused: " + refusalPreamble.ReplaceAllString(r.message, "")
		f.setCause(Refused, r.since, "Change the template as the refusal asks, or the rule that refuses it.")
	}
	return true
}

// hasCreatedSince reports whether the controller has created a child after a refusal, which is then out of date.
func (a *analysis) hasCreatedSince(c evaluation, refused time.Time) bool {
	children := kinds.Pods.Resource
	switch c.resource {
	case kinds.CronJobs.Resource:
		children = kinds.Jobs.Resource
	case kinds.Deployments.Resource:
		children = kinds.ReplicaSets.Resource
	}
	return slices.ContainsFunc(a.childrenOf(c, children), func(child control.Object) bool {
		return child.GetCreationTimestamp().After(refused)
	})
}

func quotaFinding(namespace, name, complaint string, since time.Time) *Finding {
	f := findingFor(kinds.ResourceQuotas.Resource, namespace, name)
	if strings.HasPrefix(complaint, "must specify") {
		f.setSummary("it refuses new objects: they %s", complaint)
		f.setCause(Quota, since, "Set those requests and limits in the template, or give them defaults with a LimitRange.")
	} else {
		f.setSummary("it has no room: %s", complaint)
		f.setCause(Quota, since, raiseQuota)
	}
	return f
}

var (
	validatingWebhooks = control.ClusterScoped[*admissionv1.ValidatingWebhookConfiguration](
		admissionv1.SchemeGroupVersion, "validatingwebhookconfigurations")
	mutatingWebhooks = control.ClusterScoped[*admissionv1.MutatingWebhookConfiguration](
		admissionv1.SchemeGroupVersion, "mutatingwebhookconfigurations")
)

// webhook sets the cause on the configuration that has the webhook, or on the refused object if that configuration
// cannot be found.
func (a *analysis) webhook(f *Finding, name, complaint string, since time.Time, advice string) {
	configuration, service := a.findWebhook(name)
	if configuration == nil {
		f.Summary += "; the webhook " + name + " " + complaint
		f.setCause(Webhook, since, advice)
		return
	}
	configuration.setSummary("its webhook %s %s", name, complaint)
	configuration.setCause(Webhook, since, advice)
	if service != nil {
		configuration.waitFor(a.followName(kinds.Services.Resource, service.Namespace, service.Name))
	}
	f.waitFor(configuration)
}

func (a *analysis) findWebhook(name string) (configuration *Finding, service *admissionv1.ServiceReference) {
	for _, resource := range []control.Resource{validatingWebhooks.Resource, mutatingWebhooks.Resource} {
		configurations, _ := a.objects(query{Collection: reader.Collection{Resource: resource}})
		for _, c := range configurations {
			for _, hook := range webhooksOf(c) {
				if hook.Name == name {
					return findingFor(resource, "", c.GetName()), hook.ClientConfig.Service
				}
			}
		}
	}
	return nil, nil
}
