package tracerecorder

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/api/trace"
)

// Publish writes the alarm as a Warning Event, or raises the count of the Event that it has already.
func (a Alarm) Publish(ctx context.Context, client corev1client.EventsGetter) error {
	events, now := client.Events(cmp.Or(a.About.Namespace, metav1.NamespaceDefault)), metav1.Now()
	name := fmt.Sprintf("%s.%08x", a.About.UID, crc32.ChecksumIEEE([]byte(a.Message)))
	event, err := events.Get(ctx, name, metav1.GetOptions{})
	isNew := apierrors.IsNotFound(err)
	if isNew {
		event = &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: name}, InvolvedObject: a.About,
			Type: corev1.EventTypeWarning, Reason: a.Reason, Message: a.Message,
			Source: corev1.EventSource{Component: trace.Component}, ReportingController: trace.Component, FirstTimestamp: now,
		}
	} else if err != nil {
		return err
	}
	event.Count, event.LastTimestamp = event.Count+1, now
	metav1.SetMetaDataAnnotation(&event.ObjectMeta, trace.UntilAnnotation, a.Until.UTC().Format(time.RFC3339))
	if isNew {
		_, err = events.Create(ctx, event, metav1.CreateOptions{})
	} else {
		_, err = events.Update(ctx, event, metav1.UpdateOptions{})
	}
	return err
}
