package control

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/record"
)

const (
	// eventBacklog is how many events may wait. Beyond that they are dropped, since no decision
	// should wait for its report.
	eventBacklog = 20_000
	// eventWave is how many events are written at once, to share a commit.
	eventWave = 64
	// longestEventPrefix leaves room for the suffix in an Event's name.
	longestEventPrefix = 230
)

var eventKind = Namespaced[*corev1.Event](corev1.SchemeGroupVersion, "events")

// A recorder writes one controller's events. client-go's correlator counts repeats and damps floods.
type recorder struct {
	client    *client
	component string
	log       *slog.Logger
	waiting   chan struct{}

	mu      sync.Mutex
	pending []*corev1.Event
	serial  int64
}

func (r *recorder) record(about Ref, event Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == eventBacklog {
		return
	}
	now := metav1.Now()
	r.serial = max(r.serial+1, now.UnixNano()) // in virtual time many events share an instant
	r.pending = append(r.pending, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault),
			Name:      eventName(about.Name, r.component, r.serial),
		},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: about.Resource.GroupVersion().String(), Kind: about.Resource.Kind,
			Namespace: about.Namespace, Name: about.Name, UID: about.UID, FieldPath: event.FieldPath,
		},
		Type: event.Type, Reason: event.Reason, Message: event.Message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
		Source: corev1.EventSource{Component: r.component}, ReportingController: r.component,
	})
	signal(r.waiting)
}

// eventName sorts by time, and differs between components that report in the same instant.
func eventName(object, component string, serial int64) string {
	if len(object) > longestEventPrefix || len(validation.IsDNS1123Subdomain(object)) > 0 {
		object = "event"
	}
	return fmt.Sprintf("%s.%x%04x", object, serial, uint16(crc32.ChecksumIEEE([]byte(component))))
}

func (r *recorder) run(ctx context.Context) {
	correlator := record.NewEventCorrelatorWithOptions(record.CorrelatorOptions{})
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.waiting:
		}
		for wave := r.take(); len(wave) > 0 && ctx.Err() == nil; wave = r.take() {
			var writing sync.WaitGroup
			for _, events := range wave {
				writing.Go(func() {
					for _, event := range events {
						r.write(ctx, correlator, event)
					}
				})
			}
			writing.Wait()
		}
	}
}

// take groups the next events by their object, within which the order counts.
func (r *recorder) take() map[corev1.ObjectReference][]*corev1.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	wave := map[corev1.ObjectReference][]*corev1.Event{}
	for len(r.pending) > 0 && len(wave) < eventWave {
		event := r.pending[0]
		r.pending[0], r.pending = nil, r.pending[1:]
		wave[event.InvolvedObject] = append(wave[event.InvolvedObject], event)
	}
	return wave
}

func (r *recorder) write(ctx context.Context, correlator *record.EventCorrelator, event *corev1.Event) {
	seen, err := correlator.EventCorrelate(event)
	if err != nil || seen.Skip {
		return
	}
	event = seen.Event
	repeated := event.Count > 1
	if repeated {
		_, err = r.client.write(ctx, &Write{Verb: Patch, Target: eventKind.Ref(event), read: event, patch: seen.Patch})
	}
	if !repeated || apierrors.IsNotFound(err) { // the earlier one has expired
		_, err = r.client.write(ctx, new(eventKind.Create(event)))
	}
	if err != nil && !isRoutine(err) && !apierrors.IsNotFound(err) {
		r.log.Warn("Cannot record an event", "reason", event.Reason, "namespace", event.Namespace, "name", event.InvolvedObject.Name, "err", err)
	}
}
