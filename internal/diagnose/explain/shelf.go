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

// A query is a list to fetch.
type query struct {
	reader.Collection
	selector labels.Selector // optional
	fields   string          // optional
	// owner optionally keeps only its children. No server can do that for us.
	owner types.UID
}

// A shelf is the answer to a query. It serves all narrower ones too.
type shelf struct {
	query
	objects []control.Object
	err     error

	filed map[filing][]control.Object // made on first use
}

// A filing is something by which objects are found: a name, a label, an owner, a Pod's node, or what an event is about.
type filing struct {
	namespace, name, label, value, node string
	owner, about                        types.UID
}

func (s *shelf) hasTheForm(in reader.Collection) bool {
	return (s.Namespace == "" && s.err == nil || s.Namespace == in.Namespace) && (!s.IsTrimmed() || in.IsTrimmed())
}

func (s *shelf) covers(q query) bool {
	if !s.hasTheForm(q.Collection) || s.fields != q.fields {
		return false
	}
	asked := requirementsOf(q.selector)
	return !slices.ContainsFunc(requirementsOf(s.selector), func(r labels.Requirement) bool { return !slices.ContainsFunc(asked, r.Equal) })
}

// wouldHold reports whether the shelf's query selects an object.
func (s *shelf) wouldHold(in reader.Collection, obj control.Object) bool {
	return s.err == nil && s.fields == "" && s.hasTheForm(in) && (s.selector == nil || s.selector.Matches(labels.Set(obj.GetLabels())))
}

func requirementsOf(selector labels.Selector) (requirements labels.Requirements) {
	if selector != nil {
		requirements, _ = selector.Requirements()
	}
	return requirements
}

func (s *shelf) under(wanted filing) []control.Object {
	if s.filed == nil {
		s.filed = map[filing][]control.Object{}
		for _, obj := range s.objects {
			file := func(by filing) { s.filed[by] = append(s.filed[by], obj) }
			file(filing{namespace: obj.GetNamespace(), name: obj.GetName()})
			for label, value := range obj.GetLabels() {
				file(filing{namespace: obj.GetNamespace(), label: label, value: value})
			}
			switch obj := obj.(type) {
			case *corev1.Event:
				file(filing{about: obj.InvolvedObject.UID})
			case *corev1.Pod:
				file(filing{node: obj.Spec.NodeName})
			}
			for _, owner := range obj.GetOwnerReferences() {
				file(filing{owner: owner.UID})
			}
		}
	}
	return s.filed[wanted]
}

func (s *shelf) find(in reader.Collection, name string) control.Object {
	if s.hasTheForm(in) {
		if found := s.under(filing{namespace: in.Namespace, name: name}); len(found) > 0 {
			return found[0]
		}
	}
	return nil
}

// take returns what a query that the shelf covers selects, sorted by name.
func (s *shelf) take(q query) []control.Object {
	candidates := s.objects
	if q.owner != "" {
		candidates = s.under(filing{owner: q.owner})
	}
	for _, r := range requirementsOf(q.selector) {
		if values := r.ValuesUnsorted(); q.owner == "" && q.Namespace != "" && len(values) == 1 && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
			if narrower := s.under(filing{namespace: q.Namespace, label: r.Key(), value: values[0]}); len(narrower) < len(candidates) {
				candidates = narrower
			}
		}
	}
	taken := filter(candidates, func(obj control.Object) bool {
		return (q.Namespace == "" || obj.GetNamespace() == q.Namespace) && (q.selector == nil || q.selector.Matches(labels.Set(obj.GetLabels())))
	})
	slices.SortFunc(taken, byName)
	return taken
}
