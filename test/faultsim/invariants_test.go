package faultsim_test

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

// invariantState holds the state that the checks of the invariants need.
type invariantState struct {
	owners  map[types.UID]*podCounts
	served  map[string]*availability // by app
	named   map[string]bool          // every Pod's name so far
	tainted map[string]bool          // the nodes that have ever been tainted
	// outOfService are the nodes that the user has ever declared so.
	outOfService map[string]bool
}

// A podCounts compares the Pods that an owner has created with those that it has needed.
type podCounts struct {
	needed, made      int
	succeeded, failed int
	disturbed         bool
	largest           int // the most replicas that a ReplicaSet has asked for
}

// An availability tracks how many of a workload's Pods must stay ready.
type availability struct {
	reached bool // The workload has reached its floor of ready Pods.
	// lost counts the ready Pods that went through no fault of the controllers. A controller that lags may not know
	// of them.
	lost int
}

func entryOf[K comparable, V any](m map[K]*V, key K) *V {
	if m[key] == nil {
		m[key] = new(V)
	}
	return m[key]
}

func (w *model) podCountsOf(child metav1.Object) *podCounts {
	if ref := metav1.GetControllerOfNoCopy(child); ref != nil {
		return entryOf(w.owners, ref.UID)
	}
	return &podCounts{}
}

// check tests the safety invariants on one change. old is nil for a new object, and cur is nil for a deleted one. The
// caller holds mu.
func (w *model) check(old, cur metav1.Object) {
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
	// A Deployment acts on what its ReplicaSets report, so it cannot be expected to keep Pods that it never saw
	// ready.
	d := as[*appsv1.Deployment](cur)
	if d != nil && min(int(d.Status.AvailableReplicas), w.meantToStay(d.Name)) >= w.workloads[d.Name].floor {
		entryOf(w.served, d.Name).reached = true
	}
	if node := as[*corev1.Node](cur); node != nil && len(node.Spec.Taints) > 0 {
		w.tainted[node.Name] = true
	}
	if job := as[*batchv1.Job](cur); job != nil {
		w.checkJob(as[*batchv1.Job](old), job)
	}
	w.checkVolumes(old, cur)
}

// meantToStay counts the available Pods that a Deployment's ReplicaSets report, less those that it has already scaled
// down.
func (w *model) meantToStay(app string) (count int) {
	for _, obj := range w.objects["replicasets"] {
		if set := obj.(*appsv1.ReplicaSet); set.Labels["app"] == app {
			count += int(min(*set.Spec.Replicas, set.Status.AvailableReplicas))
		}
	}
	return count
}

// isScaledInProportion reports whether the change comes from scaling a Deployment during a rollout. Its ReplicaSets
// then share the change in proportion, regardless of which one has the ready Pods.
func (w *model) isScaledInProportion(old, cur *appsv1.ReplicaSet) bool {
	const sizedFor = "deployment.kubernetes.io/desired-replicas"
	for _, obj := range w.objects["replicasets"] {
		other := obj.(*appsv1.ReplicaSet)
		if other.UID != cur.UID && other.Labels["app"] == cur.Labels["app"] &&
			max(*other.Spec.Replicas, other.Status.Replicas) > 0 {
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

func (w *model) checkPod(old, cur *corev1.Pod) {
	if old == nil {
		w.checkNewPod(cur)
		return
	}
	a := w.podCountsOf(old)
	if isActive(old) && !isActive(cur) && w.isDisrupted(old) {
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

// checkNewPod checks that no Pod is created twice for one need, and that a rollout stays within its surge.
func (w *model) checkNewPod(pod *corev1.Pod) {
	app, owner, a := pod.Labels["app"], w.ownerOf(pod), w.podCountsOf(pod)
	wanted := w.workloads[app]
	// A client cannot take a request back. A delayed create that arrives after the Pod of its retry was deleted is
	// stored.
	if w.named[pod.Name] && wanted.resource != "statefulsets" {
		w.log("a delayed create has outlived the Pod that it made")
		w.disrupted[string(pod.UID)], a.made, a.disturbed = true, a.made+1, true
		a.needed++
		return
	}
	w.named[pod.Name] = true
	a.made++
	if owner == nil {
		return
	}
	siblings := w.pods(func(other *corev1.Pod) bool {
		return isActive(other) && !w.isDisrupted(other) && w.ownerOf(other) == owner
	})
	switch owner.(type) {
	case *appsv1.ReplicaSet:
		if a.made > a.needed || len(siblings) > a.largest {
			w.addViolation("%s has made %d Pods and has %d, though it has needed only %d, and %d at a time", owner.GetName(),
				a.made, len(siblings), a.needed, a.largest)
		}
	case *batchv1.Job:
		if a.made > wanted.replicas+a.needed {
			w.addViolation("the Job %s has made %d Pods for %d completions and %d losses", app, a.made, wanted.replicas, a.needed)
		}
	case *appsv1.DaemonSet:
		if slices.ContainsFunc(siblings, func(other *corev1.Pod) bool {
			return other != pod && meantFor(other) == meantFor(pod)
		}) {
			w.addViolation("the DaemonSet %s has two Pods for %s", app, meantFor(pod))
		}
	}
	if wanted.resource == "deployments" {
		siblings = w.pods(func(other *corev1.Pod) bool {
			return isActive(other) && !w.isDisrupted(other) && other.Labels["app"] == app
		})
	}
	if len(siblings) > wanted.ceiling {
		w.addViolation("%s has %d Pods, and may have %d", app, len(siblings), wanted.ceiling)
	}
}

func meantFor(daemon *corev1.Pod) string {
	return daemon.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchFields[0].Values[0]
}

func (w *model) checkAvailability(pod *corev1.Pod, stopped bool) {
	app := pod.Labels["app"]
	s, floor := entryOf(w.served, app), w.workloads[app].floor
	if w.workloads[app].resource == "daemonsets" {
		floor -= nodes - w.nodesFor(app)
	}
	ready := len(w.pods(func(other *corev1.Pod) bool { return other.Labels["app"] == app && isServing(other) }))
	switch {
	case !stopped:
		s.reached = s.reached || ready >= floor && w.workloads[app].resource != "deployments"
	case w.isDisrupted(pod):
		s.lost++
	case s.reached && ready+s.lost < floor:
		w.addViolation("%s was taken away, which leaves %s %d ready Pods of the %d that it must keep (%d were lost)",
			pod.Name, app, ready, floor, s.lost)
	}
}

// nodesFor counts the nodes on which a DaemonSet must have a Pod. It starts none on an unreachable node, and may
// learn late that the node is back.
func (w *model) nodesFor(app string) (count int) {
	for name := range w.objects["nodes"] {
		daemons := w.pods(func(pod *corev1.Pod) bool {
			return pod.Labels["app"] == app && isActive(pod) && meantFor(pod) == name
		})
		if len(daemons) > 0 || !w.tainted[name] {
			count++
		}
	}
	return count
}

func (w *model) checkRoom(name string) {
	node, exists := w.objects["nodes"][name].(*corev1.Node)
	var asked resource.Quantity
	for _, pod := range w.pods(func(pod *corev1.Pod) bool { return pod.Spec.NodeName == name && !podstate.Finished(pod) }) {
		asked.Add(*pod.Spec.Containers[0].Resources.Requests.Memory())
	}
	if exists && asked.Cmp(*node.Status.Allocatable.Memory()) > 0 {
		w.addViolation("the Pods on %s ask for %s", name, &asked)
	}
}

func (w *model) checkJob(old, cur *batchv1.Job) {
	a, status := entryOf(w.owners, cur.UID), cur.Status
	succeeded, failed := int(status.Succeeded), int(status.Failed)
	if old != nil && (status.Succeeded < old.Status.Succeeded || status.Failed < old.Status.Failed) {
		w.addViolation("the counts of the Job %s have fallen", cur.Name)
	}
	if succeeded > a.succeeded || succeeded+failed > a.made || failed > 0 && !a.disturbed {
		w.addViolation("the Job %s counts %d successes and %d failures, and its Pods are %+v", cur.Name, succeeded, failed, *a)
	}
}

// isProtected reports whether the garbage collector must leave an object alone.
func (w *model) isProtected(resource, name string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	obj := w.objects[resource][name]
	if obj == nil || obj.GetDeletionTimestamp() != nil {
		return false
	}
	owner := w.ownerOf(obj)
	return len(obj.GetOwnerReferences()) == 0 ||
		owner != nil && !slices.Contains(owner.GetFinalizers(), metav1.FinalizerDeleteDependents)
}
