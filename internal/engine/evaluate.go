package engine

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/cache"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Source answers the reads of an evaluation. Its functions may block.
type Source struct {
	// Resource is that of the subject. It is needed only for a controller of all kinds.
	Resource object.Resource
	// Read returns at least the objects that a query asks for. The engine picks those that match. No server can look up
	// an index, so for a query by Index it returns all objects that may have to do with the subject.
	Read func(Query) []object.Object
	// Discover returns what the cluster serves, and the error of each group version that does not answer.
	Discover func() ([]*metav1.APIResourceList, map[schema.GroupVersion]error)
}

func (s *Source) get(q Query) object.Object {
	for _, obj := range s.Read(q) {
		if object.KeyOf(obj) == (object.Key{Namespace: q.Namespace, Name: q.Name}) {
			return obj
		}
	}
	return nil
}

func (s *Source) list(q Query) (found []object.Object) {
	for _, obj := range s.Read(q) {
		switch {
		case q.Namespace != "" && obj.GetNamespace() != q.Namespace:
		case q.Selector != nil && !q.Selector.Matches(labels.Set(obj.GetLabels())):
		case q.Orphans && metav1.GetControllerOfNoCopy(obj) != nil:
		case q.Index != nil && !slices.Contains(q.Index.Values(obj), q.Value):
		default:
			found = append(found, obj)
		}
	}
	return found
}

func (s *Source) catalog() *cache.Catalog { return cache.CatalogOf(s.Discover()) }

func (s *Source) isCurrent(object.Resource) bool { return true }

// SourceOf returns a source that has just the subject and the given objects. It refuses an object that the plan could
// never read, since a test that gives one does not test what its author thinks.
func SourceOf(c Controller, subject object.Object, others []object.Object) (*Source, error) {
	if c.Uses.HasAnyKind() {
		return nil, fmt.Errorf("the controller %s uses AnyKind, whose kinds only a cluster can tell", c.Name)
	}
	type location struct {
		goType reflect.Type
		key    object.Key
	}
	seen := map[location]object.Object{}
	byResource := map[schema.GroupResource][]object.Object{}
	for _, obj := range append([]object.Object{subject}, others...) {
		if isNil(obj) {
			return nil, errors.New("one of the objects is nil")
		}
		at := location{reflect.TypeOf(obj).Elem(), object.KeyOf(obj)}
		if earlier := seen[at]; earlier == obj {
			continue
		} else if earlier != nil {
			return nil, fmt.Errorf("the %T %s is given twice", obj, path.Join(at.key.Namespace, at.key.Name))
		}
		seen[at] = obj
		i := slices.IndexFunc(c.Uses, func(access object.Access) bool { return object.GoType(access) == at.goType })
		if i >= 0 {
			resource := c.Uses[i].Resource.GroupResource()
			byResource[resource] = append(byResource[resource], obj)
		} else if obj != subject {
			return nil, fmt.Errorf("the controller %s does not declare in Uses that it reads %T", c.Name, obj)
		}
	}
	return &Source{Read: func(q Query) []object.Object { return byResource[q.Resource.GroupResource()] }}, nil
}

// An Evaluation is all that a plan is given, apart from its subject.
type Evaluation struct {
	Source   *Source
	Now      time.Time
	Failures []Failure
	Memory   Memory
	Answers  []Answer
}

var errNoAnswer = errors.New("the plan asks a question, or sees an Outside, for which it was given no answer")

// Evaluate is control.Evaluate. It calls the plan once, without a cache and without any effect.
func Evaluate(c Controller, subject object.Object, in Evaluation) (plan Plan, requeueAt time.Time, err error) {
	if selected, err := c.selects(subject); !selected || err != nil {
		return Plan{}, time.Time{}, err
	}
	p := &Reconcile{
		Subject: object.RefTo(cmp.Or(in.Source.Resource, c.For), subject),
		Now:     in.Now, Failures: in.Failures, Memory: in.Memory,
		handle: &Handle{name: c.Name, uses: c.Uses}, reader: in.Source,
		questions: questions{replies: map[question]reply{}},
	}
	for _, answer := range in.Answers {
		p.questions.replies[answer.question] = answer.reply
	}
	plan, err = c.plan(p, subject)
	switch {
	case err != nil:
		return Plan{}, time.Time{}, err
	case len(p.questions.open) > 0:
		return Plan{}, time.Time{}, errNoAnswer
	case len(p.implied) > 0:
		plan = Plan{Writes: p.implied, Why: plan.Why, Waiting: plan.Waiting, Memory: in.Memory}
	case isNil(plan.Status):
		plan.Status = nil
	}
	for i := range plan.Writes {
		err = cmp.Or(err, p.handle.checkWrite(&plan.Writes[i]))
	}
	return plan, p.wakeAt, err
}
