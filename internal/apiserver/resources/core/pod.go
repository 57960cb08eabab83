package core

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var pods = &registry.Kind[*corev1.Pod]{
	Resource:   "pods",
	FastPath:   true,
	ShortNames: []string{"po"},
	Categories: []string{"all"},
	Default: func(pod *corev1.Pod) {
		podspec.DefaultPod(pod)
		defaultPodIPs(&pod.Status)
	},
	DefaultGated: func(pod *corev1.Pod, set features.Set) {
		podspec.DefaultGated(&pod.Spec, set)
		// With the fix, preparePod does this, after admission.
		if set.Enabled(features.PodLevelResources) && !set.Enabled(features.PodLevelResourcesFixDefaulting) {
			podspec.DefaultPodResources(pod, set)
		}
	},
	Drop: func(at check.Field, pod *corev1.Pod) {
		podspec.Drop(at.Child("spec"), &pod.Spec)
		dropFromPodStatus(at.Child("status"), &pod.Status)
	},
	PrepareCreate: preparePod,
	PrepareUpdate: func(ctx context.Context, pod, old *corev1.Pod) {
		if pod.Spec.Resources == nil && features.From(ctx).Enabled(features.PodLevelResourcesFixDefaulting) {
			pod.Spec.Resources = old.Spec.Resources // a client from before the field has left it out
		}
	},
	// A Pod that was made without PodGeneration never gets one.
	Generation:     func(pod, old *corev1.Pod) bool { return old.Generation > 0 && !objectwalk.Equal(&pod.Spec, &old.Spec) },
	Validate:       check.Rules(podspec.ValidatePod),
	ValidateCreate: check.Rules(validateNewPod),
	ValidateUpdate: check.UpdateRules(validatePodUpdate),
	Warn: func(pod *corev1.Pod, set features.Set) []string {
		if pod.ResourceVersion != "" { // it is programs that update Pods, and often
			return nil
		}
		return append(podspec.NameWarnings(pod),
			podspec.Warnings(nil, &corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}, set)...)
	},
	Grace:               podGrace,
	DeleteReturnsObject: true,
	Fields:              podFields,
	IndexedField:        "spec.nodeName",
	Columns:             podColumns,
	Status: &registry.Status[*corev1.Pod]{
		Prepare: preparePodStatus, PrepareGated: keepQOSClass,
		Validate: check.UpdateRules(validatePodStatus), Warn: podStatusWarnings,
		Ignores: []string{"metadata.ownerReferences", "metadata.deletionTimestamp"},
	},
	Routes: func(s *registry.Storage[*corev1.Pod]) registry.Routes {
		return registry.Routes{
			"binding":             bindingRoute{s},
			"../bindings":         bindingsRoute{bindingRoute{s}},
			"ephemeralcontainers": s.PartRoute(ephemeralContainersFor(s.Env.Features)),
			"eviction":            evictionRoute{s},
			"log":                 logRoute{containerRoute{s, &corev1.Pod{}, "read the logs of"}},
			"exec":                streamRoute{containerRoute{s, &corev1.PodExecOptions{}, "run a command in"}},
			"attach":              streamRoute{containerRoute{s, &corev1.PodAttachOptions{}, "attach to"}},
			"portforward":         streamRoute{containerRoute{s, &corev1.PodPortForwardOptions{}, "forward a port to"}},
			"proxy": podProxyRoute{
				refusedProxy{&corev1.PodProxyOptions{}}, containerRoute{pods: s, action: "proxy to"},
			},
			"resize": s.PartRoute(resize(s.Env.Features)),
		}
	},
}

func preparePod(ctx context.Context, pod *corev1.Pod) {
	set := features.From(ctx)
	if !set.Enabled(features.PodGeneration) {
		pod.Generation = 0
	}
	if set.Enabled(features.PodLevelResourcesFixDefaulting) {
		podspec.DefaultPodResources(pod, set)
	}
	pod.Status.Phase, pod.Status.QOSClass = corev1.PodPending, podspec.QOSClass(&pod.Spec)
	if len(pod.Spec.SchedulingGates) > 0 {
		setCondition(pod, corev1.PodScheduled, corev1.ConditionFalse, corev1.PodReasonSchedulingGated,
			"Scheduling is blocked due to non-empty scheduling gates")
	}
	podspec.MergeLabelKeys(pod, set)
	for _, text := range podspec.AdoptAppArmorAnnotations(pod) {
		warning.AddWarning(ctx, "", text)
	}
	if set.Enabled(features.AppArmorAnnotationsFromFields) {
		podspec.AnnotateAppArmorProfiles(pod)
	}
}

// setCondition sets one condition and leaves the others where they are.
func setCondition(pod *corev1.Pod, kind corev1.PodConditionType, status corev1.ConditionStatus, reason, message string) {
	next := corev1.PodCondition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
	if i < 0 {
		pod.Status.Conditions = append(pod.Status.Conditions, next)
		return
	}
	if last := pod.Status.Conditions[i]; last.Status == status {
		next.LastTransitionTime = last.LastTransitionTime
	}
	pod.Status.Conditions[i] = next
}

func validateNewPod(at check.Field, pod *corev1.Pod) {
	at.Child("spec", "ephemeralContainers").ForbidIf(len(pod.Spec.EphemeralContainers) > 0,
		"cannot be set on create; use the ephemeralcontainers subresource")
	at.Child("spec", "nodeName").ForbidIf(pod.Spec.NodeName != "" && len(pod.Spec.SchedulingGates) > 0,
		"cannot be set until all schedulingGates have been cleared")
	podspec.ValidateProfilesAgree(at.Child("spec"), pod.Annotations, &pod.Spec)
}

func podGrace(pod *corev1.Pod, requested *int64) int64 {
	if pod.Spec.NodeName == "" || podFinished(pod) {
		return 0 // nothing runs, so there is nothing to wait for
	}
	seconds := ptr.Deref(requested,
		ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	if seconds < 0 {
		return 1
	}
	return seconds
}
