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

const longestEvent = 1024

// A recorder writes events in the background, and counts up those that repeat.
type recorder struct{ record.EventRecorder }

func newRecorder(ctx context.Context, client kubernetes.Interface, node string) recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By reason, so that a probe that keeps failing does not silence the news of what came of it.
		SpamKeyFunc: func(event *corev1.Event) string { return string(event.InvolvedObject.UID) + event.Reason },
	}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return recorder{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: registration.Component, Host: node})}
}

func (r recorder) tell(pod *corev1.Pod, notice lifecycle.Notice) {
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, FieldPath: notice.FieldPath}
	r.Event(about, notice.Type, notice.Reason, excerpt(notice.Message, longestEvent))
}

// excerpt makes what a container has printed fit for the API.
func excerpt(text string, most int) string {
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}
