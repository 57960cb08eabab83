package explain

import (
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

const (
	// shortGrace is how soon a controller, a scheduler or a kubelet should have answered a change.
	shortGrace = 10 * time.Second
	// longGrace is how long to wait for work that takes a while even when all is well.
	longGrace = time.Minute
)

// An analysis is the state of the work on one report. One goroutine uses it.
type analysis struct {
	*readCache
	now time.Time

	// found has nil while an object is being examined, so that a cycle of waiting objects ends.
	found map[types.UID]*Finding
	// awaited are the objects that something else has been found to wait for.
	awaited      sets.Set[types.UID]
	eventQueries int
	paused       bool                           // it has waited once for controllers to act
	taken        map[string]corev1.ResourceList // by the Pods of each node; nil until it is needed
	bindings     []binding                      // nil until they are needed
	operators    map[control.Resource]operators
	unjudged     []*Finding // of a survey
}

func (e *Explainer) newAnalysis(ctx context.Context) *analysis {
	return &analysis{
		readCache: newReadCache(ctx, e), now: e.Now(), found: map[types.UID]*Finding{}, awaited: sets.New[types.UID](),
		operators: map[control.Resource]operators{},
	}
}

func (a *analysis) report(namespace string, findings ...*Finding) (*Report, error) {
	if a.fatalErr != nil {
		return nil, a.fatalErr
	}
	r := &Report{
		State: Settled, Findings: append([]*Finding{}, findings...), Unseen: sets.List(a.unseen), namespace: namespace,
		Unjudged: a.unjudged, now: a.now,
	}
	for _, f := range findings {
		if f.State.isWorseThan(r.State) {
			r.State = f.State
		}
	}
	return r, nil
}

// inKnownVersion is for the one examined kind of which a server may prefer another version.
func inKnownVersion(resource control.Resource) control.Resource {
	if autoscalers := kinds.HorizontalPodAutoscalers.Resource; resource.GroupResource() == autoscalers.GroupResource() {
		return autoscalers
	}
	return resource
}

func findingFor(resource control.Resource, namespace, name string) *Finding {
	return &Finding{Kind: resource.Kind, Group: resource.Group, Namespace: namespace, Name: name, State: Settled}
}

// examineAsked is for an object that the report is about. For a node it examines its Pods too.
func (a *analysis) examineAsked(resource control.Resource, obj control.Object) *Finding {
	f := new(*a.examine(resource, obj))
	if node, isNode := obj.(*corev1.Node); isNode {
		a.addNodePods(f, node)
	}
	return f
}

// follow examines something that another object waits for.
func (a *analysis) follow(resource control.Resource, obj control.Object) *Finding {
	a.awaited.Insert(obj.GetUID())
	return a.examine(resource, obj)
}

// followName returns nil for an object that is missing, or may not be read.
func (a *analysis) followName(resource control.Resource, namespace, name string) *Finding {
	resource = inKnownVersion(resource)
	if obj, known := a.lookUp(reader.Collection{Resource: resource, Namespace: namespace}, name); known == present {
		return a.follow(resource, obj)
	}
	return nil
}

func (a *analysis) followAll(f *Finding, refs []control.Ref) {
	for _, ref := range refs {
		f.waitFor(a.followName(ref.Resource, ref.Namespace, ref.Name))
	}
}

// examine returns nil for an object that in turn waits for the one that asks. The result must not be changed.
func (a *analysis) examine(resource control.Resource, obj control.Object) *Finding {
	if f, begun := a.found[obj.GetUID()]; begun {
		return f
	}
	a.found[obj.GetUID()] = nil
	f := findingFor(resource, obj.GetNamespace(), obj.GetName())
	f.version = obj.GetResourceVersion()
	if obj.GetDeletionTimestamp() != nil {
		a.deletion(f, resource, obj)
	} else {
		a.byKind(f, resource, obj)
	}
	a.addWriteConflicts(f, obj)
	// A condition can be older than its object, if it is a schema's default or was restored from a backup.
	if created := obj.GetCreationTimestamp().Time; f.Cause != "" && !f.Since.IsZero() && f.Since.Before(created) {
		f.Since = created
	}
	a.found[obj.GetUID()] = f
	return f
}

func (a *analysis) byKind(f *Finding, resource control.Resource, obj control.Object) {
	switch obj := obj.(type) {
	case *admissionv1.MutatingWebhookConfiguration, *admissionv1.ValidatingWebhookConfiguration:
		a.webhookConfiguration(f, obj)
	case *appsv1.DaemonSet:
		a.daemonSet(f, obj)
	case *appsv1.Deployment:
		a.deployment(f, obj)
	case *appsv1.ReplicaSet:
		a.replicaSet(f, obj)
	case *appsv1.StatefulSet:
		a.statefulSet(f, obj)
	case *autoscalingv2.HorizontalPodAutoscaler:
		a.autoscaler(f, obj)
	case *batchv1.CronJob:
		a.cronJob(f, obj)
	case *batchv1.Job:
		a.job(f, obj)
	case *corev1.Node:
		a.node(f, obj)
	case *corev1.PersistentVolumeClaim:
		a.claim(f, obj)
	case *corev1.Pod:
		a.pod(f, obj)
	case *corev1.ReplicationController:
		a.replicationController(f, obj)
	case *corev1.ResourceQuota:
		a.quota(f, obj)
	case *corev1.Service:
		a.service(f, obj)
	case *networkingv1.Ingress:
		a.ingress(f, obj)
	case *policyv1.PodDisruptionBudget:
		a.budget(f, obj)
	default:
		a.byConventions(f, resource, obj)
	}
}

// setCauseAfter blames a cause that may just need a moment, once that moment has passed.
func (a *analysis) setCauseAfter(f *Finding, cause Cause, since time.Time, patience time.Duration, advice string) {
	f.escalate(Progressing)
	if a.now.Sub(since) >= patience {
		f.setCause(cause, since, advice)
	}
}

func (a *analysis) ago(t time.Time) string { return span(a.now.Sub(t)) }

func span(d time.Duration) string { return duration.HumanDuration(max(d, 0)) }

// lastWritten returns when a part of an object last changed, as far as its managedFields tell.
func lastWritten(obj control.Object, statusToo bool) time.Time {
	times := []time.Time{obj.GetCreationTimestamp().Time}
	for _, entry := range obj.GetManagedFields() {
		if entry.Time != nil && (statusToo || entry.Subresource != "status") {
			times = append(times, entry.Time.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
