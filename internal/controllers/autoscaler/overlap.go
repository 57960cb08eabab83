package autoscaler

import (
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

func targetKey(namespace string, kind schema.GroupKind, name string) string {
	return namespace + "/" + kind.String() + "/" + name
}

func targetOf(hpa autoscaler) string {
	return targetKey(hpa.Namespace, groupKind(hpa.Spec.ScaleTargetRef), hpa.Spec.ScaleTargetRef.Name)
}

var autoscalersByTarget = autoscalers.Index(func(hpa autoscaler) []string { return []string{targetOf(hpa)} })

// autoscalersOf returns the HorizontalPodAutoscalers whose targets select any of the Pods, sorted by name.
//
// Reading every other target's scale subresource would take a number of requests that is quadratic in the autoscalers
// of a namespace. So it uses the cache: it finds built-in workloads by their selectors, and other kinds as the
// controller of such a workload or of a Pod.
func autoscalersOf(v control.View, hpa autoscaler, pods []*corev1.Pod) (all []autoscaler) {
	if len(pods) == 0 {
		return nil
	}
	targets, labelKeys := sets.New(targetOf(hpa)), sets.New(hpa.Namespace)
	for _, pod := range pods {
		insertController(targets, pod)
		for key, value := range pod.Labels {
			labelKeys.Insert(labelKey(pod.Namespace, key, value))
		}
	}
	for _, find := range selectorIndexes {
		find(v, labelKeys, pods, targets)
	}
	for target := range targets {
		all = append(all, autoscalersByTarget.Get(v, target)...)
	}
	slices.SortFunc(all, func(a, b autoscaler) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func insertController(targets sets.Set[string], obj control.Object) {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
		targets.Insert(targetKey(obj.GetNamespace(), kind, owner.Name))
	}
}

func labelKey(namespace, key, value string) string { return namespace + " " + key + "=" + value }

// A selectorIndex adds to targets the workloads of one kind that select any of the Pods, and their controllers.
type selectorIndex func(v control.View, labelKeys sets.Set[string], pods []*corev1.Pod, targets sets.Set[string])

var selectorIndexes = []selectorIndex{
	indexSelectors(kinds.Deployments, func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector }),
	indexSelectors(kinds.ReplicaSets, func(rs *appsv1.ReplicaSet) *metav1.LabelSelector { return rs.Spec.Selector }),
	indexSelectors(kinds.StatefulSets, func(set *appsv1.StatefulSet) *metav1.LabelSelector { return set.Spec.Selector }),
	indexSelectors(kinds.ReplicationControllers, func(rc *corev1.ReplicationController) *metav1.LabelSelector {
		return &metav1.LabelSelector{MatchLabels: rc.Spec.Selector}
	}),
}

// indexSelectors indexes each workload by one label that its Pods must have, or else by its namespace.
func indexSelectors[T control.Object](kind control.Kind[T], selectorOf func(T) *metav1.LabelSelector) selectorIndex {
	index := kind.Only(func(old, cur T) bool {
		return old.GetGeneration() != cur.GetGeneration()
	}).Index(func(workload T) []string {
		required := selectorOf(workload).MatchLabels
		if len(required) == 0 {
			return []string{workload.GetNamespace()}
		}
		key := slices.Max(slices.Collect(maps.Keys(required)))
		return []string{labelKey(workload.GetNamespace(), key, required[key])}
	})
	return func(v control.View, labelKeys sets.Set[string], pods []*corev1.Pod, targets sets.Set[string]) {
		for labelKey := range labelKeys {
			for _, workload := range index.Get(v, labelKey) {
				selector, err := metav1.LabelSelectorAsSelector(selectorOf(workload))
				selected := func(pod *corev1.Pod) bool { return selector.Matches(labels.Set(pod.Labels)) }
				if err == nil && slices.ContainsFunc(pods, selected) {
					targets.Insert(targetKey(workload.GetNamespace(), kind.GroupVersionKind().GroupKind(),
						workload.GetName()))
					insertController(targets, workload)
				}
			}
		}
	}
}
