package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// fewRequests is how many objects of a collection are asked for one by one, before one list is cheaper.
const fewRequests = 8

// A sight is all that one inquiry has read. It asks for nothing that an earlier answer holds, and gives the first
// answer about an object each time.
type sight struct {
	ctx    context.Context
	client *reader.Client
	cached func(reader.Collection) ([]control.Object, bool) // optional

	shelves    map[control.Resource][]*shelf
	singles    map[reader.Collection]map[string]single
	served     func() (reader.Served, error)
	isSetpoint func() bool
	// later has what was read again since the last list. It is nil until then.
	later *sight

	unseen  sets.Set[string]
	blinded int   // counts the reads that have failed
	broken  error // the first failure that says that the server is out of reach
}

type single struct {
	object control.Object
	err    error
}

func newSight(ctx context.Context, e *Explainer) *sight {
	return &sight{
		ctx: ctx, client: e.Client, cached: e.Cached, unseen: sets.New[string](),
		shelves: map[control.Resource][]*shelf{}, singles: map[reader.Collection]map[string]single{},
		served:     sync.OnceValues(func() (reader.Served, error) { return e.Discover(ctx) }),
		isSetpoint: sync.OnceValue(func() bool { return e.IsSetpoint(ctx) }),
	}
}

func (s *sight) discover() reader.Served {
	served, err := s.served()
	if err != nil {
		s.miss("discover the cluster's kinds", err)
	}
	return served
}

// miss notes a read that has failed.
func (s *sight) miss(what string, err error) {
	s.blinded++
	switch status := apierrors.APIStatus(nil); {
	case apierrors.IsForbidden(err):
		s.unseen.Insert("not allowed to " + what)
	case errors.As(err, &status) && !apierrors.IsUnauthorized(err):
		s.unseen.Insert(fmt.Sprintf("could not %s: %v", what, err))
	case s.broken == nil:
		s.broken = fmt.Errorf("cannot %s: %w", what, err)
	}
}

func describe(verb string, in reader.Collection) string {
	switch {
	case in.Namespace != "":
		return fmt.Sprintf("%s %s in the namespace %s", verb, in.Resource, in.Namespace)
	case in.Namespaced:
		return fmt.Sprintf("%s %s in all namespaces", verb, in.Resource)
	}
	return verb + " " + in.String()
}

// held returns a shelf that has all that a query would fetch, or nil.
func (s *sight) held(q query) *shelf {
	for _, candidate := range s.shelves[q.Resource] {
		if candidate.covers(q) {
			return candidate
		}
	}
	if s.cached != nil && q.fields == "" {
		if objects, has := s.cached(q.Collection); has {
			return s.shelve(&shelf{query: query{Collection: q.Collection}, objects: objects})
		}
	}
	return nil
}

func (s *sight) shelve(filled *shelf) *shelf {
	s.shelves[filled.Resource] = append(s.shelves[filled.Resource], filled)
	if filled.Resource != events.Resource {
		s.later = nil
	}
	return filled
}

// fetch may be called concurrently.
func (s *sight) fetch(q query) *shelf {
	filled, options := &shelf{query: q}, metav1.ListOptions{FieldSelector: q.fields}
	if q.selector != nil {
		options.LabelSelector = q.selector.String()
	}
	if filled.objects, filled.err = s.client.List(s.ctx, q.Collection, options); apierrors.IsNotFound(filled.err) {
		filled.err = nil // the kind is not served
	}
	return filled
}

func (s *sight) shelfFor(q query) *shelf {
	if found := s.held(q); found != nil {
		return found
	}
	return s.shelve(s.fetch(q))
}

// prefetch lists whole collections side by side.
func (s *sight) prefetch(collections []reader.Collection) {
	const atOnce = 8
	filled, turns := make([]*shelf, len(collections)), make(chan struct{}, atOnce)
	var fetching sync.WaitGroup
	for i, in := range collections {
		if s.held(query{Collection: in}) == nil {
			turns <- struct{}{}
			fetching.Go(func() { filled[i] = s.fetch(query{Collection: in}); <-turns })
		}
	}
	fetching.Wait()
	for _, each := range filled {
		if each != nil {
			s.shelve(each)
		}
	}
}

// objects returns what a query selects, in a slice of the caller's own. If that cannot be read, the report will say so.
func (s *sight) objects(q query) (objects []control.Object, seen bool) {
	if q.selector != nil {
		if _, selectsAny := q.selector.Requirements(); !selectsAny {
			return nil, true
		}
	}
	found := s.shelfFor(q)
	if found.err != nil {
		s.miss(describe("list", found.Collection), found.err)
		return nil, false
	}
	return found.take(q), true
}

// object returns the server's error, and does not note it.
func (s *sight) object(in reader.Collection, name string) (control.Object, error) {
	if known, asked := s.singles[in][name]; asked {
		return known.object, known.err
	}
	whole := s.held(query{Collection: in})
	if whole == nil && len(s.singles[in]) >= fewRequests && !in.IsTrimmed() {
		whole = s.shelfFor(query{Collection: in})
	}
	// An object that an earlier list would hold, and lacks, is newer than that list.
	isNewer := func(obj control.Object, earlier []*shelf) bool {
		return slices.ContainsFunc(earlier, func(list *shelf) bool { return list.wouldHold(in, obj) })
	}
	lists, notFound := s.shelves[in.Resource], apierrors.NewNotFound(in.GroupResource(), name)
	for i, candidate := range lists {
		if obj := candidate.find(in, name); obj != nil && isNewer(obj, lists[:i]) {
			return nil, notFound
		} else if obj != nil {
			return obj, nil
		}
	}
	if whole != nil && whole.err == nil {
		return nil, notFound
	}
	obj, err := s.client.Get(s.ctx, in, name)
	if err == nil && isNewer(obj, lists) {
		return nil, notFound
	}
	if s.singles[in] == nil {
		s.singles[in] = map[string]single{}
	}
	s.singles[in][name] = single{obj, err}
	return obj, err
}

// A presence is what is known of an object.
type presence int

const (
	present presence = iota
	absent
	unknown
)

func (s *sight) lookUp(in reader.Collection, name string) (control.Object, presence) {
	if !in.Namespaced {
		in.Namespace = ""
	}
	switch obj, err := s.object(in, name); {
	case err == nil:
		return obj, present
	case apierrors.IsNotFound(err):
		return nil, absent
	default:
		s.miss(describe("get", in), err)
		return nil, unknown
	}
}

func get[T control.Object](q *inquiry, kind control.Kind[T], namespace, name string) (T, presence) {
	obj, known := q.lookUpReferenced(reader.Collection{Resource: kind.Resource, Namespace: namespace}, name)
	typed, _ := obj.(T)
	return typed, known
}

func list[T control.Object](q *inquiry, kind control.Kind[T], namespace string, selector labels.Selector) ([]T, bool) {
	return typed[T](q.objects(query{Collection: reader.Collection{Resource: kind.Resource, Namespace: namespace}, selector: selector}))
}

func typed[T control.Object](objects []control.Object, seen bool) ([]T, bool) {
	all := make([]T, len(objects))
	for i, obj := range objects {
		all[i] = obj.(T)
	}
	return all, seen
}

func byName(a, b control.Object) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
