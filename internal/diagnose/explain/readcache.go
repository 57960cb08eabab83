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

// maxSingleGets is how many objects of a collection are fetched one by one, before one list becomes cheaper.
const maxSingleGets = 8

// A readCache caches all that is read for one report. It requests nothing that an earlier response holds, and always
// returns the version of an object that it saw first, so that the report is consistent.
//
// It has no lock, and belongs to one goroutine. Only fetch, which does not touch the cache, runs concurrently.
type readCache struct {
	ctx    context.Context
	client *reader.Client
	cached func(reader.Collection) ([]control.Object, bool) // optional

	lists        map[control.Resource][]*cachedList
	gets         map[reader.Collection]map[string]getResult
	served       func() (reader.Served, error)
	isSetpoint   func() bool
	isStandInOff func() bool
	// later caches the objects that were read again since the last list. It is nil until one is.
	later *readCache

	unseen      sets.Set[string]
	failedReads int   // the number of reads that have failed
	fatalErr    error // the first error that shows that the server cannot be reached
}

type getResult struct {
	object control.Object
	err    error
}

func newReadCache(ctx context.Context, e *Explainer) *readCache {
	return &readCache{
		ctx: ctx, client: e.Client, cached: e.Cached, unseen: sets.New[string](),
		lists: map[control.Resource][]*cachedList{}, gets: map[reader.Collection]map[string]getResult{},
		served:       sync.OnceValues(func() (reader.Served, error) { return e.Discover(ctx) }),
		isSetpoint:   sync.OnceValue(func() bool { return e.IsSetpoint(ctx) }),
		isStandInOff: sync.OnceValue(func() bool { return e.IsStandInOff(ctx) }),
	}
}

func (s *readCache) discover() reader.Served {
	served, err := s.served()
	if err != nil {
		s.noteFailedRead("discover the cluster's kinds", err)
	}
	return served
}

// noteFailedRead records a failed read, either as a gap in the report or as an error that ends it.
func (s *readCache) noteFailedRead(what string, err error) {
	s.failedReads++
	switch status := apierrors.APIStatus(nil); {
	case apierrors.IsForbidden(err):
		s.unseen.Insert("not allowed to " + what)
	case errors.As(err, &status) && !apierrors.IsUnauthorized(err):
		s.unseen.Insert(fmt.Sprintf("could not %s: %v", what, err))
	case s.fatalErr == nil:
		s.fatalErr = fmt.Errorf("cannot %s: %w", what, err)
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

// coveringList returns a cached list that has all that the query would fetch, or nil.
func (s *readCache) coveringList(q query) *cachedList {
	for _, candidate := range s.lists[q.Resource] {
		if candidate.covers(q) {
			return candidate
		}
	}
	if s.cached != nil && q.fields == "" {
		if objects, has := s.cached(q.Collection); has {
			return s.store(&cachedList{query: query{Collection: q.Collection}, objects: objects})
		}
	}
	return nil
}

func (s *readCache) store(fetched *cachedList) *cachedList {
	s.lists[fetched.Resource] = append(s.lists[fetched.Resource], fetched)
	if fetched.Resource != events.Resource {
		s.later = nil
	}
	return fetched
}

// fetch sends the list request for a query. It may be called concurrently.
func (s *readCache) fetch(q query) *cachedList {
	fetched, options := &cachedList{query: q}, metav1.ListOptions{FieldSelector: q.fields}
	if q.selector != nil {
		options.LabelSelector = q.selector.String()
	}
	fetched.objects, fetched.err = s.client.List(s.ctx, q.Collection, options)
	if apierrors.IsNotFound(fetched.err) {
		fetched.err = nil // the kind is not served
	}
	return fetched
}

func (s *readCache) listFor(q query) *cachedList {
	if found := s.coveringList(q); found != nil {
		return found
	}
	return s.store(s.fetch(q))
}

// prefetch lists whole collections in parallel, and caches them.
func (s *readCache) prefetch(collections []reader.Collection) {
	const atOnce = 8
	fetched, turns := make([]*cachedList, len(collections)), make(chan struct{}, atOnce)
	var fetching sync.WaitGroup
	for i, in := range collections {
		if s.coveringList(query{Collection: in}) == nil {
			turns <- struct{}{}
			fetching.Go(func() { fetched[i] = s.fetch(query{Collection: in}); <-turns })
		}
	}
	fetching.Wait()
	for _, each := range fetched {
		if each != nil {
			s.store(each)
		}
	}
}

// objects returns the objects that a query selects, in a new slice. If they cannot be read, seen is false and the
// report will say so.
func (s *readCache) objects(q query) (objects []control.Object, seen bool) {
	if q.selector != nil {
		if _, selectsAny := q.selector.Requirements(); !selectsAny {
			return nil, true
		}
	}
	found := s.listFor(q)
	if found.err != nil {
		s.noteFailedRead(describe("list", found.Collection), found.err)
		return nil, false
	}
	return found.take(q), true
}

// object gets one object, from the cache if possible. It returns the server's error, and does not record it in the
// report.
func (s *readCache) object(in reader.Collection, name string) (control.Object, error) {
	if known, asked := s.gets[in][name]; asked {
		return known.object, known.err
	}
	whole := s.coveringList(query{Collection: in})
	if whole == nil && len(s.gets[in]) >= maxSingleGets && !in.IsTrimmed() {
		whole = s.listFor(query{Collection: in})
	}
	// An object that an earlier list should hold, and does not, was created after that list. It counts as absent.
	isNewer := func(obj control.Object, earlier []*cachedList) bool {
		return slices.ContainsFunc(earlier, func(list *cachedList) bool { return list.wouldHold(in, obj) })
	}
	lists, notFound := s.lists[in.Resource], apierrors.NewNotFound(in.GroupResource(), name)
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
	if s.gets[in] == nil {
		s.gets[in] = map[string]getResult{}
	}
	s.gets[in][name] = getResult{obj, err}
	return obj, err
}

// A presence says whether an object exists, as far as that could be read.
type presence int

const (
	present presence = iota
	absent
	unknown
)

func (s *readCache) lookUp(in reader.Collection, name string) (control.Object, presence) {
	if !in.Namespaced {
		in.Namespace = ""
	}
	switch obj, err := s.object(in, name); {
	case err == nil:
		return obj, present
	case apierrors.IsNotFound(err):
		return nil, absent
	default:
		s.noteFailedRead(describe("get", in), err)
		return nil, unknown
	}
}

func get[T control.Object](q *analysis, kind control.Kind[T], namespace, name string) (T, presence) {
	obj, known := q.lookUpReferenced(reader.Collection{Resource: kind.Resource, Namespace: namespace}, name)
	typed, _ := obj.(T)
	return typed, known
}

func list[T control.Object](q *analysis, kind control.Kind[T], namespace string, selector labels.Selector) ([]T, bool) {
	return typed[T](q.objects(query{
		Collection: reader.Collection{Resource: kind.Resource, Namespace: namespace},
		selector:   selector,
	}))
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
