//go:build linux

package cri

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const maxEventBytes = 1024

// A recorder writes Events in the background, and aggregates those that repeat.
type recorder struct{ record.EventRecorder }

func newRecorder(ctx context.Context, client kubernetes.Interface, node string) recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// Rate-limit each reason separately, so that a flood of Unhealthy events does not suppress the Killing event
		// that follows.
		SpamKeyFunc: func(event *corev1.Event) string { return string(event.InvolvedObject.UID) + event.Reason },
	}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return recorder{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: registration.Component, Host: node})}
}

func (r recorder) recordEvent(pod *corev1.Pod, event lifecycle.Event) {
	ref := &corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: event.FieldPath,
	}
	r.Event(ref, event.Type, event.Reason, truncateUTF8(event.Message, maxEventBytes))
}

// truncateUTF8 cuts text to at most limit bytes, and drops invalid UTF-8, so that a container's output can be stored in
// the API.
func truncateUTF8(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}
