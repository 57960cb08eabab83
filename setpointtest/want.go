package setpointtest

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/jsonpath"

	"github.com/setpoint/setpoint/internal/api/conditions"
)

// WantCondition fails the test unless the named object has a condition of the given type and status now. A condition
// whose observedGeneration is older than the object's generation does not count.
func (c *Cluster) WantCondition(name, conditionType, status string) {
	c.t.Helper()
	obj := c.Get(name)
	var found []string
	for _, condition := range conditions.Of(obj.Object) {
		text := conditions.Describe(condition)
		if seen := condition.ObservedGeneration; seen != 0 && seen < obj.GetGeneration() {
			text += " (of an earlier generation)"
		} else if condition.Type == conditionType && string(condition.Status) == status {
			return
		}
		found = append(found, text)
	}
	c.t.Fatalf("%s: want the condition %s=%s, and it has:\n%s", name, conditionType, status, lines(found))
}

// WantField fails the test unless a field of the named object has the given value now. The path is kubectl's JSONPath
// without the braces, as in ".status.readyReplicas". A field that is not set has the value "".
func (c *Cluster) WantField(name, path, value string) {
	c.t.Helper()
	if !strings.HasPrefix(path, ".") {
		c.t.Fatalf("the path %q must begin with a dot, as in .status.phase", path)
	}
	query := jsonpath.New(name).AllowMissingKeys(true)
	c.must(query.Parse("{" + path + "}"))
	var found strings.Builder
	c.must(query.Execute(&found, c.Get(name).Object))
	if found.String() != value {
		c.t.Fatalf("%s: %s is %q, want %q", name, path, found.String(), value)
	}
}

// WantEvent fails the test unless there is an Event with the given reason about the named object. As in any cluster,
// an Event is kept for an hour. In the runs of a sweep that have a fault it checks nothing, because a crash may lose
// Events.
func (c *Cluster) WantEvent(name, reason string) {
	c.t.Helper()
	at := c.named(name)
	events, err := c.eventsAbout(at.namespace, at.name, func(about corev1.ObjectReference) bool {
		return about.Kind == at.kind.Kind
	})
	c.must(err)
	if c.sweep.fault == nil && !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason }) {
		c.t.Fatalf("%s: want an event with the reason %s, and it has:\n%s", name, reason, lines(describeEvents(events)))
	}
}

// WantGone fails the test if the named object exists now.
func (c *Cluster) WantGone(name string) {
	c.t.Helper()
	at := c.named(name)
	obj, err := at.Get(context.Background(), at.name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		c.must(err)
		c.t.Fatalf("%s still exists, with the finalizers %q", name, obj.GetFinalizers())
	}
}

// WantRefused applies a manifest, and fails the test unless that ends in an error whose message contains text.
func (c *Cluster) WantRefused(manifest, text string) {
	c.t.Helper()
	if err := c.objects.applyAll(c.parse(manifest)); err == nil {
		c.t.Fatalf("the manifest was accepted; want an error with %q", text)
	} else if !strings.Contains(err.Error(), text) {
		c.t.Fatalf("%v\nwant an error with %q", err, text)
	}
}

// WantNoWrites lets the cluster settle, calls action, and lets it settle again. It fails the test if any object has
// changed since action began. Events, Leases and writes that change nothing do not count.
func (c *Cluster) WantNoWrites(action func()) {
	c.t.Helper()
	c.Settle()
	var changes []string
	for _, change := range c.tracker.Record(func() { c.t.Helper(); action(); c.Settle() }) {
		changes = append(changes, change.String())
	}
	if len(changes) > 0 {
		c.t.Fatalf("want no writes, and there were these:\n%s", lines(changes))
	}
}
