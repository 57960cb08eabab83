package explain

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// unscheduled examines a Pod that has no node.
func (a *analysis) unscheduled(f *Finding, pod *corev1.Pod) {
	scheduled := conditionOf(pod, corev1.PodScheduled)
	switch {
	case len(pod.Spec.SchedulingGates) > 0:
		var gates []string
		for _, gate := range pod.Spec.SchedulingGates {
			gates = append(gates, gate.Name)
		}
		f.setSummary("Pending, held by the scheduling gate %s", strings.Join(gates, ", "))
		f.setCause(SchedulingGate, pod.CreationTimestamp.Time,
			"Check the controller that is to lift the gate, or remove it from the Pod's spec.schedulingGates.")
	case a.awaitsClaims(f, pod):
		f.setSummary("Pending until it has its volumes")
	case a.awaitsDevices(f, pod):
	case scheduled.Status != corev1.ConditionFalse || scheduled.Reason == corev1.PodReasonSchedulingGated:
		f.setSummary("Pending, and the scheduler %s has not looked at it", pod.Spec.SchedulerName)
		since := lastWritten(pod, false)
		if pod.Spec.SchedulerName != schedulerComponent || !a.lacksRights(f, schedulerComponent, since) {
			a.setCauseAfter(f, IdleController, since, shortGrace,
				"Check that a scheduler of that name is running, or correct the Pod's spec.schedulerName.")
		}
	case strings.HasPrefix(scheduled.Message, "no nodes available"):
		f.setSummary("Pending, and the cluster has no nodes")
		f.setCause(MissingNode, scheduled.LastTransitionTime.Time, noNodesAdvice)
	case pod.Status.NominatedNodeName != "":
		f.escalate(Progressing)
		f.setSummary("Pending, while Pods of lower priority make room on %s", pod.Status.NominatedNodeName)
	case a.lacksDevices(f, pod, scheduled):
	default:
		text, advice := a.explainUnschedulable(pod, scheduled.Message)
		f.setSummary("Pending, %s", text)
		f.setCause(NoNodeFits, scheduled.LastTransitionTime.Time, advice)
	}
}

var (
	// fitMessage matches the PodScheduled message of upstream's scheduler and of Setpoint's. It drops the end, which
	// is about preemption and devices.
	fitMessage   = regexp.MustCompile(`^(\d+/\d+) nodes are available: (.*?)\.(?: (?:preemption:|no new claims|still not schedulable|deallocation).*)?$`)
	insufficient = regexp.MustCompile(`Insufficient ([\w./-]*\w)`)
)

// explainUnschedulable quotes the scheduler's message, and adds by how much the Pod's requests exceed what the nodes
// have.
func (a *analysis) explainUnschedulable(pod *corev1.Pod, scheduled string) (text, advice string) {
	parts := fitMessage.FindStringSubmatch(scheduled)
	if parts == nil {
		return scheduled, "Add a node that suits the Pod."
	}
	text, reasons := parts[1]+" nodes fit: ", parts[2]
	var shortfalls []string
	var tooLarge bool
	for _, lack := range insufficient.FindAllStringSubmatch(reasons, -1) {
		shortfall, beyondAny := a.shortfall(pod, corev1.ResourceName(lack[1]), reasons)
		shortfalls, tooLarge = append(shortfalls, shortfall), tooLarge || beyondAny
	}
	if len(shortfalls) > 0 {
		text += strings.Join(shortfalls, "; ")
		if strings.Count(reasons, ", ") >= len(shortfalls) { // Other nodes were rejected for other reasons.
			text += " (" + reasons + ")"
		}
		if tooLarge {
			return text, "Lower the request, or add a larger node."
		}
		return text, "Lower the request, free some room, or add a node."
	}
	text += reasons
	switch {
	case strings.Contains(reasons, "Pod's node affinity/selector") && len(pod.Spec.NodeSelector) > 0:
		return fmt.Sprintf("%s; it asks for %s", text, labels.Set(pod.Spec.NodeSelector)),
			"Label a node so, or change the Pod's nodeSelector."
	case strings.Contains(reasons, "PersistentVolume's node affinity"):
		return text, "Its volume is tied to certain nodes. Have one of those take Pods again, or delete the claim, " +
			"and its data with it."
	case strings.Contains(reasons, enforcedAffinity):
		return text, "The Pod's scheduler profile keeps it to certain nodes. Add such a node, or change its schedulerName."
	case strings.Contains(reasons, "taint"):
		return text, "Give the Pod a toleration, remove the taint, or add a node."
	case strings.Contains(reasons, "unschedulable"):
		return text, "Uncordon a node, or add one."
	}
	return text, "Loosen what the Pod asks of its node, or add a node that suits it."
}

// shortfall compares a request with the best of the nodes that would otherwise take the Pod.
func (a *analysis) shortfall(pod *corev1.Pod, name corev1.ResourceName, reasons string) (text string, beyondAnyNode bool) {
	request := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[name]
	text = "it asks for " + amount(name, request)
	nodes := a.eligibleNodes(pod, reasons)
	if len(nodes) == 0 {
		return text, false
	}
	largest := slices.MaxFunc(nodes, func(a, b *corev1.Node) int {
		return new(a.Status.Allocatable[name]).Cmp(b.Status.Allocatable[name])
	}).Status.Allocatable[name]
	if request.Cmp(largest) > 0 {
		return text + ", the largest has " + largest.String(), true
	}
	taken, seen := a.requestsByNode()
	if !seen {
		return text + ", which no node has free", false
	}
	free := func(node *corev1.Node) *resource.Quantity {
		rest := node.Status.Allocatable[name].DeepCopy()
		rest.Sub(taken[node.Name][name])
		return &rest
	}
	emptiest := slices.MaxFunc(nodes, func(a, b *corev1.Node) int { return free(a).Cmp(*free(b)) })
	return fmt.Sprintf("%s, the most that is free is %s, on %s", text, free(emptiest), emptiest.Name), false
}

// enforcedAffinity is in the reason for a node that the addedAffinity of a scheduler profile rules out.
const enforcedAffinity = "scheduler-enforced node affinity"

// eligibleNodes returns the nodes that a Pod could run on if they had room. A profile can switch a filter off, so each
// counts only if the scheduler's reasons show that it is at work. It returns none if the profile has an affinity of its
// own, which only the scheduler knows.
func (a *analysis) eligibleNodes(pod *corev1.Pod, reasons string) []*corev1.Node {
	if strings.Contains(reasons, enforcedAffinity) {
		return nil
	}
	byAffinity := strings.Contains(reasons, "node affinity/selector") || strings.Contains(reasons, "[NodeAffinity]")
	byTaints, byCordon := strings.Contains(reasons, "taint"), strings.Contains(reasons, "were unschedulable")
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	nodes, _ := list(a, kinds.Nodes, "", nil)
	return filter(nodes, func(node *corev1.Node) bool {
		matches, _ := affinity.Match(node)
		_, repels := schedulinghelper.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations,
			func(t *corev1.Taint) bool { return t.Effect != corev1.TaintEffectPreferNoSchedule }, true)
		return (matches || !byAffinity) && (!repels || !byTaints) && (!node.Spec.Unschedulable || !byCordon)
	})
}

func (a *analysis) requestsByNode() (map[string]corev1.ResourceList, bool) {
	if a.taken != nil {
		return a.taken, true
	}
	pods, seen := list(a, kinds.Pods, "", nil)
	if !seen {
		return nil, false
	}
	a.taken = map[string]corev1.ResourceList{}
	for _, pod := range pods {
		if node := pod.Spec.NodeName; node != "" && !podstate.Finished(pod) {
			if a.taken[node] == nil {
				a.taken[node] = corev1.ResourceList{}
			}
			for name, request := range resourcehelper.PodRequests(pod,
				resourcehelper.PodResourcesOptions{UseStatusResources: true}) {
				sum := a.taken[node][name]
				sum.Add(request)
				a.taken[node][name] = sum
			}
		}
	}
	return a.taken, true
}

func amount(name corev1.ResourceName, of resource.Quantity) string {
	switch {
	case name != corev1.ResourceCPU:
		return fmt.Sprintf("%s of %s", &of, name)
	case of.MilliValue() <= 1000:
		return of.String() + " CPU"
	}
	return of.String() + " CPUs"
}
