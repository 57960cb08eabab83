// Package namespace decides that a deleted namespace loses all its contents, and when it may go.
package namespace

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller empties terminating namespaces and then removes their "kubernetes" finalizer.
var Controller = control.Controller[*corev1.Namespace]{
	Identity: control.Identity{Name: "namespace"},
	For:      kinds.Namespaces,
	Uses: []control.Access{
		control.AnyKind.Read(control.Delete, control.DeleteCollection), kinds.Namespaces.Subresource("finalize", control.Update),
	},
	When: func(ns *corev1.Namespace) bool { return ns.DeletionTimestamp != nil },
	Plan: plan,
}

// events are in no catalog, and go last, all at once.
var events = control.Namespaced[*corev1.Event](corev1.SchemeGroupVersion, "events")

// An item is an object of any kind.
type item struct {
	control.Object
	kind control.Kind[control.Object]
}

func (i item) isPod() bool { return i.kind.Resource == kinds.Pods.Resource }

func plan(v control.View, ns *corev1.Namespace) (p control.Plan[*corev1.Namespace]) {
	catalog := v.Catalog()
	contents := contentsOf(v, catalog, ns)
	done, _ := control.Recall[swept](v)
	p.Memory = control.Remember(done)
	unswept := slices.DeleteFunc(slices.Clone(catalog.Unlistable), func(kind control.Kind[control.Object]) bool {
		return !kind.Namespaced || slices.Contains(done, kind.Resource)
	})
	switch {
	case len(contents) > 0:
		sweep(ns, contents, &p)
	case len(catalog.Undiscovered) > 0:
		p.Why = "an API group that does not answer may have objects in it"
	case len(unswept) > 0:
		sweepUnlistable(v, ns, unswept[0], done, &p)
	case slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes):
		p.Add(events.DeleteAll(ns.Name).Provided(control.Exists(kinds.Namespaces.Ref(ns))), finalize(catalog, ns))
		p.Why = "it is empty"
	default:
		p.Why = "it is empty, and waits for the finalizers of others"
	}
	p.Status = status(ns, catalog, contents, v.Failures())
	return p
}

func contentsOf(v control.View, catalog control.Catalog, ns *corev1.Namespace) (contents []item) {
	for _, kind := range catalog.Kinds {
		if kind.Namespaced {
			for _, obj := range kind.Only(deletionChanged).List(v, ns.Name, labels.Everything()) {
				contents = append(contents, item{obj, kind})
			}
		}
	}
	return contents
}

func deletionChanged(old, new control.Object) bool {
	return !old.GetDeletionTimestamp().Equal(new.GetDeletionTimestamp()) || !slices.Equal(old.GetFinalizers(), new.GetFinalizers())
}

// sweep deletes Pods first, so that none runs without the policies and secrets around it. Each delete
// asks about the namespace: a cached one may be gone, and these the contents of a new one of its name.
func sweep(ns *corev1.Namespace, contents []item, p *control.Plan[*corev1.Namespace]) {
	podsRemain := slices.ContainsFunc(contents, item.isPod)
	for _, i := range contents {
		if podsRemain && !i.isPod() {
			continue
		}
		p.WaitFor(i.kind.Ref(i.Object))
		if i.GetDeletionTimestamp() != nil {
			continue
		}
		deletion := i.kind.DeleteWith(i.Object, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}).
			Provided(control.Exists(kinds.Namespaces.Ref(ns)))
		if !i.isPod() {
			deletion = deletion.Provided(control.Empty(kinds.Pods.Resource, ns.Name))
		}
		p.Add(deletion)
	}
	p.Why = fmt.Sprintf("objects still in it: %d", len(contents))
}

// swept are the kinds without a list that have been emptied. Nothing but a successful delete tells of that.
type swept []control.Resource

func sweepUnlistable(v control.View, ns *corev1.Namespace, kind control.Kind[control.Object], done swept, p *control.Plan[*corev1.Namespace]) {
	p.Add(kind.DeleteAll(ns.Name).
		Provided(control.Exists(kinds.Namespaces.Ref(ns)), control.Empty(kinds.Pods.Resource, ns.Name)).
		Remembering(control.Remember(append(slices.Clip(done), kind.Resource))))
	p.Why = "it may have " + kind.String() + ", which cannot be listed"
	if len(v.Failures()) == 0 { // no watch brings the next pass
		v.Reached(v.Now().Add(time.Second))
	}
}

// finalize asks the server first: an object that the cache has missed would outlive the namespace.
func finalize(catalog control.Catalog, ns *corev1.Namespace) control.Write {
	proofs := []control.Check{catalog.Current(), control.Empty(events.Resource, ns.Name)}
	for _, kind := range catalog.All() {
		if kind.Namespaced {
			proofs = append(proofs, control.Empty(kind.Resource, ns.Name))
		}
	}
	return kinds.Namespaces.UpdateSubresource(ns, "finalize", func(ns *corev1.Namespace) {
		ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name == corev1.FinalizerKubernetes })
	}).Provided(proofs...)
}
