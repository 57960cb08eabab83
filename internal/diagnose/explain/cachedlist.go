package explain

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// A query describes a list request.
type query struct {
	reader.Collection
	selector labels.Selector // optional
	fields   string          // optional
	// owner optionally selects the children of one object. The API server cannot do that, so it is done after the
	// request.
	owner types.UID
}

// A cachedList is the response to a query. It also answers every narrower query.
type cachedList struct {
	query
	objects []control.Object
	err     error

	index map[indexKey][]control.Object // built on first use
}

// An indexKey finds objects by one of these: a name, a label, an owner, a Pod's node, or an Event's involved object.
type indexKey struct {
	namespace, name, label, value, node string
	owner, about                        types.UID
}

// canServe reports whether the list spans the collection's namespace, and has whole objects if those are wanted. A
// failed list of all namespaces does not serve one namespace, which the user may still be allowed to list.
func (l *cachedList) canServe(in reader.Collection) bool {
	return (l.Namespace == "" && l.err == nil || l.Namespace == in.Namespace) && (!l.IsTrimmed() || in.IsTrimmed())
}

// covers reports whether the list has every object that the query selects.
func (l *cachedList) covers(q query) bool {
	if !l.canServe(q.Collection) || l.fields != q.fields {
		return false
	}
	asked := requirementsOf(q.selector)
	return !slices.ContainsFunc(requirementsOf(l.selector), func(r labels.Requirement) bool {
		return !slices.ContainsFunc(asked, r.Equal)
	})
}

// wouldHold reports whether the list would contain the object, had it existed when the list was fetched.
func (l *cachedList) wouldHold(in reader.Collection, obj control.Object) bool {
	return l.err == nil && l.fields == "" && l.canServe(in) &&
		(l.selector == nil || l.selector.Matches(labels.Set(obj.GetLabels())))
}

func requirementsOf(selector labels.Selector) (requirements labels.Requirements) {
	if selector != nil {
		requirements, _ = selector.Requirements()
	}
	return requirements
}

func (l *cachedList) byIndex(wanted indexKey) []control.Object {
	if l.index == nil {
		l.index = map[indexKey][]control.Object{}
		for _, obj := range l.objects {
			add := func(by indexKey) { l.index[by] = append(l.index[by], obj) }
			add(indexKey{namespace: obj.GetNamespace(), name: obj.GetName()})
			for label, value := range obj.GetLabels() {
				add(indexKey{namespace: obj.GetNamespace(), label: label, value: value})
			}
			switch obj := obj.(type) {
			case *corev1.Event:
				add(indexKey{about: obj.InvolvedObject.UID})
			case *corev1.Pod:
				add(indexKey{node: obj.Spec.NodeName})
			}
			for _, owner := range obj.GetOwnerReferences() {
				add(indexKey{owner: owner.UID})
			}
		}
	}
	return l.index[wanted]
}

func (l *cachedList) find(in reader.Collection, name string) control.Object {
	if l.canServe(in) {
		if found := l.byIndex(indexKey{namespace: in.Namespace, name: name}); len(found) > 0 {
			return found[0]
		}
	}
	return nil
}

// take returns the objects that a query selects, sorted by name. The list must cover the query.
func (l *cachedList) take(q query) []control.Object {
	candidates := l.objects
	if q.owner != "" {
		candidates = l.byIndex(indexKey{owner: q.owner})
	}
	for _, r := range requirementsOf(q.selector) {
		values := r.ValuesUnsorted()
		if q.owner == "" && q.Namespace != "" && len(values) == 1 &&
			(r.Operator() == selection.Equals || r.Operator() == selection.In) {
			narrower := l.byIndex(indexKey{namespace: q.Namespace, label: r.Key(), value: values[0]})
			if len(narrower) < len(candidates) {
				candidates = narrower
			}
		}
	}
	taken := filter(candidates, func(obj control.Object) bool {
		return (q.Namespace == "" || obj.GetNamespace() == q.Namespace) &&
			(q.selector == nil || q.selector.Matches(labels.Set(obj.GetLabels())))
	})
	slices.SortFunc(taken, byName)
	return taken
}
