package explain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
	"github.com/setpoint/setpoint/internal/controllers/tainteviction"
)

// A failure is a workload's ReplicaFailure condition. A controller keeps its back-off in memory, so this condition is
// the only sign of one.
type failure struct {
	reason, message string
	since           time.Time
}

func (r failure) refusal() refusal {
	if slices.Contains(refusalReasons, r.reason) {
		return refusal{r.message, r.since}
	}
	return refusal{}
}

const retryAdvice = " The next try is within 5 minutes, or at once after a change of the spec."

var backOffAdvice = map[string]string{
	podcontrol.PodsFailing:   "Remove what makes the Pods fail.",
	podcontrol.PodsDeleted:   "Find what deletes the Pods: their events tell, and so does setpoint trace." + retryAdvice,
	podcontrol.PodsPending:   "Check the number of Pods that it asks for, or add nodes.",
	podcontrol.CreateBackOff: "Find what deletes them: setpoint trace tells." + retryAdvice,
}

// backsOff reports whether the controller has slowed its creates. If so, it sets the cause and follows the reason.
func (a *analysis) backsOff(f *Finding, c evaluation, r failure, template *corev1.PodSpec) bool {
	advice, known := backOffAdvice[r.reason]
	if !known || r.message == "" {
		return false
	}
	message := r.message
	if rest, found := strings.CutPrefix(message, "New "); found {
		message = "new " + rest
	}
	f.Summary += "; " + message
	// All Pods are up, but have not yet run for long enough to end the back-off.
	if f.State == Settled && r.reason != podcontrol.CreateBackOff {
		f.escalate(Progressing)
		return true
	}
	f.setCause(BackOff, r.since, advice)
	if r.reason == podcontrol.PodsFailing {
		f.waitFor(a.latestFailure(c))
	}
	if r.reason != podcontrol.CreateBackOff && template.NodeName != "" {
		a.namedNode(f, template, r.since)
	}
	return true
}

// namedNode checks the node that a template sets in nodeName. Such Pods bypass the scheduler, which would have kept
// them off a missing or tainted node.
func (a *analysis) namedNode(f *Finding, template *corev1.PodSpec, since time.Time) {
	node, known := get(a, kinds.Nodes, "", template.NodeName)
	if known == absent {
		f.waitFor(missingNode(template.NodeName, since))
	}
	if known != present {
		return
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(a.now)}, Spec: *template}
	for _, taint := range node.Spec.Taints {
		alone := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{taint}}}
		if deadline, limited := tainteviction.Deadline(pod, alone, a.now); limited && deadline.Sub(a.now) < longGrace {
			f.addNote("its template names the node %s, whose taint %s evicts each Pod", node.Name, taint.ToString())
			f.Advice = "Take nodeName out of the template, give it a toleration, or remove the taint."
			return
		}
	}
}
