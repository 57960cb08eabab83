package statefulset

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/shared/podcontrol"
)

func (r *setState) podName(ordinal int) string { return r.set.Name + "-" + strconv.Itoa(ordinal) }

// ordinalIn parses the 3 in "web-3". It rejects other spellings, such as "web-03", so that no two names share an
// ordinal.
func ordinalIn(name, stem string) (ordinal int, numbered bool) {
	digits, found := strings.CutPrefix(name, stem+"-")
	ordinal, err := strconv.Atoi(digits)
	return ordinal, found && err == nil && ordinal >= 0 && strconv.Itoa(ordinal) == digits
}

func (r *setState) identityLabels(ordinal int) labels.Set {
	return labels.Set{appsv1.StatefulSetPodNameLabel: r.podName(ordinal), appsv1.PodIndexLabel: strconv.Itoa(ordinal)}
}

// restoreLabels puts back the labels by which Services pick out one Pod.
func (r *setState) restoreLabels(m *replica) []control.Write {
	identity := r.identityLabels(m.ordinal)
	if !podstate.Active(m.Pod) || labels.SelectorFromValidatedSet(identity).Matches(labels.Set(m.Labels)) {
		return nil
	}
	return []control.Write{r.withEvents(kinds.Pods.Update(m.Pod, func(pod *corev1.Pod) {
		pod.Labels = labels.Merge(pod.Labels, identity)
	}))}
}

// ensurePod returns the next step towards a Pod for an ordinal that has none: first its claims, then the Pod.
func (r *setState) ensurePod(v control.View, ordinal int) step {
	name := r.podName(ordinal)
	switch existing, taken := watchedPods.Get(v, r.set.Namespace, name); {
	case taken && metav1.IsControlledBy(existing, r.set): // it arrived after the set's Pods were read
		return waitFor(existing, "is new")
	case taken:
		return waitFor(existing, "exists, but does not belong to this StatefulSet")
	case r.backOff.Waiting(name) > 0:
		return step{why: "Pod " + name + " keeps being lost, so its replacement waits"}
	}
	if s := r.ensureClaims(v, ordinal); len(s.waiting) > 0 {
		return s
	}
	pod := r.newPod(ordinal)
	s := waitFor(pod, "is missing")
	s.writes = []control.Write{r.withEvents(podcontrol.CreateWithoutEvents(pod, name))}
	return s
}

func (r *setState) newPod(ordinal int) *corev1.Pod {
	revision := r.history.Latest
	if r.belowPartition(ordinal) {
		revision = r.current
	}
	pod := podstate.FromTemplate(r.history.Template(revision), r.set, kinds.StatefulSets.ControlledBy(r.set))
	pod.Name = r.podName(ordinal)
	pod.Labels = labels.Merge(pod.Labels, r.identityLabels(ordinal))
	pod.Labels[history.RevisionLabel] = revision
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, r.set.Spec.ServiceName

	var claimed []corev1.Volume
	for template := range r.claimTemplates {
		source := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: r.claimName(template, ordinal)}
		claimed = append(claimed, corev1.Volume{
			Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: source},
		})
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(own corev1.Volume) bool {
			return own.Name == template.Name
		})
	}
	pod.Spec.Volumes = append(claimed, pod.Spec.Volumes...)
	return pod
}

// withEvents adds upstream's events to a write of a Pod.
func (r *setState) withEvents(w control.Write) control.Write {
	reason := map[control.Verb]string{control.Create: "Create", control.Update: "Update", control.Delete: "Delete"}[w.Verb]
	action := fmt.Sprintf("%s Pod %s in StatefulSet %s", w.Verb, w.Target.Name, r.set.Name)
	return w.OnSuccess(control.Normal("Successful"+reason, action+" successful")).
		OnFailure(control.Warning("Failed"+reason, action+" failed error: "+control.Cause))
}
