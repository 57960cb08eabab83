package autoscaler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/api/podstate"
)

type value = autoscalingv2.MetricValueStatus

// A workload is a scale target with its Pods, from which the metrics calculate replica counts.
type workload struct {
	Options
	sources
	behavior behavior
	now      time.Time
	pods     []*corev1.Pod
	// current is spec.replicas of the target's scale, and existing is its status.replicas.
	current, existing int32
}

var errNoPods = errors.New("no pods returned by selector while calculating replica count")

// resize returns the replica count at which a metric that is spread over some Pods would meet its target. During a
// rollout there are more or fewer Pods than spec.replicas, which must not reverse the direction that the metric calls
// for.
func (w *workload) resize(amount, target float64, pods int32) int32 {
	ratio, size := amount/target, wholeReplicas(amount*float64(pods)/target)
	switch {
	case w.behavior.tolerates(ratio):
		return w.current
	case ratio > 1:
		return max(size, w.current)
	default:
		return min(size, w.current)
	}
}

func wholeReplicas(size float64) int32 { return int32(max(0, min(math.Ceil(size), math.MaxInt32))) }

// byTotal is for a metric that has one value for all Pods.
func (w *workload) byTotal(total float64, target autoscalingv2.MetricTarget) (int32, value, error) {
	average := target.AverageValue != nil && (target.Value == nil || target.Type != autoscalingv2.ValueMetricType)
	goal, current := target.Value, value{Value: quantity(total, resource.DecimalSI)}
	if average {
		goal, current = target.AverageValue, value{
			AverageValue: quantity(math.Ceil(total/float64(max(w.existing, 1))), resource.DecimalSI),
		}
	}
	switch {
	case goal == nil || goal.Sign() <= 0:
		return 0, value{}, errors.New("invalid metric source: neither a value target nor an average value target was set")
	case w.current == 0:
		return wholeReplicas(total / milli(*goal)), current, nil
	case average:
		return w.resize(total, milli(*goal)*float64(w.current), w.current), current, nil
	case len(w.pods) == 0:
		return 0, value{}, fmt.Errorf("unable to calculate ready pods: %w", errNoPods)
	}
	var serving int32
	for _, pod := range w.pods {
		if pod.Status.Phase == corev1.PodRunning && podstate.Ready(pod) {
			serving++
		}
	}
	return w.resize(total, milli(*goal), serving), current, nil
}

// A podTotals adds up some Pods.
type podTotals struct {
	pods            int32
	used, requested float64
}

func (t *podTotals) add(other podTotals) {
	t.pods, t.used, t.requested = t.pods+other.pods, t.used+other.used, t.requested+other.requested
}

func (t podTotals) average() float64 { return math.Trunc(t.used / float64(t.pods)) }

func (t podTotals) utilization() float64 { return math.Trunc(t.used * 100 / t.requested) }

// podGroups sorts the active Pods by how far their samples can be trusted.
type podGroups struct{ measured, missing, starting podTotals }

// byPodSamples is for a metric that has a value for each Pod. The name is empty for a custom metric.
func (w *workload) byPodSamples(
	samples map[string]sample, name corev1.ResourceName, container string, target autoscalingv2.MetricTarget,
) (int32, value, error) {
	relative := target.AverageValue == nil
	c, err := w.groupPods(samples, name, container, relative)
	if err != nil {
		return 0, value{}, err
	}
	format := resource.DecimalSI
	if name == corev1.ResourceMemory {
		format = resource.BinarySI
	}
	current := value{AverageValue: quantity(c.measured.average(), format)}
	if !relative {
		goal := milli(*target.AverageValue)
		c.missing.used = goal * float64(c.missing.pods)
		return w.resizeConservatively(c, podTotals.average, goal), current, nil
	}
	if c.measured.requested == 0 {
		return 0, value{}, fmt.Errorf("the Pods request no %s", name)
	}
	goal := float64(*target.AverageUtilization)
	c.missing.used = c.missing.requested * max(100, goal) / 100
	current.AverageUtilization = new(wholeReplicas(c.measured.utilization()))
	return w.resizeConservatively(c, podTotals.utilization, goal), current, nil
}

// resizeConservatively assumes of the Pods without a usable sample whatever speaks against a change. For scaling up,
// they use nothing. For scaling down, those that are starting are left out and those without a sample are fully used.
func (w *workload) resizeConservatively(c podGroups, level func(podTotals) float64, goal float64) int32 {
	all, up := c.measured, level(c.measured) > goal
	if up {
		c.missing.used = 0
		all.add(c.starting)
	}
	all.add(c.missing)
	if up != (level(all) > goal) {
		return w.current
	}
	return w.resize(level(all), goal, all.pods)
}

// groupPods sorts the active Pods into those with a usable sample, those without, and those that are starting.
func (w *workload) groupPods(
	samples map[string]sample, name corev1.ResourceName, container string, withRequests bool,
) (c podGroups, err error) {
	if len(w.pods) == 0 {
		return c, errNoPods
	}
	for _, pod := range w.pods {
		if !podstate.Active(pod) {
			continue
		}
		one := podTotals{pods: 1}
		if withRequests {
			one.requested, err = request(pod, name, container)
			if err != nil {
				return c, err
			}
		}
		switch s, sampled := samples[pod.Name]; {
		case pod.Status.Phase == corev1.PodPending, sampled && name == corev1.ResourceCPU && w.isInitializing(pod, s):
			c.starting.add(one)
		case !sampled:
			c.missing.add(one)
		default:
			one.used = s.amount
			c.measured.add(one)
		}
	}
	if c.measured.pods == 0 {
		return c, errors.New("did not receive metrics for targeted pods (pods might be unready)")
	}
	return c, nil
}

// isInitializing reports whether a Pod's CPU use may be that of its start rather than of its work.
func (w *workload) isInitializing(pod *corev1.Pod, s sample) bool {
	i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady })
	if i < 0 || pod.Status.StartTime == nil {
		return true
	}
	started, changed := pod.Status.StartTime, pod.Status.Conditions[i].LastTransitionTime.Time
	unready := pod.Status.Conditions[i].Status == corev1.ConditionFalse
	if w.now.Before(started.Add(w.CPUInitializationPeriod)) {
		return unready || s.since.Before(changed)
	}
	return unready && changed.Before(started.Add(w.InitialReadinessDelay))
}

// request returns what a Pod asks for as a whole, or what one of its containers does.
func request(pod *corev1.Pod, name corev1.ResourceName, only string) (sum float64, err error) {
	if only == "" && resourcehelper.IsPodLevelRequestsSet(pod) {
		if amount, stated := pod.Spec.Resources.Requests[name]; stated {
			return milli(amount), nil
		}
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, sidecars} {
		for i := range containers {
			c := &containers[i]
			if only != "" && c.Name != only {
				continue
			}
			amount, stated := c.Resources.Requests[name]
			if !stated {
				return 0, fmt.Errorf("missing request for %s in container %s of Pod %s", name, c.Name, pod.Name)
			}
			sum += milli(amount)
		}
	}
	return sum, nil
}
