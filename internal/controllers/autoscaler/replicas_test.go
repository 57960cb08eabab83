package autoscaler

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) metav1.Time { return metav1.NewTime(now.Add(-d)) }

func cpu(amount string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}}
}

const missing = -1

// A testPod is a Pod that requests 100m, has been ready for an hour, and uses so many thousandths.
type testPod struct {
	uses   float64
	mutate func(*corev1.Pod)
}

func times(n int, uses float64, mutate ...func(*corev1.Pod)) []testPod {
	return slices.Repeat([]testPod{{uses, func(pod *corev1.Pod) {
		for _, change := range mutate {
			change(pod)
		}
	}}}, n)
}

func readiness(started, changed time.Duration, status corev1.ConditionStatus) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Status.StartTime = new(ago(started))
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: status, LastTransitionTime: ago(changed)},
		}
	}
}

func newWorkload(
	current int32, stated *autoscalingv2.HorizontalPodAutoscalerBehavior, pods []testPod,
) (*workload, map[string]sample) {
	hpa := &autoscalingv2.HorizontalPodAutoscaler{
		Spec: autoscalingv2.HorizontalPodAutoscalerSpec{MinReplicas: new(int32(1)), Behavior: stated},
	}
	w := &workload{
		Options: DefaultOptions(), behavior: DefaultOptions().behavior(hpa), now: now, current: current, existing: current,
	}
	samples := map[string]sample{}
	for i, m := range pods {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Resources: cpu("100m")}}}}
		pod.Name, pod.Status.Phase = fmt.Sprint("pod-", i), corev1.PodRunning
		readiness(time.Hour, time.Hour, corev1.ConditionTrue)(pod)
		m.mutate(pod)
		w.pods = append(w.pods, pod)
		if m.uses != missing {
			samples[pod.Name] = sample{m.uses, now.Add(-30 * time.Second)}
		}
	}
	return w, samples
}

func TestReplicasForUtilization(t *testing.T) {
	var (
		pending    = func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodPending }
		failed     = func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }
		deleted    = func(pod *corev1.Pod) { pod.DeletionTimestamp = new(ago(0)) }
		starting   = readiness(time.Minute, time.Minute, corev1.ConditionFalse)
		justReady  = readiness(time.Minute, 10*time.Second, corev1.ConditionTrue)
		neverReady = readiness(time.Hour, time.Hour-time.Second, corev1.ConditionFalse)
		fellOver   = readiness(time.Hour, time.Minute, corev1.ConditionFalse)
		noRequest  = func(pod *corev1.Pod) {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "free"})
		}
		podLevel = func(pod *corev1.Pod) { pod.Spec.Resources = new(cpu("400m")) }
		sidecar  = func(pod *corev1.Pod) {
			pod.Spec.InitContainers = []corev1.Container{
				{Name: "setup"},
				{Name: "proxy", Resources: cpu("100m"), RestartPolicy: new(corev1.ContainerRestartPolicyAlways)},
			}
		}
		strictUp = &autoscalingv2.HorizontalPodAutoscalerBehavior{
			ScaleUp:   &autoscalingv2.HPAScalingRules{Tolerance: new(resource.MustParse("0.01"))},
			ScaleDown: &autoscalingv2.HPAScalingRules{Tolerance: new(resource.MustParse("0.5"))},
		}
	)
	for name, test := range map[string]struct { // the target is 50%
		current   int32
		pods      []testPod
		resource  corev1.ResourceName
		container string
		behavior  *autoscalingv2.HorizontalPodAutoscalerBehavior
		want      int32
		err       string
	}{
		"twice the target":             {current: 3, pods: times(3, 100), want: 6},
		"half the target":              {current: 4, pods: times(4, 25), want: 2},
		"a tenth above":                {current: 10, pods: times(10, 55), want: 10},
		"a tenth below":                {current: 10, pods: times(10, 45), want: 10},
		"just beyond a tenth":          {current: 25, pods: times(25, 56), want: 28},
		"own tolerance up":             {current: 25, pods: times(25, 52), behavior: strictUp, want: 26},
		"own tolerance down":           {current: 10, pods: times(10, 30), behavior: strictUp, want: 10},
		"unmeasured are idle going up": {current: 4, pods: slices.Concat(times(2, 150), times(2, missing)), want: 6},
		"unmeasured cancel going up":   {current: 4, pods: slices.Concat(times(2, 70), times(2, missing)), want: 4},
		"unmeasured are busy":          {current: 6, pods: slices.Concat(times(5, 0), times(1, missing)), want: 2},
		"unmeasured cancel going down": {current: 4, pods: slices.Concat(times(1, 0), times(3, missing)), want: 4},
		"a surge of idle Pods":         {current: 4, pods: times(8, 35), want: 4},
		"too few busy Pods":            {current: 10, pods: times(2, 75), want: 10},
		"pending are idle going up":    {current: 4, pods: slices.Concat(times(2, 100), times(2, missing, pending)), want: 4},
		"pending left out going down":  {current: 4, pods: slices.Concat(times(2, 25), times(2, missing, pending)), want: 1},
		"failed and deleted": {
			current: 2, pods: slices.Concat(times(2, 50), times(1, 900, failed), times(1, 900, deleted)), want: 2,
		},
		"a costly start":               {current: 2, pods: slices.Concat(times(1, 50), times(1, 900, starting)), want: 2},
		"measured before it was ready": {current: 2, pods: slices.Concat(times(1, 50), times(1, 900, justReady)), want: 2},
		"never ready":                  {current: 2, pods: slices.Concat(times(1, 50), times(1, 900, neverReady)), want: 2},
		"unready under load":           {current: 2, pods: slices.Concat(times(1, 50), times(1, 150, fellOver)), want: 4},
		"sidecars request too":         {current: 2, pods: times(2, 200, sidecar), want: 4},
		"one container":                {current: 2, pods: times(2, 100, noRequest, podLevel), container: "app", want: 4},
		"the Pod's own request":        {current: 2, pods: times(2, 100, noRequest, podLevel), want: 1},
		"beyond all bounds":            {current: 2, pods: times(2, 1e30), want: math.MaxInt32},
		"no request": {
			current: 1, pods: times(1, 50, noRequest), err: "missing request for cpu in container free of Pod pod-0",
		},
		"no request of memory": {
			current: 1, pods: times(1, 50), resource: corev1.ResourceMemory, err: "missing request for memory",
		},
		"all starting": {current: 1, pods: times(1, 50, starting), err: "did not receive metrics"},
		"no Pods":      {current: 1, err: "no pods returned"},
	} {
		w, samples := newWorkload(test.current, test.behavior, test.pods)
		got, _, err := w.byPodSamples(samples, cmp.Or(test.resource, corev1.ResourceCPU), test.container,
			autoscalingv2.MetricTarget{AverageUtilization: new(int32(50))})
		if got != test.want || (err == nil) != (test.err == "") || err != nil && !strings.Contains(err.Error(), test.err) {
			t.Errorf("%s: got %d and %v, want %d and %q", name, got, err, test.want, test.err)
		}
	}
}

func TestOnlyCPUWaitsForReadiness(t *testing.T) {
	w, samples := newWorkload(2, nil, times(2, 100, readiness(time.Minute, time.Minute, corev1.ConditionFalse)))
	got, current, err := w.byPodSamples(samples, corev1.ResourceMemory, "",
		autoscalingv2.MetricTarget{AverageValue: new(resource.MustParse("50m"))})
	if err != nil || got != 4 || current.AverageValue.String() != "100m" {
		t.Errorf("got %d, %v and %v, want 4 replicas for 100m", got, current, err)
	}
}

func TestReplicasForATotal(t *testing.T) {
	ten := new(resource.MustParse("10"))
	whole := autoscalingv2.MetricTarget{Type: autoscalingv2.ValueMetricType, Value: ten}
	each := autoscalingv2.MetricTarget{Type: autoscalingv2.AverageValueMetricType, AverageValue: ten}
	for name, test := range map[string]struct {
		current int32
		pods    []testPod
		total   float64
		target  autoscalingv2.MetricTarget
		want    int32
	}{
		"a value": {3, times(3, 0), 20, whole, 6},
		"only ready Pods help": {
			3, slices.Concat(times(2, 0), times(1, 0, readiness(0, 0, corev1.ConditionFalse))), 20, whole, 4,
		},
		"an average":          {3, nil, 71, each, 8},
		"a tolerated average": {3, nil, 32, each, 3},
		"from zero":           {0, nil, 10, whole, 1},
		"to zero":             {3, nil, 0, each, 0},
		"a negative value":    {3, nil, -50, each, 0},
	} {
		w, _ := newWorkload(test.current, nil, test.pods)
		if got, _, err := w.byTotal(test.total*1000, test.target); err != nil || got != test.want {
			t.Errorf("%s: got %d and %v, want %d", name, got, err, test.want)
		}
	}
}
