package admission

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// runtimeClass gives a Pod the overhead, node selector and tolerations of its RuntimeClass.
func runtimeClass(env *Env) plugin {
	withClass := func(do func(request, *corev1.PodSpec, *nodev1.RuntimeClass) error) step {
		return func(_ context.Context, r request) error {
			pod, ok := created[*corev1.Pod](r)
			if !ok {
				return nil
			}
			if pod.Spec.RuntimeClassName == nil {
				return do(r, &pod.Spec, &nodev1.RuntimeClass{})
			}
			class, found := registry.Get[*nodev1.RuntimeClass](env.Cache, "", *pod.Spec.RuntimeClassName)
			if !found {
				return r.forbid("pod rejected: RuntimeClass %q not found", *pod.Spec.RuntimeClassName)
			}
			return do(r, &pod.Spec, class.DeepCopy())
		}
	}
	return plugin{mutate: withClass(applyRuntimeClass), validate: withClass(checkOverhead)}
}

func applyRuntimeClass(r request, spec *corev1.PodSpec, class *nodev1.RuntimeClass) error {
	if class.Overhead != nil {
		if len(spec.Overhead) == 0 {
			spec.Overhead = class.Overhead.PodFixed
		}
		if err := checkOverhead(r, spec, class); err != nil {
			return err
		}
	}
	if class.Scheduling == nil {
		return nil
	}
	selector := class.Scheduling.NodeSelector
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		if own, set := spec.NodeSelector[key]; set && own != selector[key] {
			return r.forbid("conflict: runtimeClass.scheduling.nodeSelector[%s] = %s; pod.spec.nodeSelector[%[1]s] = %[3]s",
				key, selector[key], own)
		}
	}
	spec.NodeSelector = labels.Merge(spec.NodeSelector, selector)
	spec.Tolerations = withoutRedundant(slices.Concat(spec.Tolerations, class.Scheduling.Tolerations))
	return nil
}

func checkOverhead(r request, spec *corev1.PodSpec, class *nodev1.RuntimeClass) error {
	switch {
	case class.Overhead == nil && len(spec.Overhead) > 0:
		return r.forbid("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead")
	case class.Overhead != nil && !equality.Semantic.DeepEqual(spec.Overhead, class.Overhead.PodFixed):
		return r.forbid("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
	}
	return nil
}

// withoutRedundant drops each toleration that another one covers. Of equal ones the first stays.
func withoutRedundant(tolerations []corev1.Toleration) (kept []corev1.Toleration) {
	for _, next := range tolerations {
		if !slices.ContainsFunc(kept, func(t corev1.Toleration) bool { return covers(t, next) }) {
			kept = append(slices.DeleteFunc(kept, func(t corev1.Toleration) bool { return covers(next, t) }), next)
		}
	}
	return kept
}

// covers reports whether wide tolerates all that narrow does, for at least as long.
func covers(wide, narrow corev1.Toleration) bool {
	anyValue := wide.Operator == corev1.TolerationOpExists
	return (wide.Key == narrow.Key || wide.Key == "" && anyValue) &&
		(wide.Effect == narrow.Effect || wide.Effect == "") &&
		(anyValue || narrow.Operator != corev1.TolerationOpExists && wide.Value == narrow.Value) &&
		(wide.TolerationSeconds == nil || narrow.TolerationSeconds != nil && *wide.TolerationSeconds >= *narrow.TolerationSeconds)
}
