package autoscaler

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/utils/ptr"
)

// A behavior is a HorizontalPodAutoscaler's spec.behavior, with every default filled in.
type behavior struct {
	up, down                 rules
	minReplicas, maxReplicas int32
}

// rules are the scaling rules for one direction.
type rules struct {
	sign      int64 // 1 for up and -1 for down
	window    time.Duration
	tolerance float64
	policies  []autoscalingv2.HPAScalingPolicy
	selection autoscalingv2.ScalingPolicySelect
}

func (o Options) behavior(hpa autoscaler) behavior {
	hundredPercent := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	fourPods := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}
	up := rules{sign: 1, tolerance: o.Tolerance, policies: []autoscalingv2.HPAScalingPolicy{hundredPercent, fourPods}}
	down := rules{
		sign: -1, tolerance: o.Tolerance, policies: []autoscalingv2.HPAScalingPolicy{hundredPercent},
		window: o.DownscaleStabilization,
	}
	stated := ptr.Deref(hpa.Spec.Behavior, autoscalingv2.HorizontalPodAutoscalerBehavior{})
	return behavior{up.with(stated.ScaleUp), down.with(stated.ScaleDown), *hpa.Spec.MinReplicas, hpa.Spec.MaxReplicas}
}

func (r rules) with(stated *autoscalingv2.HPAScalingRules) rules {
	if stated == nil {
		return r
	}
	if stated.StabilizationWindowSeconds != nil {
		r.window = time.Duration(*stated.StabilizationWindowSeconds) * time.Second
	}
	if stated.Tolerance != nil {
		r.tolerance = stated.Tolerance.AsApproximateFloat64()
	}
	if len(stated.Policies) > 0 {
		r.policies = stated.Policies
	}
	r.selection = ptr.Deref(stated.SelectPolicy, autoscalingv2.MaxChangePolicySelect)
	return r
}

// tolerates reports whether a metric is near enough to its target.
func (b behavior) tolerates(ratio float64) bool {
	return 1-b.down.tolerance <= ratio && ratio <= 1+b.up.tolerance
}

// A conditionText is the reason and the message of a condition.
type conditionText struct{ reason, message string }

// stabilize scales up no further than the lowest recommendation in the scale-up window, and down no further than the
// highest in the scale-down window.
func (b behavior) stabilize(h history, current, recommended int32, now time.Time) (int32, conditionText) {
	atLeast := slices.Min(append(h.recommendedAfter(now.Add(-b.up.window)), recommended))
	atMost := slices.Max(append(h.recommendedAfter(now.Add(-b.down.window)), recommended))
	switch stable := min(max(current, atLeast), atMost); {
	case stable < recommended:
		return stable, conditionText{
			"ScaleUpStabilized",
			"recent recommendations were lower than current one, applying the lowest recent recommendation",
		}
	case stable > recommended:
		return stable, conditionText{
			"ScaleDownStabilized",
			"recent recommendations were higher than current one, applying the highest recent recommendation",
		}
	}
	return recommended, conditionText{"ReadyForNewScale", "recommended size matches current size"}
}

// limit returns the replica count nearest to wanted that the policies and the bounds allow, and the reason to report if
// that is not wanted itself.
func (b behavior) limit(h history, current, wanted int32, now time.Time) (int32, conditionText) {
	if wanted > current {
		if most := b.up.rateLimit(h, current, now); most < b.maxReplicas {
			return min(wanted, most), conditionText{
				"ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate",
			}
		}
		return min(wanted, b.maxReplicas), conditionText{
			"TooManyReplicas", "the desired replica count is more than the maximum replica count",
		}
	}
	if least := b.down.rateLimit(h, current, now); least > b.minReplicas {
		return max(wanted, least), conditionText{
			"ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate",
		}
	}
	return max(wanted, b.minReplicas), conditionText{
		"TooFewReplicas", "the desired replica count is less than the minimum replica count",
	}
}

// rateLimit returns the farthest replica count in this direction that the policies allow now.
func (r rules) rateLimit(h history, current int32, now time.Time) int32 {
	steps := make([]int64, len(r.policies))
	for i, policy := range r.policies {
		start, known := h.sizeAt(now.Add(-time.Duration(policy.PeriodSeconds)*time.Second), current)
		if !known { // the change before the restart may have used up the period's allowance
			continue
		}
		allowance := int64(policy.Value)
		if policy.Type == autoscalingv2.PercentScalingPolicy {
			allowance = (start*allowance + 99) / 100
		}
		steps[i] = max(0, allowance-r.sign*(int64(current)-start))
	}
	step := slices.Max(steps)
	switch r.selection {
	case autoscalingv2.MinChangePolicySelect:
		step = slices.Min(steps)
	case autoscalingv2.DisabledPolicySelect:
		step = 0
	}
	return int32(min(max(int64(current)+r.sign*step, 0), math.MaxInt32))
}
