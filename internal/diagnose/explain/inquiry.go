package explain

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

const (
	// prompt is how soon a controller, a scheduler or a kubelet should have answered a change.
	prompt = 10 * time.Second
	// leisurely is how long to wait for work that takes a while even when all is well.
	leisurely = time.Minute
)

// An inquiry is the state of the work on one report. One goroutine uses it.
type inquiry struct {
	*sight
	now time.Time

	// found has nil while an object is being examined, so that a cycle of waiting objects ends.
	found map[types.UID]*Finding
	// awaited are the objects that something else has been found to wait for.
	awaited      sets.Set[types.UID]
	eventQueries int
	paused       bool                           // it has waited once for controllers to act
	taken        map[string]corev1.ResourceList // by the Pods of each node; nil until it is needed
}

func (e *Explainer) newInquiry(ctx context.Context) *inquiry {
	return &inquiry{sight: newSight(ctx, e), now: e.Now(), found: map[types.UID]*Finding{}, awaited: sets.New[types.UID]()}
}

func (q *inquiry) report(namespace string, findings ...*Finding) (*Report, error) {
	if q.broken != nil {
		return nil, q.broken
	}
	r := &Report{
		State: Settled, Findings: append([]*Finding{}, findings...), Unseen: sets.List(q.unseen), namespace: namespace,
		now: q.now,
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
func (q *inquiry) examineAsked(resource control.Resource, obj control.Object) *Finding {
	f := new(*q.examine(resource, obj))
	if node, isNode := obj.(*corev1.Node); isNode {
		q.residents(f, node)
	}
	return f
}

// follow examines something that another object waits for.
func (q *inquiry) follow(resource control.Resource, obj control.Object) *Finding {
	q.awaited.Insert(obj.GetUID())
	return q.examine(resource, obj)
}

// followName returns nil for an object that is missing, or may not be read.
func (q *inquiry) followName(resource control.Resource, namespace, name string) *Finding {
	resource = inKnownVersion(resource)
	if obj, known := q.lookUp(reader.Collection{Resource: resource, Namespace: namespace}, name); known == present {
		return q.follow(resource, obj)
	}
	return nil
}

func (q *inquiry) followAll(f *Finding, refs []control.Ref) {
	for _, ref := range refs {
		f.waitFor(q.followName(ref.Resource, ref.Namespace, ref.Name))
	}
}

// examine returns nil for an object that in turn waits for the one that asks. The result must not be changed.
func (q *inquiry) examine(resource control.Resource, obj control.Object) *Finding {
	if f, begun := q.found[obj.GetUID()]; begun {
		return f
	}
	q.found[obj.GetUID()] = nil
	f := findingFor(resource, obj.GetNamespace(), obj.GetName())
	f.version = obj.GetResourceVersion()
	if obj.GetDeletionTimestamp() != nil {
		q.deletion(f, resource, obj)
	} else {
		q.byKind(f, resource, obj)
	}
	q.writers(f, obj)
	q.found[obj.GetUID()] = f
	return f
}

func (q *inquiry) byKind(f *Finding, resource control.Resource, obj control.Object) {
	switch obj := obj.(type) {
	case *appsv1.DaemonSet:
		q.daemonSet(f, obj)
	case *appsv1.Deployment:
		q.deployment(f, obj)
	case *appsv1.ReplicaSet:
		q.replicaSet(f, obj)
	case *appsv1.StatefulSet:
		q.statefulSet(f, obj)
	case *autoscalingv2.HorizontalPodAutoscaler:
		q.autoscaler(f, obj)
	case *batchv1.CronJob:
		q.cronJob(f, obj)
	case *batchv1.Job:
		q.job(f, obj)
	case *corev1.Node:
		q.node(f, obj)
	case *corev1.PersistentVolumeClaim:
		q.claim(f, obj)
	case *corev1.Pod:
		q.pod(f, obj)
	case *corev1.ReplicationController:
		q.replicationController(f, obj)
	case *corev1.Service:
		q.service(f, obj)
	case *policyv1.PodDisruptionBudget:
		q.budget(f, obj)
	default:
		q.byConventions(f, resource, obj)
	}
}

// suspect blames a cause that may just need a moment, once that moment has passed.
func (q *inquiry) suspect(f *Finding, cause Cause, since time.Time, patience time.Duration, advice string) {
	f.worsen(Progressing)
	if q.now.Sub(since) >= patience {
		f.blame(cause, since, advice)
	}
}

func (q *inquiry) ago(t time.Time) string { return span(q.now.Sub(t)) }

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
