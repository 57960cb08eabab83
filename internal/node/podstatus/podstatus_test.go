package podstatus_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

func TestPhaseAndReadiness(t *testing.T) {
	type statuses = []corev1.ContainerStatus
	var (
		waiting = corev1.ContainerStatus{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}}
		ready   = corev1.ContainerStatus{
			Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
		}
		done    = corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}
		crashed = corev1.ContainerStatus{
			State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}},
		}
		backedOff = corev1.ContainerStatus{State: waiting.State, LastTerminationState: crashed.State}
	)
	const always, onFailure, never = corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever
	for _, test := range []struct {
		name     string
		policy   corev1.RestartPolicy
		observed podstatus.Observation
		want     string
	}{
		{
			"one has not started", always, podstatus.Observation{Containers: statuses{ready, waiting}},
			"Pending ContainersNotReady",
		},
		{"all run", always, podstatus.Observation{Containers: statuses{ready}}, "Running "},
		{"a crash loop", always, podstatus.Observation{Containers: statuses{backedOff}}, "Running ContainersNotReady"},
		{"an exit before a restart", always, podstatus.Observation{Containers: statuses{done}}, "Running ContainersNotReady"},
		{"success", onFailure, podstatus.Observation{Containers: statuses{done}}, "Succeeded PodCompleted"},
		{
			"a failure before a restart", onFailure, podstatus.Observation{Containers: statuses{done, crashed}},
			"Running ContainersNotReady",
		},
		{
			"a failure beside a running one", never, podstatus.Observation{Containers: statuses{ready, crashed}},
			"Running ContainersNotReady",
		},
		{"a final failure", never, podstatus.Observation{Containers: statuses{done, crashed}}, "Failed PodFailed"},
		{
			"an init container to retry", always,
			podstatus.Observation{InitContainers: statuses{crashed}, Containers: statuses{waiting}},
			"Pending ContainersNotReady",
		},
		{
			"a failed init container", never,
			podstatus.Observation{InitContainers: statuses{crashed}, Containers: statuses{waiting}}, "Failed PodFailed",
		},
		{
			"stopped cleanly", always, podstatus.Observation{Stopped: true, Containers: statuses{done}},
			"Succeeded PodCompleted",
		},
		{
			"stopped before the start", always, podstatus.Observation{Stopped: true, Containers: statuses{waiting}},
			"Failed PodFailed",
		},
		{
			"given up on", always,
			podstatus.Observation{Failure: podstatus.DeadlineExceeded(), Containers: statuses{done}}, "Failed PodFailed",
		},
	} {
		pod := &corev1.Pod{
			Spec: corev1.PodSpec{
				RestartPolicy: test.policy, InitContainers: make([]corev1.Container, len(test.observed.InitContainers)),
				Containers: make([]corev1.Container, len(test.observed.Containers)),
			},
		}
		status := podstatus.Generate(pod, test.observed)
		if got := fmt.Sprint(status.Phase, " ", status.Conditions[2].Reason); got != test.want ||
			status.Conditions[2].Type != corev1.PodReady {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestLastTransitionTimeChangesOnlyWithTheStatus(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways, Containers: make([]corev1.Container, 1)}}
	earlier, later := metav1.NewTime(time.Unix(1, 0)), metav1.NewTime(time.Unix(2, 0))
	waiting := []corev1.ContainerStatus{{Name: "web"}}
	pod.Status = podstatus.Generate(pod, podstatus.Observation{Time: earlier, Containers: waiting})
	for _, condition := range podstatus.Generate(pod, podstatus.Observation{
		Time: later, Containers: waiting, SandboxReady: true,
	}).Conditions {
		if changed := condition.Type == corev1.PodReadyToStartContainers; condition.LastTransitionTime.Equal(&later) != changed {
			t.Errorf("%s has the time %v", condition.Type, condition.LastTransitionTime)
		}
	}
}

func TestBackOffDoublesAndResetsAfterALongRun(t *testing.T) {
	var status corev1.ContainerStatus
	var delays []time.Duration
	now := time.Unix(0, 0)
	for _, seconds := range []time.Duration{1, 1, 1, 1, 1, 1, 599, 1, 600, 1, 1} {
		exit := now.Add(seconds * time.Second)
		status.State.Terminated = &corev1.ContainerStateTerminated{
			StartedAt: metav1.NewTime(now), FinishedAt: metav1.NewTime(exit),
		}
		delay := podstatus.BackOff(&status)
		delays, now = append(delays, delay), exit.Add(delay)
		status.LastTerminationState = status.State
		status.RestartCount++
	}
	if got, want := fmt.Sprint(delays), "[0s 10s 20s 40s 1m20s 2m40s 5m0s 5m0s 0s 10s 20s]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
