package clustertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
)

// All waiting is by watch: it sees every state, costs nothing meanwhile, and works in real and virtual time.

// Await returns an object once it exists and is as wanted.
func Await[T control.Object](on Target, name string, wanted func(T) bool) T {
	c := on.api()
	c.t.Helper()
	return await(c, name+" is not as wanted", named[T](c, name),
		func(found []T) bool { return len(found) == 1 && wanted(found[0]) })[0]
}

// AwaitGone returns once no object has the name.
func AwaitGone[T control.Object](on Target, name string) {
	c := on.api()
	c.t.Helper()
	await(c, name+" is still there", named[T](c, name), func(found []T) bool { return len(found) == 0 })
}

// AwaitList returns what [List] would, once that is as wanted.
func AwaitList[T control.Object](on Target, selector string, wanted func([]T) bool) []T {
	c := on.api()
	c.t.Helper()
	return await(c, fmt.Sprintf("the objects with %q are not as wanted", selector), selected[T](c, selector), wanted)
}

// AwaitCount returns the objects that match a selector once there are just so many, and all are as wanted.
func AwaitCount[T control.Object](on Target, selector string, count int, wanted ...func(T) bool) []T {
	on.api().t.Helper()
	return AwaitList(on, selector, func(found []T) bool {
		return len(found) == count && !slices.ContainsFunc(found, func(obj T) bool {
			return slices.ContainsFunc(wanted, func(is func(T) bool) bool { return !is(obj) })
		})
	})
}

// AwaitEvent returns an event about an object of the name, once there is one with the reason.
func (c *API) AwaitEvent(name, reason string) *corev1.Event {
	c.t.Helper()
	about := func() *rest.Request { // events about objects outside any namespace are in the default one
		return c.request(http.MethodGet, c.kindOf(&corev1.Event{}), "*").Param("fieldSelector", "involvedObject.name="+name)
	}
	matches := func(e *corev1.Event) bool {
		return e.Reason == reason && (!c.shared || e.InvolvedObject.Namespace == "" || e.Namespace == c.Namespace)
	}
	events := await(c, name+" has no event "+reason, about,
		func(found []*corev1.Event) bool { return slices.ContainsFunc(found, matches) })
	return events[slices.IndexFunc(events, matches)]
}

// Holds lets some time pass, and fails unless the objects that match a selector are as wanted throughout.
func Holds[T control.Object](on Target, selector string, d time.Duration, wanted func([]T) bool) {
	c := on.api()
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), d)
	defer cancel()
	last, err := follow(ctx, selected[T](c, selector), func(found []T) bool { return !wanted(found) })
	if err == nil {
		c.t.Fatalf("the objects with %q did not stay as wanted:\n%s", selector, describe(last))
	}
	if ctx.Err() == nil {
		c.must(err)
	}
}

// Always checks each state of the objects that match a selector, from now until stop is called or the test ends.
func Always[T control.Object](on Target, selector string, check func([]T) error) (stop func()) {
	c := on.api()
	c.t.Helper()
	ctx, cancel := context.WithCancel(c.t.Context())
	objects, began, ended := selected[T](c, selector), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		var broken error
		first := true
		last, err := follow(ctx, objects, func(found []T) bool {
			broken = check(found)
			if first {
				first = false
				close(began)
			}
			return broken != nil
		})
		if broken != nil {
			c.t.Errorf("%v:\n%s", broken, describe(last))
		} else if ctx.Err() == nil {
			c.t.Error(err)
		}
	}()
	select {
	case <-began:
	case <-ended:
	}
	stop = func() { cancel(); <-ended }
	c.t.Cleanup(stop)
	return stop
}

// A query makes a new request for the same objects each time.
type query func() *rest.Request

func named[T control.Object](c *API, name string) query {
	namespace, name := path.Split(name)
	kind := c.kindOf(newObject[T]())
	return func() *rest.Request {
		return c.request(http.MethodGet, kind, strings.TrimSuffix(namespace, "/")).Param("fieldSelector", "metadata.name="+name)
	}
}

func selected[T control.Object](c *API, selector string) query {
	kind := c.kindOf(newObject[T]())
	return func() *rest.Request { return c.collection(kind).Param("labelSelector", selector) }
}

func await[T control.Object](c *API, otherwise string, objects query, done func([]T) bool) []T {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), c.timeout)
	defer cancel()
	last, err := follow(ctx, objects, done)
	if err != nil && ctx.Err() != nil {
		c.t.Fatalf("after %v, %s (%T):\n%s", c.timeout, otherwise, newObject[T](), describe(last))
	}
	c.must(err)
	return last
}

// follow shows done each state of some objects until it is true, and returns the last that it showed.
func follow[T control.Object](ctx context.Context, objects query, done func([]T) bool) (last []T, err error) {
	state := map[string]T{}
	show := func() bool {
		last = nil
		for _, key := range slices.Sorted(maps.Keys(state)) {
			last = append(last, state[key])
		}
		return done(last)
	}
	for { // a server may end a watch at any time
		version, err := fill(ctx, objects(), state)
		if err != nil || show() {
			return last, err
		}
		changes, err := objects().Param("watch", "true").Param("resourceVersion", version).Watch(ctx)
		if err != nil {
			return last, err
		}
		if err := applyUntil(changes, state, show); !errors.Is(err, errWatchEnded) {
			return last, err
		}
	}
}

func fill[T control.Object](ctx context.Context, request *rest.Request, state map[string]T) (version string, err error) {
	list, err := request.Do(ctx).Get()
	if err != nil {
		return "", err
	}
	items, err := meta.ExtractList(list)
	clear(state)
	for _, item := range items {
		state[keyOf(item.(T))] = item.(T)
	}
	return list.(metav1.ListInterface).GetResourceVersion(), err
}

var errWatchEnded = errors.New("the watch ended")

func applyUntil[T control.Object](changes watch.Interface, state map[string]T, done func() bool) error {
	defer changes.Stop()
	for change := range changes.ResultChan() {
		obj, isObject := change.Object.(T)
		switch {
		case !isObject && apierrors.IsResourceExpired(apierrors.FromObject(change.Object)):
			return errWatchEnded
		case !isObject:
			return apierrors.FromObject(change.Object)
		case change.Type == watch.Deleted:
			delete(state, keyOf(obj))
		default:
			state[keyOf(obj)] = obj
		}
		if done() {
			return nil
		}
	}
	return errWatchEnded
}

func keyOf(obj control.Object) string { return obj.GetNamespace() + "/" + obj.GetName() }

// describe prints the first few objects whole, and names the rest.
func describe[T control.Object](objects []T) string {
	const whole = 3
	var text strings.Builder
	fmt.Fprintf(&text, "%d found\n", len(objects))
	for i, obj := range objects {
		fmt.Fprintf(&text, "--- %s\n", keyOf(obj))
		if i < whole {
			obj.SetManagedFields(nil)
			printed, _ := yaml.Marshal(obj) // it was JSON a moment ago
			text.Write(printed)
		}
	}
	return text.String()
}
