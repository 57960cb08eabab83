// Package events writes a controller's Events in the background, and combines and rate-limits them as client-go does.
package events

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/base/workerpool"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// An Event is something that `kubectl describe` should show.
type Event struct {
	Type, Reason, Message string
	// About is the object that it concerns. The default is the planned one.
	About object.Ref
	// FieldPath optionally names a part of that object, as in "spec.containers{web}".
	FieldPath string
}

const (
	// From throttleBacklog waiting events on, each reconcile of their controller is delayed by up to throttlePause.
	throttleBacklog = 5_000
	throttlePause   = 100 * time.Millisecond
	// maxBacklog is how many may wait. More are dropped, because no reconcile should wait long for its events.
	maxBacklog = 50_000

	// A few events are written at once, so that they share a commit, and more if the backlog is long. A small batch
	// leaves most of a busy processor to the reconciles.
	minBatch, maxBatch = 8, 128
	// longestEventPrefix leaves room for the suffix in an Event's name.
	longestEventPrefix = 230
)

// Resource is where Events are written.
var Resource = object.Resource{
	GroupVersionResource: corev1.SchemeGroupVersion.WithResource("events"), Kind: "Event", Namespaced: true,
}

// A pendingEvent waits to be written.
type pendingEvent struct {
	Event
	at     time.Time
	serial int64
}

// A Recorder writes one controller's events. It is safe for concurrent use.
//
// mu guards the fields below it. Record may be called while a cache table is locked, so no other lock is taken and no
// request is made while mu is held. The correlator belongs to the goroutine of Run.
type Recorder struct {
	client     *apiclient.Client
	pool       *workerpool.Pool
	controller string
	component  string
	log        *slog.Logger
	waiting    chan struct{} // has a value if pending may have grown

	mu      sync.Mutex
	pending []*pendingEvent
	serial  int64
	drained chan struct{} // set while the backlog is at least throttleBacklog, and closed when that ends
}

// NewRecorder returns a controller's recorder, whose events have the component as their source. It writes them while
// Run runs.
func NewRecorder(client *apiclient.Client, pool *workerpool.Pool, controller, component string, log *slog.Logger) *Recorder {
	return &Recorder{
		client: client, pool: pool, controller: controller, component: component, log: log, waiting: make(chan struct{}, 1),
	}
}

// Record queues an event about an object. It never blocks.
func (r *Recorder) Record(about object.Ref, event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == maxBacklog {
		return
	}
	now := time.Now()
	event.About, r.serial = about, max(r.serial+1, now.UnixNano()) // in virtual time many events share an instant
	r.pending = append(r.pending, &pendingEvent{event, now, r.serial})
	if len(r.pending) >= throttleBacklog && r.drained == nil {
		r.drained = make(chan struct{})
	}
	select {
	case r.waiting <- struct{}{}:
	default:
	}
}

// Throttle waits briefly if the backlog is long, so that a busy controller does not outrun its events.
func (r *Recorder) Throttle(ctx context.Context) {
	r.mu.Lock()
	drained := r.drained
	r.mu.Unlock()
	if drained != nil {
		select {
		case <-drained:
		case <-time.After(throttlePause):
		case <-ctx.Done():
		}
	}
}

// Run writes the queued events until the context ends.
func (r *Recorder) Run(ctx context.Context) {
	var seen correlator
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.waiting:
		}
		for batch := r.take(); len(batch) > 0 && ctx.Err() == nil; batch = r.take() {
			var writes []*corev1.Event
			for _, e := range batch {
				series, message, wanted := seen.correlate(e)
				if !wanted {
					continue
				}
				// Within a series the order counts, and the latest event makes the earlier ones redundant.
				event := r.eventFor(e, series, message)
				writes = slices.DeleteFunc(writes, func(earlier *corev1.Event) bool { return earlier.Name == event.Name })
				writes = append(writes, event)
			}
			r.pool.Each(len(writes), func(i int) { r.write(ctx, writes[i]) })
		}
	}
}

func (r *Recorder) take() []*pendingEvent {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(max(len(r.pending)*maxBatch/throttleBacklog, minBatch), maxBatch, len(r.pending))
	taken := slices.Clone(r.pending[:n])
	clear(r.pending[:n])
	r.pending = r.pending[n:]
	if r.drained != nil && len(r.pending) < throttleBacklog {
		close(r.drained)
		r.drained = nil
	}
	return taken
}

func (r *Recorder) eventFor(e *pendingEvent, series eventSeries, message string) *corev1.Event {
	about := e.About
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:      eventName(about.Name, r.controller, series.serial),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: about.Resource.GroupVersion().String(), Kind: about.Resource.Kind,
			Namespace: about.Namespace, Name: about.Name, UID: about.UID, FieldPath: e.FieldPath,
		},
		Type: e.Type, Reason: e.Reason, Message: message,
		FirstTimestamp: metav1.NewTime(series.first), LastTimestamp: metav1.NewTime(series.last), Count: series.count,
		Source: corev1.EventSource{Component: r.component}, ReportingController: r.component,
	}
}

// eventName sorts by time, and differs between controllers that report in the same instant, also where they have one
// component as their source.
func eventName(object, controller string, serial int64) string {
	if len(object) > longestEventPrefix || !isSubdomain(object) {
		object = "event"
	}
	return fmt.Sprintf("%s.%x%04x", object, serial, uint16(crc32.ChecksumIEEE([]byte(controller))))
}

// isSubdomain reports whether a name has only lower-case letters and digits, with dashes or a dot between them. It runs
// for each event, where the regular expression of apimachinery's check would cost many times as much.
func isSubdomain(name string) bool {
	previous := '.'
	for _, c := range name {
		inner := c == '-' && previous != '.' || c == '.' && previous != '.' && previous != '-'
		if !inner && (c < 'a' || c > 'z') && (c < '0' || c > '9') {
			return false
		}
		previous = c
	}
	return previous != '.' && previous != '-'
}

func (r *Recorder) write(ctx context.Context, event *corev1.Event) {
	var err error
	repeated := event.Count > 1
	if repeated {
		_, err = r.client.Write(ctx, countPatch(event))
	}
	if !repeated || apierrors.IsNotFound(err) { // the earlier one has expired, or was never written
		create := apiclient.Write{Verb: object.Create, Target: object.RefTo(Resource, event)}
		create.Body = event
		_, err = r.client.Write(ctx, &create)
	}
	if err != nil && !apiclient.IsRoutine(err) && !apierrors.IsNotFound(err) {
		r.log.Warn("Cannot record an event",
			"reason", event.Reason, "namespace", event.Namespace, "name", event.InvolvedObject.Name, "err", err)
	}
}

// countPatch brings the stored Event of a series up to date.
func countPatch(event *corev1.Event) *apiclient.Write {
	patch, _ := json.Marshal(struct { // which cannot fail
		Count         int32       `json:"count"`
		LastTimestamp metav1.Time `json:"lastTimestamp"`
		Message       string      `json:"message"`
	}{event.Count, event.LastTimestamp, event.Message})
	edit := func(obj runtime.Object) {
		stored := obj.(*corev1.Event)
		stored.Count, stored.LastTimestamp, stored.Message = event.Count, event.LastTimestamp, event.Message
	}
	return &apiclient.Write{
		Verb: object.Patch, Target: object.RefTo(Resource, event),
		Payload: apiclient.Payload{Read: event, Patch: patch, Edit: edit},
	}
}
