package scheduler

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// Options configure the scheduler. The zero value is upstream's default profile.
type Options struct {
	// Profiles are by the schedulerName of the Pods that they place. The scheduler leaves all other Pods alone.
	Profiles map[string]*placement.Profile
	// After a failed write a Pod waits for InitialBackOff, which doubles up to MaxBackOff.
	InitialBackOff, MaxBackOff time.Duration

	features features.Set // the cluster's
}

func (o Options) withDefaults(set features.Set) Options {
	o.features = set
	o.InitialBackOff, o.MaxBackOff = cmp.Or(o.InitialBackOff, 5*time.Millisecond), cmp.Or(o.MaxBackOff, 10*time.Second)
	given := o.Profiles
	if len(given) == 0 {
		given = map[string]*placement.Profile{corev1.DefaultSchedulerName: placement.DefaultProfile()}
	}
	o.Profiles = map[string]*placement.Profile{}
	for name, profile := range given {
		own := *profile
		if !set.Enabled(features.StorageCapacityScoring) {
			own.Weights[placement.VolumeBinding] = 0
		}
		if !set.Enabled(features.DRASchedulerFilterTimeout) {
			own.FilterTimeout = 0
		}
		o.Profiles[name] = &own
	}
	return o
}

// hasListedConstraints reports whether a profile has default topology spread constraints of its own.
func (o Options) hasListedConstraints() bool {
	for _, profile := range o.Profiles {
		if !profile.SystemSpread && len(profile.DefaultConstraints) > 0 {
			return true
		}
	}
	return false
}
