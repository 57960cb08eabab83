package autoscaler

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/utils/ptr"
)

// A behavior is an autoscaler's rules, with every default filled in.
type behavior struct {
	up, down    rules
	least, most int32
}

// rules are for one direction.
type rules struct {
	sign      int64 // 1 for up and -1 for down
	window    time.Duration
	tolerance float64
	policies  []autoscalingv2.HPAScalingPolicy
	selection autoscalingv2.ScalingPolicySelect
}

func (o Options) behavior(hpa autoscaler) behavior {
	wholeSize := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	fourPods := autoscalingv2.HPAScalingPolicy{Type: autoscalingv2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}
	up := rules{sign: 1, tolerance: o.Tolerance, policies: []autoscalingv2.HPAScalingPolicy{wholeSize, fourPods}}
	down := rules{sign: -1, tolerance: o.Tolerance, policies: []autoscalingv2.HPAScalingPolicy{wholeSize}, window: o.DownscaleStabilization}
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

// A verdict is the reason and the message of a condition.
type verdict struct{ reason, message string }

// stabilize goes up only as far as all proposals in the one window, and down only as far as all in the other.
func (b behavior) stabilize(h history, current, proposed int32, now time.Time) (int32, verdict) {
	atLeast := slices.Min(append(h.proposedAfter(now.Add(-b.up.window)), proposed))
	atMost := slices.Max(append(h.proposedAfter(now.Add(-b.down.window)), proposed))
	switch stable := min(max(current, atLeast), atMost); {
	case stable < proposed:
		return stable, verdict{"ScaleUpStabilized", "recent recommendations were lower than current one, applying the lowest recent recommendation"}
	case stable > proposed:
		return stable, verdict{"ScaleDownStabilized", "recent recommendations were higher than current one, applying the highest recent recommendation"}
	}
	return proposed, verdict{"ReadyForNewScale", "recommended size matches current size"}
}

// limit returns how near to wanted the policies and the range let the size come, and what stops it there.
func (b behavior) limit(h history, current, wanted int32, now time.Time) (int32, verdict) {
	if wanted > current {
		if reach := b.up.reach(h, current, now); reach < b.most {
			return min(wanted, reach), verdict{"ScaleUpLimit", "the desired replica count is increasing faster than the maximum scale rate"}
		}
		return min(wanted, b.most), verdict{"TooManyReplicas", "the desired replica count is more than the maximum replica count"}
	}
	if reach := b.down.reach(h, current, now); reach > b.least {
		return max(wanted, reach), verdict{"ScaleDownLimit", "the desired replica count is decreasing faster than the maximum scale rate"}
	}
	return max(wanted, b.least), verdict{"TooFewReplicas", "the desired replica count is less than the minimum replica count"}
}

// reach returns the farthest size that the policies allow now.
func (r rules) reach(h history, current int32, now time.Time) int32 {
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
