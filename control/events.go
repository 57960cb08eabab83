package control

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
)

const (
	// crowdedBacklog is how many waiting events slow their controller down, each pass by crowdedPause at most.
	crowdedBacklog = 5_000
	crowdedPause   = 100 * time.Millisecond
	// eventBacklog is how many may wait. Beyond that they are dropped, since no decision should wait
	// long for its report.
	eventBacklog = 50_000

	// A few events are written at once, to share a commit, and more of a long backlog. With few they
	// leave most of a busy processor to the decisions.
	narrowestEventWave, widestEventWave = 8, 128
	// longestEventPrefix leaves room for the suffix in an Event's name.
	longestEventPrefix = 230
)

var eventKind = Namespaced[*corev1.Event](corev1.SchemeGroupVersion, "events")

// A report is an event that waits to be written.
type report struct {
	Event
	at     time.Time
	serial int64
}

// A recorder writes one controller's events.
type recorder struct {
	client    *client
	crew      *workerpool.Crew
	component string
	log       *slog.Logger
	waiting   chan struct{}

	mu      sync.Mutex
	pending []*report
	serial  int64
	thinned chan struct{} // while the backlog is crowded; closed when that ends
}

func (r *recorder) record(about Ref, event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == eventBacklog {
		return
	}
	now := time.Now()
	event.About, r.serial = about, max(r.serial+1, now.UnixNano()) // in virtual time many events share an instant
	if r.pending = append(r.pending, &report{event, now, r.serial}); len(r.pending) >= crowdedBacklog && r.thinned == nil {
		r.thinned = make(chan struct{})
	}
	signal(r.waiting)
}

// awaitRoom keeps a controller that works flat out from outrunning its events.
func (r *recorder) awaitRoom(ctx context.Context) {
	r.mu.Lock()
	thinned := r.thinned
	r.mu.Unlock()
	if thinned != nil {
		select {
		case <-thinned:
		case <-time.After(crowdedPause):
		case <-ctx.Done():
		}
	}
}

func (r *recorder) run(ctx context.Context) {
	var seen correlator
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.waiting:
		}
		for reports := r.take(); len(reports) > 0 && ctx.Err() == nil; reports = r.take() {
			var wave []*corev1.Event
			for _, e := range reports {
				series, message, wanted := seen.correlate(e)
				if !wanted {
					continue
				}
				// Within a series the order counts, and the latest says all that the others would.
				event := r.eventFor(e, series, message)
				wave = append(slices.DeleteFunc(wave, func(earlier *corev1.Event) bool { return earlier.Name == event.Name }), event)
			}
			r.crew.Each(len(wave), func(i int) { r.write(ctx, wave[i]) })
		}
	}
}

func (r *recorder) take() []*report {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := min(max(len(r.pending)*widestEventWave/crowdedBacklog, narrowestEventWave), widestEventWave, len(r.pending))
	taken := slices.Clone(r.pending[:n])
	clear(r.pending[:n])
	if r.pending = r.pending[n:]; r.thinned != nil && len(r.pending) < crowdedBacklog {
		close(r.thinned)
		r.thinned = nil
	}
	return taken
}

func (r *recorder) eventFor(e *report, series eventSeries, message string) *corev1.Event {
	about := e.About
	return &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:      eventName(about.Name, r.component, series.serial),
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

// eventName sorts by time, and differs between components that report in the same instant.
func eventName(object, component string, serial int64) string {
	if len(object) > longestEventPrefix || !isSubdomain(object) {
		object = "event"
	}
	return fmt.Sprintf("%s.%x%04x", object, serial, uint16(crc32.ChecksumIEEE([]byte(component))))
}

// isSubdomain reports whether a name has only lower-case letters and digits, with dashes or a dot between them.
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

func (r *recorder) write(ctx context.Context, event *corev1.Event) {
	var err error
	repeated := event.Count > 1
	if repeated {
		_, err = r.client.write(ctx, recount(event))
	}
	if !repeated || apierrors.IsNotFound(err) { // the earlier one has expired, or was never written
		_, err = r.client.write(ctx, new(eventKind.Create(event)))
	}
	if err != nil && !isRoutine(err) && !apierrors.IsNotFound(err) {
		r.log.Warn("Cannot record an event", "reason", event.Reason, "namespace", event.Namespace, "name", event.InvolvedObject.Name, "err", err)
	}
}

func recount(event *corev1.Event) *Write {
	patch, _ := json.Marshal(struct { // which cannot fail
		Count         int32       `json:"count"`
		LastTimestamp metav1.Time `json:"lastTimestamp"`
		Message       string      `json:"message"`
	}{event.Count, event.LastTimestamp, event.Message})
	return &Write{Verb: Patch, Target: eventKind.Ref(event), read: event, patch: patch, edit: func(obj runtime.Object) {
		stored := obj.(*corev1.Event)
		stored.Count, stored.LastTimestamp, stored.Message = event.Count, event.LastTimestamp, event.Message
	}}
}
