package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// podResizeValidator refuses a resize that the Pod's node could not carry out even if it ran nothing else.
func podResizeValidator(env *Env) plugin {
	if !env.Features.Enabled(features.PodResizeValidator) {
		return plugin{}
	}
	return plugin{validate: func(_ context.Context, r request) error {
		pod, old, ok := updated[*corev1.Pod](r, "resize")
		if !ok || pod.Spec.NodeName == "" || objectwalk.Equal(&pod.Spec, &old.Spec) {
			return nil
		}
		node, err := nodeOf(env, r, pod)
		if err != nil {
			return err
		}
		if system := cmp.Or(node.Labels[corev1.LabelOSStable], string(corev1.Linux)); system != string(corev1.Linux) {
			return withCause("UnsupportedPlatform", r.forbid("only Linux nodes resize Pods, and %q runs %s", node.Name, system))
		}
		var lacking []string
		requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			if asked, has := requests[name], node.Status.Allocatable[name]; asked.Cmp(has) > 0 {
				lacking = append(lacking, fmt.Sprintf("%s, requested: %s, allocatable: %s", name, &asked, &has))
			}
		}
		if len(lacking) > 0 {
			return withCause("NodeCapacity",
				r.forbid("node didn't have enough allocatable resources: %s", strings.Join(lacking, "; ")))
		}
		return nil
	}}
}

// withCause adds to a refusal the cause by which autoscalers tell it from others.
func withCause(cause metav1.CauseType, refusal error) error {
	if status, ok := errors.AsType[*apierrors.StatusError](refusal); ok && status.ErrStatus.Details != nil {
		status.ErrStatus.Details.Causes = append(status.ErrStatus.Details.Causes, metav1.StatusCause{Type: cause})
	}
	return refusal
}
