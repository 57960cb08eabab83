package explain

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// resize examines the in-place resize of a running Pod. Before Kubernetes 1.33 a field held what two conditions do now.
func (a *analysis) resize(f *Finding, pod *corev1.Pod) {
	pending, inProgress := conditionOf(pod, corev1.PodResizePending), conditionOf(pod, corev1.PodResizeInProgress)
	since := lastWritten(pod, false)
	if pending.Status == corev1.ConditionTrue {
		since = pending.LastTransitionTime.Time
	}
	detail := cmp.Or(pending.Message, "its node "+pod.Spec.NodeName+" lacks room")
	switch state := cmp.Or(pending.Reason, string(pod.Status.Resize)); {
	case state == corev1.PodReasonInfeasible:
		f.setSummary("Running with its old resources, because its resize is infeasible: %s", detail)
		f.setCause(Resize, since, "Ask for less, or replace the Pod so that it is scheduled to a larger node.")
	case state == corev1.PodReasonDeferred:
		f.setSummary("Running with its old resources, because its resize is deferred: %s", detail)
		f.setCause(Resize, since, "Make room on its node, or ask for less. The resize goes on as soon as it fits.")
	case inProgress.Reason == corev1.PodReasonError:
		f.setSummary("Running, and its resize fails: %s", inProgress.Message)
		f.setCause(Resize, inProgress.LastTransitionTime.Time, "Correct that, or read the kubelet's log on "+pod.Spec.NodeName+".")
	case state != "" || inProgress.Status == corev1.ConditionTrue:
		f.setSummary("Running, and being resized")
		f.escalate(Progressing)
	}
}

const checkResizer = "Check that the resizer of the volume's CSI driver is running, and read its log."

// expansion reports whether a bound claim has less storage than it asks for.
func (a *analysis) expansion(f *Finding, claim *corev1.PersistentVolumeClaim) bool {
	wanted, has := claim.Spec.Resources.Requests.Storage(), claim.Status.Capacity.Storage()
	if has.IsZero() || wanted.Cmp(*has) <= 0 {
		return false
	}
	find := func(types ...corev1.PersistentVolumeClaimConditionType) *corev1.PersistentVolumeClaimCondition {
		for _, c := range claim.Status.Conditions {
			if c.Status == corev1.ConditionTrue && slices.Contains(types, c.Type) {
				return &c
			}
		}
		return nil
	}
	f.setSummary("it has %s of the %s that it asks for", has, wanted)
	f.escalate(Progressing)
	since := lastWritten(claim, false)
	if c := find(corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError); c != nil {
		f.Summary += ": " + c.Message
		f.setCause(UnchangedVolume, since, "Correct that, or ask for less.")
	} else if c := find(corev1.PersistentVolumeClaimFileSystemResizePending); c != nil {
		f.Summary += ": its volume has grown, and its file system grows when a node mounts it"
		a.setCauseAfter(f, UnchangedVolume, c.LastTransitionTime.Time, 2*longGrace, "Start a Pod that uses it, or restart the one that does.")
	} else if failure := a.latestWarning(claim, "VolumeResizeFailed"); failure != nil && !lastSeen(failure).Before(since) {
		f.Summary += ": " + failure.Message
		f.setCause(UnchangedVolume, since, "Correct that, or ask for less.")
	} else if find(corev1.PersistentVolumeClaimResizing) != nil {
		f.Summary += ", and its driver is expanding it"
	} else {
		f.Summary += ", and no driver has begun to expand it"
		a.setCauseAfter(f, UnchangedVolume, since, longGrace, checkResizer+" Some drivers cannot expand a volume at all.")
	}
	return true
}

// modification examines the change of a bound claim's VolumeAttributesClass.
func (a *analysis) modification(f *Finding, claim *corev1.PersistentVolumeClaim) {
	wanted := ptr.Deref(claim.Spec.VolumeAttributesClassName, "")
	if wanted == "" || wanted == ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, "") {
		return
	}
	f.setSummary("its volume does not have the attributes of the class %s yet", wanted)
	switch since := lastWritten(claim, false); ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).Status {
	case corev1.PersistentVolumeClaimModifyVolumeInProgress:
		f.escalate(Progressing)
	case corev1.PersistentVolumeClaimModifyVolumeInfeasible:
		f.setSummary("its driver refuses the attributes of the class %s", wanted)
		f.setCause(UnchangedVolume, since, "Name another VolumeAttributesClass.")
	default:
		a.setCauseAfter(f, UnchangedVolume, since, longGrace, "Create that VolumeAttributesClass if it is missing. "+checkResizer)
	}
}
