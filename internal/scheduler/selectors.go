package scheduler

import (
	"cmp"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// followSelectors keeps track of the selectors that default topology spread constraints take theirs from.
func (s *state) followSelectors(h *control.Handle, updates *inbox) (stop func()) {
	stops := []func(){
		follow(h, updates, kinds.Services.Only(func(old, new *corev1.Service) bool {
			return !maps.Equal(old.Spec.Selector, new.Spec.Selector)
		}), s.serviceChanged),
	}
	if s.options.hasListedConstraints() { // the built-in constraints need no controller's selector
		stops = append(stops,
			followController(s, h, updates, kinds.ReplicaSets,
				func(set *appsv1.ReplicaSet) *metav1.LabelSelector { return set.Spec.Selector }),
			followController(s, h, updates, kinds.StatefulSets,
				func(set *appsv1.StatefulSet) *metav1.LabelSelector { return set.Spec.Selector }),
			followController(s, h, updates, kinds.ReplicationControllers,
				func(c *corev1.ReplicationController) *metav1.LabelSelector {
					return &metav1.LabelSelector{MatchLabels: c.Spec.Selector}
				}))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func followController[T interface {
	comparable
	control.Object
}](
	s *state, h *control.Handle, updates *inbox, kind control.Kind[T], selectorOf func(T) *metav1.LabelSelector,
) (stop func()) {
	kind = kind.Only(func(old, new T) bool {
		return old.GetUID() != new.GetUID() || !equality.Semantic.DeepEqual(selectorOf(old), selectorOf(new))
	})
	return follow(h, updates, kind, func(old, new T) {
		var none T
		if old != none {
			s.cluster.SetController(old.GetUID(), nil)
		}
		if new != none {
			s.cluster.SetController(new.GetUID(), selectorOf(new))
		}
		s.activateSpreadPods(cmp.Or(new, old).GetNamespace())
	})
}

func (s *state) serviceChanged(old, new *corev1.Service) {
	var selector map[string]string
	if new != nil {
		selector = new.Spec.Selector
	}
	service := cmp.Or(new, old)
	s.cluster.SetService(nameOf(service), selector)
	if s.options.hasListedConstraints() { // the built-in constraints keep no Pod from fitting
		s.activateSpreadPods(service.Namespace)
	}
}

func (s *state) activateSpreadPods(namespace string) {
	for p := range s.unschedulable {
		if p.pod.Namespace == namespace {
			s.activate(p)
		}
	}
}
