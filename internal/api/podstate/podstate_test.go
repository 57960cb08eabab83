package podstate_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

func healthyPod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{CreationTimestamp: ago(time.Hour)},
		Spec: corev1.PodSpec{NodeName: "quiet", InitContainers: []corev1.Container{
			{Name: "setup"}, {Name: "sidecar", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
		}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning,
			Conditions: []corev1.PodCondition{
				{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: ago(time.Hour)},
			},
			InitContainerStatuses: []corev1.ContainerStatus{{Name: "setup"}, {Name: "sidecar"}},
		},
	}
}

func TestDeletionOrder(t *testing.T) {
	order := []struct {
		name string
		flaw func(*corev1.Pod)
	}{
		{"unscheduled", func(p *corev1.Pod) { p.Spec.NodeName = "" }},
		{"pending", func(p *corev1.Pod) { p.Status.Phase = corev1.PodPending }},
		{"unknown", func(p *corev1.Pod) { p.Status.Phase = corev1.PodUnknown }},
		{"unready", func(p *corev1.Pod) { p.Status.Conditions = nil }},
		{"cheap", func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.PodDeletionCost: "-1"} }},
		{"doubled up", func(p *corev1.Pod) { p.Spec.NodeName = "crowded" }},
		{"lately ready", func(p *corev1.Pod) { p.Status.Conditions[0].LastTransitionTime = ago(time.Minute) }},
		{"restarted", func(p *corev1.Pod) { p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 1}} }},
		{"sidecar restarted", func(p *corev1.Pod) { p.Status.InitContainerStatuses[1].RestartCount = 5 }},
		{"newer", func(p *corev1.Pod) { p.CreationTimestamp = ago(time.Minute) }},
		{"slow to set up", func(p *corev1.Pod) { p.Status.InitContainerStatuses[0].RestartCount = 9 }},
		{"dear", func(p *corev1.Pod) { p.Annotations = map[string]string{corev1.PodDeletionCost: "1"} }},
	}
	pods := make([]*corev1.Pod, len(order))
	for i, entry := range order {
		pod := healthyPod()
		pod.Name = entry.name
		entry.flaw(pod)
		pods[len(pods)-1-i] = pod
	}
	podstate.SortForDeletion(pods, []*corev1.Pod{{Spec: corev1.PodSpec{NodeName: "crowded"}}}, now)
	for i, pod := range pods {
		if pod.Name != order[i].name {
			t.Errorf("place %d has %q, want %q", i, pod.Name, order[i].name)
		}
	}
}

func TestAvailableAt(t *testing.T) {
	for name, test := range map[string]struct {
		status   corev1.ConditionStatus
		since    metav1.Time
		minReady int32
		at       time.Time
		due      bool
	}{
		"unready": {status: corev1.ConditionFalse, since: ago(time.Hour)},
		"ready":   {status: corev1.ConditionTrue, since: ago(-time.Hour), due: true},
		"waiting": {
			status: corev1.ConditionTrue, since: ago(0), minReady: 30, at: now.Add(30 * time.Second), due: true,
		},
		"ready with no time": {status: corev1.ConditionTrue, minReady: 30},
	} {
		pod := healthyPod()
		pod.Status.Conditions[0].Status, pod.Status.Conditions[0].LastTransitionTime = test.status, test.since
		if at, due := podstate.AvailableAt(pod, test.minReady); due != test.due || due && !at.Equal(test.at) {
			t.Errorf("%s: got %v, %t; want %v, %t", name, at, due, test.at, test.due)
		}
	}
}

func TestTheLongestOwnerNameGivesAValidPrefix(t *testing.T) {
	pod := podstate.FromTemplate(&corev1.PodTemplateSpec{}, &metav1.ObjectMeta{Name: strings.Repeat("a", 253)}, nil)
	if problems := apivalidation.NameIsDNSSubdomain(pod.GenerateName, true); len(problems) > 0 {
		t.Error(problems)
	}
}
