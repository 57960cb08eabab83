package faultsim_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/node/simulated"
)

var followed = []schema.GroupResource{
	corev1.Resource("pods"), corev1.Resource("nodes"), batchv1.Resource("jobs"), appsv1.Resource("deployments"),
	appsv1.Resource("replicasets"), appsv1.Resource("statefulsets"), appsv1.Resource("daemonsets"),
	appsv1.Resource("controllerrevisions"), storagev1.Resource("volumeattachments"),
}

func isFollowed(resource string) bool {
	return slices.Contains([]string{"leases", "disks", "configmaps", "persistentvolumeclaims", "persistentvolumes"}, resource) ||
		slices.ContainsFunc(followed, func(r schema.GroupResource) bool { return r.Resource == resource })
}

// A model is the true state of the cluster. It is told of each change inside the store's commit, so it sees every state
// that the cluster has had. mu guards all its fields, and is taken after the store's lock.
type model struct {
	mu        sync.Mutex
	began     time.Time
	changed   time.Time
	objects   map[string]map[string]metav1.Object // by resource and name
	workloads map[string]workload
	disrupted map[string]bool // the UIDs of Pods, and the names of nodes, that the user has broken
	invariantState

	broken  []string
	history []entry
}

// An entry is formatted only if a rule is broken.
type entry struct {
	at      time.Duration
	text    string
	object  metav1.Object
	removed bool
}

func newModel() *model {
	return &model{
		began: time.Now(), objects: map[string]map[string]metav1.Object{}, workloads: map[string]workload{},
		disrupted: map[string]bool{},
		invariantState: invariantState{
			owners: map[types.UID]*podCounts{}, served: map[string]*availability{}, named: map[string]bool{},
			tainted: map[string]bool{}, outOfService: map[string]bool{},
		},
	}
}

func (w *model) follow(feed cache.LocalFeed) {
	for _, resource := range followed {
		w.objects[resource.Resource] = map[string]metav1.Object{}
	}
	for _, resource := range followed {
		feed(resource, subscriber{w, resource.Resource})
	}
}

type subscriber struct {
	*model
	resource string
}

func (s subscriber) Reset(objects []runtime.Object, _ uint64) {
	for _, obj := range objects {
		s.change(obj.(metav1.Object), false)
	}
}

func (s subscriber) Put(obj runtime.Object, _ uint64)    { s.change(obj.(metav1.Object), false) }
func (s subscriber) Remove(obj runtime.Object, _ uint64) { s.change(obj.(metav1.Object), true) }

func (s subscriber) change(obj metav1.Object, removed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed, s.history = time.Now(), append(s.history, entry{time.Since(s.began), s.resource, obj, removed})
	old, cur := s.objects[s.resource][obj.GetName()], obj
	s.objects[s.resource][obj.GetName()] = obj
	if removed {
		delete(s.objects[s.resource], obj.GetName())
		cur = nil
	}
	s.check(old, cur)
}

func (w *model) note(text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.log(text)
}

func (w *model) log(text string) {
	w.history = append(w.history, entry{at: time.Since(w.began), text: text})
}

func (w *model) report(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.addViolation(format, args...)
}

func (w *model) addViolation(format string, args ...any) {
	w.broken = append(w.broken, fmt.Sprintf(format, args...))
	w.log("BROKEN: " + w.broken[len(w.broken)-1])
}

func (w *model) isBroken() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.broken) > 0
}

func (w *model) quietFor() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Since(w.changed)
}

// expect is told what the user is about to do.
func (w *model) expect(wanted workload, action string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.workloads[wanted.name] = wanted
	w.log(fmt.Sprintf("the user %s: %+v", action, wanted))
}

func (w *model) disruptPod(app string, choice int) (name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	pods := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == app && podstate.Active(pod) })
	if len(pods) == 0 {
		return ""
	}
	pod := pods[choice%len(pods)]
	w.disrupted[string(pod.UID)] = true
	w.log("the user deletes " + pod.Name)
	return pod.Name
}

func (w *model) disruptNode(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.disrupted[name] = true
	w.log("the user breaks " + name)
}

func (w *model) isDisrupted(pod *corev1.Pod) bool {
	return w.disrupted[string(pod.UID)] || w.disrupted[pod.Spec.NodeName]
}

func (w *model) isSilent(name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	node, exists := w.objects["nodes"][name].(*corev1.Node)
	return exists && !simulated.IsResponsive(node)
}

func (w *model) pods(wanted func(*corev1.Pod) bool) (pods []*corev1.Pod) {
	for _, name := range slices.Sorted(maps.Keys(w.objects["pods"])) {
		if pod := w.objects["pods"][name].(*corev1.Pod); wanted(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// ownerOf returns an object's controller, or nil if it has none or that is gone.
func (w *model) ownerOf(obj metav1.Object) metav1.Object {
	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
		if owner := w.objects[strings.ToLower(ref.Kind)+"s"][ref.Name]; owner != nil && owner.GetUID() == ref.UID {
			return owner
		}
	}
	return nil
}

// verdict returns the first broken rules, and the history up to the first of them.
func (w *model) verdict() (broken []string, history string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.broken) == 0 {
		return nil, ""
	}
	var text strings.Builder
	for _, e := range w.history {
		fmt.Fprintf(&text, "%8.3f %s\n", e.at.Seconds(), e)
		if strings.HasPrefix(e.text, "BROKEN") {
			break
		}
	}
	return slices.Clone(w.broken[:min(3, len(w.broken))]), text.String()
}

func (e entry) String() string {
	if e.object == nil {
		return "* " + e.text
	}
	var state string
	switch obj := e.object.(type) {
	case *corev1.Pod:
		state = fmt.Sprintf("%s on %s, %s, ready %t", obj.Spec.Containers[0].Image,
			cmp.Or(obj.Spec.NodeName, "no node"), obj.Status.Phase, podstate.Ready(obj))
	case *appsv1.ReplicaSet:
		state = fmt.Sprintf("wants %d, has %d, available %d, generation %d of %d", *obj.Spec.Replicas,
			obj.Status.Replicas, obj.Status.AvailableReplicas, obj.Status.ObservedGeneration, obj.Generation)
	case *batchv1.Job:
		state = fmt.Sprintf("active %d, succeeded %d, failed %d, uncounted %v", obj.Status.Active,
			obj.Status.Succeeded, obj.Status.Failed, obj.Status.UncountedTerminatedPods)
	case *corev1.Node:
		state = fmt.Sprintf("%d taints, attached %v, in use %v", len(obj.Spec.Taints), obj.Status.VolumesAttached,
			obj.Status.VolumesInUse)
	case *storagev1.VolumeAttachment:
		state = fmt.Sprintf("%s to %s, attached %t", *obj.Spec.Source.PersistentVolumeName, obj.Spec.NodeName,
			obj.Status.Attached)
	}
	if e.removed {
		state = "is gone"
	} else if e.object.GetDeletionTimestamp() != nil {
		state += ", terminating"
	}
	return fmt.Sprintf("%s/%s %s %v, %d owners", e.text, e.object.GetName(), state, e.object.GetFinalizers(),
		len(e.object.GetOwnerReferences()))
}
