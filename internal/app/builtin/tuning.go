package builtin

import (
	"cmp"
	"time"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
	"github.com/setpoint/setpoint/internal/controllers/autoscaler"
	"github.com/setpoint/setpoint/internal/controllers/certificate"
	"github.com/setpoint/setpoint/internal/controllers/endpoints"
	"github.com/setpoint/setpoint/internal/controllers/ipam"
	"github.com/setpoint/setpoint/internal/controllers/nodelifecycle"
	"github.com/setpoint/setpoint/internal/controllers/podgc"
	"github.com/setpoint/setpoint/internal/controllers/serviceaccount"
	"github.com/setpoint/setpoint/internal/scheduler"
)

// Tuning is what kube-controller-manager's tuning flags set.
type Tuning struct {
	// Workers and Resync are by the controller's name. DefaultResync is for all others. 0 leaves it to the runtime.
	Workers       map[string]int
	Resync        map[string]time.Duration
	DefaultResync time.Duration

	// QPS limits each controller's requests, in bursts of Burst. 0 means no limit.
	QPS   float32
	Burst int

	CollectGarbage      bool
	CertificateLifetime time.Duration
	TokenCleanUpPeriod  time.Duration
	Attaching           attachdetach.Options
	Autoscaler          autoscaler.Options
	NodeRanges          ipam.NodeOptions
	Nodes               nodelifecycle.Options
	Pods                podgc.Options
	Scheduler           scheduler.Options
	Slices              endpoints.SliceOptions
}

// DefaultTuning has upstream's values wherever they decide an outcome, and none of its rate limits.
func DefaultTuning() Tuning {
	return Tuning{
		Workers: map[string]int{}, Resync: map[string]time.Duration{}, Burst: 30, CollectGarbage: true,
		CertificateLifetime: certificate.DefaultLifetime, TokenCleanUpPeriod: serviceaccount.DefaultCleanUpPeriod,
		Autoscaler: autoscaler.DefaultOptions(), Nodes: nodelifecycle.DefaultOptions(), Pods: podgc.DefaultOptions(),
	}
}

func (t Tuning) resyncOf(controller string) time.Duration {
	return cmp.Or(t.Resync[controller], t.DefaultResync)
}

func (c Config) tuning() Tuning {
	if c.Tuning == nil {
		return DefaultTuning()
	}
	return *c.Tuning
}

// Limit returns a configuration whose clients each keep to the rate.
func (t Tuning) Limit(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = cmp.Or(t.QPS, -1), t.Burst
	return config
}
