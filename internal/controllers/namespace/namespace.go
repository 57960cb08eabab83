// Package namespace implements the namespace controller, which deletes all objects in a terminating namespace and then
// finalizes it.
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
		control.AnyKind.Read(control.Delete, control.DeleteCollection),
		kinds.Namespaces.Subresource("finalize", control.Update),
	},
	When: func(ns *corev1.Namespace) bool { return ns.DeletionTimestamp != nil },
	Plan: plan,
}

// Events are not cached and so are not in the catalog. They are deleted last, with one request.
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
	done, _ := control.Recall[emptiedKinds](v)
	p.Memory = control.Remember(done)
	notEmptied := slices.DeleteFunc(slices.Clone(catalog.Unlistable), func(kind control.Kind[control.Object]) bool {
		return !kind.Namespaced || slices.Contains(done, kind.Resource)
	})
	switch {
	case len(contents) > 0:
		deleteContents(ns, contents, &p)
	case len(catalog.Undiscovered) > 0:
		p.Why = "an API group that does not answer may have objects in it"
	case len(notEmptied) > 0:
		deleteUnlistable(v, ns, notEmptied[0], done, &p)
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
	return !old.GetDeletionTimestamp().Equal(new.GetDeletionTimestamp()) ||
		!slices.Equal(old.GetFinalizers(), new.GetFinalizers())
}

// deleteContents deletes Pods first, so that none runs without its NetworkPolicies and Secrets. Each delete first
// confirms that the namespace still exists: the cached one may be gone, and these may be the contents of a new
// namespace of the same name.
func deleteContents(ns *corev1.Namespace, contents []item, p *control.Plan[*corev1.Namespace]) {
	podsRemain := slices.ContainsFunc(contents, item.isPod)
	for _, i := range contents {
		if podsRemain && !i.isPod() {
			continue
		}
		p.WaitFor(i.kind.Ref(i.Object))
		if i.GetDeletionTimestamp() != nil {
			continue
		}
		background := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
		deletion := i.kind.DeleteWith(i.Object, background).Provided(control.Exists(kinds.Namespaces.Ref(ns)))
		if !i.isPod() {
			deletion = deletion.Provided(control.Empty(kinds.Pods.Resource, ns.Name))
		}
		p.Add(deletion)
	}
	p.Why = fmt.Sprintf("objects still in it: %d", len(contents))
}

// emptiedKinds are the kinds without the verb list that have been emptied. Only a successful deletecollection shows
// that, so it is remembered.
type emptiedKinds []control.Resource

func deleteUnlistable(
	v control.View, ns *corev1.Namespace, kind control.Kind[control.Object], done emptiedKinds,
	p *control.Plan[*corev1.Namespace],
) {
	p.Add(kind.DeleteAll(ns.Name).
		Provided(control.Exists(kinds.Namespaces.Ref(ns)), control.Empty(kinds.Pods.Resource, ns.Name)).
		Remembering(control.Remember(append(slices.Clip(done), kind.Resource))))
	p.Why = "it may have " + kind.String() + ", which cannot be listed"
	if len(v.Failures()) == 0 { // no watch event will cause the next reconcile
		v.Reached(v.Now().Add(time.Second))
	}
}

// finalize removes the "kubernetes" finalizer. The API server must first confirm that every kind is empty, since an
// object that the cache has not seen yet would outlive the namespace.
func finalize(catalog control.Catalog, ns *corev1.Namespace) control.Write {
	checks := []control.Check{catalog.Current(), control.Empty(events.Resource, ns.Name)}
	for _, kind := range catalog.All() {
		if kind.Namespaced {
			checks = append(checks, control.Empty(kind.Resource, ns.Name))
		}
	}
	return kinds.Namespaces.UpdateSubresource(ns, "finalize", func(ns *corev1.Namespace) {
		ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(name corev1.FinalizerName) bool {
			return name == corev1.FinalizerKubernetes
		})
	}).Provided(checks...)
}
