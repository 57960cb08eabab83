package faultsim_test

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/jobstate"
	"github.com/setpoint/setpoint/internal/api/podstate"
)

// rules is what the checks remember.
type rules struct {
	owners  map[types.UID]*account
	served  map[string]*service // by app
	named   map[string]bool     // every Pod's name so far
	tainted map[string]bool     // the nodes that have been, at some time
}

// An account sets the Pods that an owner has made against those that it has needed.
type account struct {
	needed, made      int
	succeeded, failed int
	disturbed         bool
	largest           int // of a ReplicaSet's sizes
}

// A service is the readiness of one workload.
type service struct {
	reached bool // its floor
	// lost Pods were not the controllers' doing, and a controller that lags may not know of them.
	lost int
}

func entryOf[K comparable, V any](m map[K]*V, key K) *V {
	if m[key] == nil {
		m[key] = new(V)
	}
	return m[key]
}

func (w *world) accountOf(child metav1.Object) *account {
	if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
		return entryOf(w.owners, ref.UID)
	}
	return &account{}
}

// check applies the rules that always hold to one change. Old is nil for a new object, and cur for one that is gone.
func (w *world) check(old, cur metav1.Object) {
	if was, is := as[*corev1.Pod](old), as[*corev1.Pod](cur); was != nil || is != nil {
		w.checkPod(was, is)
	}
	if set := as[*appsv1.ReplicaSet](cur); set != nil {
		a, before := entryOf(w.owners, set.UID), 0
		if old != nil {
			before = int(*as[*appsv1.ReplicaSet](old).Spec.Replicas)
		}
		a.needed, a.largest = a.needed+max(0, int(*set.Spec.Replicas)-before), max(a.largest, int(*set.Spec.Replicas))
		if old != nil && w.isScaledInProportion(as[*appsv1.ReplicaSet](old), set) {
			entryOf(w.served, set.Labels["app"]).lost += max(0, before-int(*set.Spec.Replicas))
		}
	}
	// A Deployment goes by what its ReplicaSets report, so it cannot keep Pods that it has never heard were ready.
	if d := as[*appsv1.Deployment](cur); d != nil && min(int(d.Status.AvailableReplicas), w.meantToStay(d.Name)) >= w.workloads[d.Name].floor {
		entryOf(w.served, d.Name).reached = true
	}
	if node := as[*corev1.Node](cur); node != nil && len(node.Spec.Taints) > 0 {
		w.tainted[node.Name] = true
	}
	if job := as[*batchv1.Job](cur); job != nil {
		w.checkJob(as[*batchv1.Job](old), job)
	}
}

// meantToStay counts the reported Pods of a Deployment, less those that it gave up before it heard of them.
func (w *world) meantToStay(app string) (count int) {
	for _, obj := range w.objects["replicasets"] {
		if set := obj.(*appsv1.ReplicaSet); set.Labels["app"] == app {
			count += int(min(*set.Spec.Replicas, set.Status.AvailableReplicas))
		}
	}
	return count
}

// isScaledInProportion picks out a Deployment that is scaled in mid-rollout. Its ReplicaSets then share the change,
// whichever of them serves.
func (w *world) isScaledInProportion(old, cur *appsv1.ReplicaSet) bool {
	const sizedFor = "deployment.kubernetes.io/desired-replicas"
	for _, obj := range w.objects["replicasets"] {
		if other := obj.(*appsv1.ReplicaSet); other.UID != cur.UID && other.Labels["app"] == cur.Labels["app"] && max(*other.Spec.Replicas, other.Status.Replicas) > 0 {
			return old.Annotations[sizedFor] != cur.Annotations[sizedFor]
		}
	}
	return false
}

func as[T metav1.Object](obj metav1.Object) T {
	typed, _ := obj.(T)
	return typed
}

func isActive(pod *corev1.Pod) bool  { return pod != nil && podstate.Active(pod) }
func isServing(pod *corev1.Pod) bool { return isActive(pod) && podstate.Ready(pod) }

func (w *world) checkPod(old, cur *corev1.Pod) {
	if old == nil {
		w.checkNewPod(cur)
		return
	}
	a := w.accountOf(old)
	if isActive(old) && !isActive(cur) && w.isDoomed(old) {
		a.needed, a.disturbed = a.needed+1, true
	}
	if cur != nil && !podstate.Finished(old) && cur.Status.Phase == corev1.PodSucceeded {
		a.succeeded++
	} else if !podstate.Finished(old) && (cur == nil || cur.Status.Phase == corev1.PodFailed) {
		a.failed++
	}
	if cur != nil && old.Spec.NodeName == "" && cur.Spec.NodeName != "" {
		w.checkRoom(cur.Spec.NodeName)
	}
	if isServing(old) != isServing(cur) {
		w.checkAvailability(old, isServing(old))
	}
}

// checkNewPod holds that no Pod is made twice for one need, and that a rollout stays within its surge.
func (w *world) checkNewPod(pod *corev1.Pod) {
	app, owner, a := pod.Labels["app"], w.ownerOf(pod), w.accountOf(pod)
	wanted := w.workloads[app]
	// No client can take a request back. If a create arrives after its repetition has been deleted, it is stored.
	if w.named[pod.Name] && wanted.resource != "statefulsets" {
		w.log("a delayed create has outlived the Pod that it made")
		w.doomed[string(pod.UID)], a.made, a.disturbed = true, a.made+1, true
		a.needed++
		return
	}
	w.named[pod.Name] = true
	if a.made++; owner == nil {
		return
	}
	siblings := w.pods(func(other *corev1.Pod) bool {
		return isActive(other) && !w.isDoomed(other) && w.ownerOf(other) == owner
	})
	switch owner.(type) {
	case *appsv1.ReplicaSet:
		if a.made > a.needed || len(siblings) > a.largest {
			w.breach("%s has made %d Pods and has %d, though it has needed only %d, and %d at a time", owner.GetName(), a.made, len(siblings), a.needed, a.largest)
		}
	case *batchv1.Job:
		if a.made > wanted.replicas+a.needed {
			w.breach("the Job %s has made %d Pods for %d completions and %d losses", app, a.made, wanted.replicas, a.needed)
		}
	case *appsv1.DaemonSet:
		if slices.ContainsFunc(siblings, func(other *corev1.Pod) bool { return other != pod && meantFor(other) == meantFor(pod) }) {
			w.breach("the DaemonSet %s has two Pods for %s", app, meantFor(pod))
		}
	}
	if wanted.resource == "deployments" {
		siblings = w.pods(func(other *corev1.Pod) bool {
			return isActive(other) && !w.isDoomed(other) && other.Labels["app"] == app
		})
	}
	if len(siblings) > wanted.ceiling {
		w.breach("%s has %d Pods, and may have %d", app, len(siblings), wanted.ceiling)
	}
}

func meantFor(daemon *corev1.Pod) string {
	return daemon.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
}

func (w *world) checkAvailability(pod *corev1.Pod, stopped bool) {
	app := pod.Labels["app"]
	s, floor := entryOf(w.served, app), w.workloads[app].floor
	if w.workloads[app].resource == "daemonsets" {
		floor -= nodes - w.nodesFor(app)
	}
	ready := len(w.pods(func(other *corev1.Pod) bool { return other.Labels["app"] == app && isServing(other) }))
	switch {
	case !stopped:
		s.reached = s.reached || ready >= floor && w.workloads[app].resource != "deployments"
	case w.isDoomed(pod):
		s.lost++
	case s.reached && ready+s.lost < floor:
		w.breach("%s was taken away, which leaves %s %d ready Pods of the %d that it must keep (%d were lost)", pod.Name, app, ready, floor, s.lost)
	}
}

// nodesFor counts those that a DaemonSet is meant for. It starts no Pod on a node that is out of reach, and may hear late that it is back.
func (w *world) nodesFor(app string) (count int) {
	for name := range w.objects["nodes"] {
		daemons := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == app && isActive(pod) && meantFor(pod) == name })
		if len(daemons) > 0 || !w.tainted[name] {
			count++
		}
	}
	return count
}

func (w *world) checkRoom(name string) {
	node, exists := w.objects["nodes"][name].(*corev1.Node)
	var asked resource.Quantity
	for _, pod := range w.pods(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == name && !podstate.Finished(pod) }) {
		asked.Add(*pod.Spec.Containers[0].Resources.Requests.Memory())
	}
	if exists && asked.Cmp(*node.Status.Allocatable.Memory()) > 0 {
		w.breach("the Pods on %s ask for %s", name, &asked)
	}
}

func (w *world) checkJob(old, cur *batchv1.Job) {
	a, status := entryOf(w.owners, cur.UID), cur.Status
	succeeded, failed := int(status.Succeeded), int(status.Failed)
	if old != nil && (status.Succeeded < old.Status.Succeeded || status.Failed < old.Status.Failed) {
		w.breach("the counts of the Job %s have fallen", cur.Name)
	}
	if succeeded > a.succeeded || succeeded+failed > a.made || failed > 0 && !a.disturbed {
		w.breach("the Job %s counts %d successes and %d failures, and its Pods are %+v", cur.Name, succeeded, failed, *a)
	}
}

// isProtected reports whether the garbage collector must leave an object alone.
func (w *world) isProtected(resource, name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	obj := w.objects[resource][name]
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		return false
	}
	owner := w.ownerOf(obj)
	return len(obj.GetOwnerReferences()) == 0 || owner != nil && !slices.Contains(owner.GetFinalizers(), metav1.FinalizerDeleteDependents)
}

// unsettled says what is not yet as the user wants it, or returns "".
func (w *world) unsettled() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	for resource, objects := range w.objects {
		for name, obj := range objects {
			switch {
			case obj.GetDeletionTimestamp() != nil:
				return fmt.Sprintf("%s/%s is still being deleted", resource, name)
			case len(obj.GetOwnerReferences()) > 0 && w.ownerOf(obj) == nil:
				return fmt.Sprintf("%s/%s has outlived its owner", resource, name)
			case resource == "nodes" && len(obj.(*corev1.Node).Spec.Taints) > 0:
				return name + " is still tainted"
			}
		}
	}
	for name, wanted := range w.workloads {
		obj := w.objects[wanted.resource][name]
		if (obj == nil) != wanted.deleted {
			return fmt.Sprintf("%s is there or gone against the user's wish", name)
		}
		if obj != nil {
			if why := w.unfinished(obj, wanted); why != "" {
				return wanted.resource + "/" + name + " " + why
			}
		}
	}
	return ""
}

func (w *world) unfinished(obj metav1.Object, wanted workload) string {
	pods := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == wanted.name && isActive(pod) })
	want, fit := wanted.replicas, 2*len(w.objects["nodes"])
	var reported int32
	var observed int64
	switch obj := obj.(type) {
	case *batchv1.Job:
		return w.unfinishedJob(obj, wanted, len(pods))
	case *appsv1.Deployment:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.ReplicaSet:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.StatefulSet:
		reported, observed = obj.Status.AvailableReplicas, obj.Status.ObservedGeneration
	case *appsv1.DaemonSet:
		reported, observed, want = obj.Status.NumberAvailable, obj.Status.ObservedGeneration, len(w.objects["nodes"])
	}
	if !wanted.hungry || fit > want {
		fit = want
	}
	ready := 0
	for _, pod := range pods {
		if isServing(pod) && w.objects["nodes"][pod.Spec.NodeName] != nil && pod.Spec.Containers[0].Image == fmt.Sprint("app:", wanted.version) {
			ready++
		}
	}
	if len(pods) != want || ready != fit || int(reported) != fit || observed != obj.GetGeneration() {
		return fmt.Sprintf("has %d of %d Pods, of which %d of %d are ready and up to date, and reports %d at generation %d of %d", len(pods), want, ready, fit, reported, observed, obj.GetGeneration())
	}
	return ""
}

func (w *world) unfinishedJob(job *batchv1.Job, wanted workload, active int) string {
	a, succeeded, failed := w.owners[job.UID], int(job.Status.Succeeded), int(job.Status.Failed)
	finished := jobstate.Condition(job, batchv1.JobComplete) != nil
	counted := succeeded >= wanted.replicas
	switch {
	case !a.disturbed:
		counted = succeeded == wanted.replicas && a.made == succeeded && a.succeeded == succeeded
	// Under the other policy a Pod counts as failed once it is deleted, however it then ends.
	case strings.Contains(wanted.extra, "podReplacementPolicy"):
		counted = a.succeeded == wanted.replicas && succeeded == a.succeeded && failed == a.failed
	}
	if !finished || !counted || active > 0 {
		return fmt.Sprintf("counts %d successes and %d failures (finished: %t), and its Pods are %+v with %d active", succeeded, failed, finished, *a, active)
	}
	if held := w.pods(func(pod *corev1.Pod) bool { return pod.Labels["app"] == job.Name && len(pod.Finalizers) > 0 }); len(held) > 0 {
		return "still holds " + held[0].Name
	}
	return ""
}
