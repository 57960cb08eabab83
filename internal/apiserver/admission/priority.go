package admission

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// priority turns a Pod's PriorityClass into numbers, and allows one default class.
func priority(env *Env) plugin {
	return plugin{
		mutate: func(_ context.Context, r request) error {
			if pod, ok := created[*corev1.Pod](r); ok {
				return resolvePriority(env.Cache, r, &pod.Spec)
			}
			// A replace from the original manifest lacks what was added here.
			if pod, old, ok := updated[*corev1.Pod](r, ""); ok {
				pod.Spec.Priority = cmp.Or(pod.Spec.Priority, old.Spec.Priority)
				pod.Spec.PreemptionPolicy = cmp.Or(pod.Spec.PreemptionPolicy, old.Spec.PreemptionPolicy)
			}
			return nil
		},
		validate: func(_ context.Context, r request) error {
			class, ok := written[*schedulingv1.PriorityClass](r, "")
			if !ok || !class.GlobalDefault {
				return nil
			}
			if other := defaultPriorityClass(env.Cache); other.GlobalDefault && other.Name != class.Name {
				return r.forbid("PriorityClass %s is already marked as default. Only one default can exist", other.Name)
			}
			return nil
		},
	}
}

func resolvePriority(cache registry.Cache, r request, spec *corev1.PodSpec) error {
	class, found := registry.Get[*schedulingv1.PriorityClass](cache, "", spec.PriorityClassName)
	if spec.PriorityClassName == "" {
		class = defaultPriorityClass(cache)
	} else if !found {
		return r.forbid("no PriorityClass with name %s was found", spec.PriorityClassName)
	}
	preemption := ptr.Deref(class.PreemptionPolicy, corev1.PreemptLowerPriority)
	if given := ptr.Deref(spec.Priority, class.Value); given != class.Value {
		return r.forbid("the integer value of priority (%d) must not be provided in pod spec; its PriorityClass gives %d",
			given, class.Value)
	}
	if given := ptr.Deref(spec.PreemptionPolicy, preemption); given != preemption {
		return r.forbid(
			"the string value of PreemptionPolicy (%s) must not be provided in pod spec; its PriorityClass gives %s",
			given, preemption)
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, ptr.To(class.Value), &preemption
	return nil
}

// defaultPriorityClass returns a zero class if there is no default, and the lowest if a race left several.
func defaultPriorityClass(cache registry.Cache) *schedulingv1.PriorityClass {
	lowest := &schedulingv1.PriorityClass{}
	for _, class := range registry.List[*schedulingv1.PriorityClass](cache, "") {
		if class.GlobalDefault && (!lowest.GlobalDefault || class.Value < lowest.Value) {
			lowest = class
		}
	}
	return lowest
}
