package explain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

func (a *analysis) service(f *Finding, svc *corev1.Service) {
	f.setSummary("it selects no Pods itself")
	switch {
	case svc.Spec.Type == corev1.ServiceTypeExternalName:
	case len(svc.Spec.Selector) > 0:
		a.backends(f, svc)
	default:
		a.ownEndpoints(f, svc)
	}
	if !f.State.isWorseThan(Unknown) && svc.Spec.Type == corev1.ServiceTypeLoadBalancer && len(svc.Status.LoadBalancer.Ingress) == 0 {
		f.setSummary("it has no load balancer yet")
		a.setCauseAfter(f, NoLoadBalancer, lastWritten(svc, false), longGrace,
			"Check that the cluster has a controller for load balancers, or use the type NodePort.")
	}
}

func (a *analysis) backends(f *Finding, svc *corev1.Service) {
	planned, informed := a.evaluate(evaluation{
		controller: sliceController,
		resource:   kinds.Services.Resource,
		subject:    svc,
		only:       []control.Resource{kinds.Pods.Resource},
	})
	f.Summary = planned.Why
	if !informed {
		f.setSummary("it selects %s", labels.Set(svc.Spec.Selector))
		f.isUnreadable = true
		return
	}
	pods, _ := list(a, kinds.Pods, svc.Namespace, labels.SelectorFromValidatedSet(svc.Spec.Selector))
	pods = slices.DeleteFunc(pods, podstate.Finished)
	if len(pods) == 0 {
		if a.awaitsWorkload(f, svc) || a.selectsSimulatedPods(f, svc) {
			return
		}
		f.setSummary("its selector matches nothing: %s%s", planned.Why, a.nearMiss(svc))
		f.setCause(NoMatchingPods, svc.CreationTimestamp.Time,
			"Correct the selector or the Pods' labels, or start the Pods that it is for.")
		return
	}
	a.followAll(f, planned.Waiting)
	targetPorts(f, svc, pods)
}

// awaitsWorkload reports whether a Service without Pods selects the template of a workload, and follows that
// workload.
func (a *analysis) awaitsWorkload(f *Finding, svc *corev1.Service) bool {
	for _, resource := range []control.Resource{
		kinds.Deployments.Resource, kinds.StatefulSets.Resource, kinds.DaemonSets.Resource,
	} {
		candidates, _ := a.objects(query{Collection: reader.Collection{Resource: resource, Namespace: svc.Namespace}})
		for _, candidate := range candidates {
			if _, podLabels := selectionOf(candidate); labels.SelectorFromValidatedSet(svc.Spec.Selector).Matches(podLabels) {
				f.setSummary("it is for %s, which has no Pods", reader.Spell(resource.Kind, "", candidate.GetName(), ""))
				f.waitFor(a.follow(resource, candidate))
				return true
			}
		}
	}
	return false
}

// readyPods returns the ready Pods that a Service selects.
func (a *analysis) readyPods(svc *corev1.Service) (ready []*corev1.Pod, seen bool) {
	if len(svc.Spec.Selector) == 0 {
		return nil, true
	}
	pods, seen := list(a, kinds.Pods, svc.Namespace, labels.SelectorFromValidatedSet(svc.Spec.Selector))
	return filter(pods, func(pod *corev1.Pod) bool { return podstate.Active(pod) && podstate.Ready(pod) }), seen
}

// nearMiss describes the Pod whose labels are closest to the Service's selector, or returns "" if none is close.
func (a *analysis) nearMiss(svc *corev1.Service) string {
	likeness := func(pod *corev1.Pod) (score int) {
		for key, wanted := range svc.Spec.Selector {
			score += len(commonStart(pod.Labels[key], wanted))
		}
		return score
	}
	pods, _ := list(a, kinds.Pods, svc.Namespace, nil)
	const leastLikeness = 2
	pods = filter(pods, func(pod *corev1.Pod) bool { return podstate.Active(pod) && likeness(pod) >= leastLikeness })
	if len(pods) == 0 {
		return ""
	}
	nearest, has := slices.MaxFunc(pods, func(a, b *corev1.Pod) int { return likeness(a) - likeness(b) }), labels.Set{}
	for key := range svc.Spec.Selector {
		if value, labelled := nearest.Labels[key]; labelled {
			has[key] = value
		}
	}
	return fmt.Sprintf("; the nearest, %s, has %s", nearest.Name, has)
}

func commonStart(a, b string) string {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return a[:i]
		}
	}
	return a[:min(len(a), len(b))]
}
