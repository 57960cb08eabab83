package placement

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

// This file decides among which Pods a Pod without topology spread constraints is spread: those that all its Services
// select, and its ReplicaSet, StatefulSet or ReplicationController too.

// SetService records a Service's selector. For an empty one it forgets the Service.
func (c *Cluster) SetService(name types.NamespacedName, selector map[string]string) {
	c.equivalenceCache = nil
	if len(selector) == 0 {
		delete(c.services[name.Namespace], name.Name)
		if len(c.services[name.Namespace]) == 0 {
			delete(c.services, name.Namespace)
		}
		return
	}
	if c.services[name.Namespace] == nil {
		c.services[name.Namespace] = map[string]labels.ValidatedSetSelector{}
	}
	c.services[name.Namespace][name.Name] = selector
}

// SetController records the selector of a ReplicaSet, a StatefulSet or a ReplicationController. For nil it forgets it.
func (c *Cluster) SetController(uid types.UID, selector *metav1.LabelSelector) {
	delete(c.equivalenceCache, uid)
	if selector == nil {
		delete(c.controllers, uid)
	} else {
		c.controllers[uid] = selector
	}
}

// spreadsItsPods reports whether a controller is of a kind whose Pods are spread by default. A Job's are not.
func spreadsItsPods(owner *metav1.OwnerReference) bool {
	return owner.APIVersion == appsv1.SchemeGroupVersion.String() && (owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet") ||
		owner.APIVersion == corev1.SchemeGroupVersion.String() && owner.Kind == "ReplicationController"
}

// spreadsAmongSiblings reports whether the built-in constraints apply to the Pods of the Pod's controller. That is the
// usual case, which the index of siblings answers without any selector.
func (p *Pod) spreadsAmongSiblings() bool {
	return p.profile.SystemSpread && p.hasSiblings && len(p.Spec.TopologySpreadConstraints) == 0
}

// applyDefaultConstraints gives a Pod without constraints those of its profile, with the selector that it has now.
func (c *Cluster) applyDefaultConstraints(pod *Pod) {
	if len(pod.Spec.TopologySpreadConstraints) > 0 || len(pod.profile.DefaultConstraints) == 0 || pod.spreadsAmongSiblings() {
		return
	}
	pod.hardSpreads, pod.softSpreads = nil, nil
	selector := &metav1.LabelSelector{}
	if owner := c.controllers[pod.controller]; owner != nil {
		selector = owner.DeepCopy()
	}
	for _, service := range c.services[pod.Namespace] {
		if service.Matches(pod.attributes.labels) {
			selector.MatchLabels = labels.Merge(selector.MatchLabels, labels.Set(service))
		}
	}
	if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return
	}
	for _, constraint := range pod.profile.DefaultConstraints {
		constraint.LabelSelector = selector
		pod.addSpread(constraint)
	}
}

// countByNodeAndZone counts the Pods in a scope, as the index of siblings does for a controller.
func (c *Cluster) countByNodeAndZone(of scope) siblingCounts {
	counts := siblingCounts{counter[*node]{}, counter[string]{}}
	for g := range c.groupsIn(of) {
		for n, members := range g.members {
			if !g.terminating {
				counts.byNode.add(n, members)
				counts.byZone.add(n.zone, members)
			}
		}
	}
	return counts
}
