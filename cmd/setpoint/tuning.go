package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

// A boundedFlag is a flag for a number, whose range it checks as it is parsed.
type boundedFlag[T int | float32 | float64 | time.Duration] struct {
	value       T
	least, most T
	store       func(T)
}

// String returns "0" for any zero, which pflag leaves out of the help. It would print "0s" as a default.
func (b *boundedFlag[T]) String() string {
	if b.value == 0 {
		return "0"
	}
	return fmt.Sprint(b.value)
}

func (b *boundedFlag[T]) Type() string {
	switch any(b.value).(type) {
	case time.Duration:
		return "duration"
	case int:
		return "int"
	}
	return "float"
}

func (b *boundedFlag[T]) Set(text string) error {
	var number float64
	var err error
	switch b.Type() {
	case "duration":
		var d time.Duration
		d, err = time.ParseDuration(text)
		number = float64(d)
	case "int":
		var n int
		n, err = strconv.Atoi(text)
		number = float64(n)
	default:
		number, err = strconv.ParseFloat(text, 64)
	}
	switch {
	case err != nil || math.IsNaN(number):
		return errors.New("it is no " + b.Type())
	case number < float64(b.least):
		return fmt.Errorf("it must be at least %v", b.least)
	case number > float64(b.most):
		return fmt.Errorf("it must be at most %v", b.most)
	}
	b.value = T(number)
	b.store(b.value)
	return nil
}

// number declares a flag whose default is what target holds.
func number[T int | float32 | float64 | time.Duration](
	flags *pflag.FlagSet, target *T, name string, least, most T, usage string,
) {
	flags.Var(&boundedFlag[T]{*target, least, most, func(value T) { *target = value }}, name, usage)
}

const (
	minDuration = time.Millisecond
	maxDuration = 100 * 365 * 24 * time.Hour
	unbounded   = math.MaxInt32
)

// workerFlags has upstream's flag for the workers of each controller.
var workerFlags = [][2]string{
	{"concurrent-cron-job-syncs", "cronjob"},
	{"concurrent-daemonset-syncs", "daemonset"},
	{"concurrent-deployment-syncs", "deployment"},
	{"concurrent-endpoint-syncs", "endpoint"},
	{"concurrent-ephemeralvolume-syncs", "ephemeral-volume"},
	{"concurrent-gc-syncs", "garbagecollector"},
	{"concurrent-horizontal-pod-autoscaler-syncs", "horizontalpodautoscaling"},
	{"concurrent-job-syncs", "job"},
	{"concurrent-namespace-syncs", "namespace"},
	{"concurrent-rc-syncs", "replicationcontroller"},
	{"concurrent-replicaset-syncs", "replicaset"},
	{"concurrent-resource-quota-syncs", "resourcequota"},
	{"concurrent-service-endpoint-syncs", "endpointslice"},
	{"concurrent-service-syncs", "service"},
	{"concurrent-serviceaccount-token-syncs", "serviceaccount-token"},
	{"concurrent-statefulset-syncs", "statefulset"},
	{"concurrent-ttl-after-finished-syncs", "ttl-after-finished"},
	{"concurrent-validating-admission-policy-status-syncs", "validatingadmissionpolicy-status-controller"},
	{"mirroring-concurrent-service-endpoint-syncs", "endpointslicemirroring"},
}

// resyncFlags are the periods at which upstream's controllers poll. Ours act when something changes or
// falls due, so for them a period only adds a reconcile of every object.
var resyncFlags = [][2]string{
	{"attach-detach-reconcile-sync-period", "attachdetach"},
	{"namespace-sync-period", "namespace"},
	{"node-monitor-period", "nodelifecycle"},
	{"pvclaimbinder-sync-period", "persistentvolume-binder"},
	{"resource-quota-sync-period", "resourcequota"},
}

// tuningFlags declares kube-controller-manager's flags for how the controllers behave.
func tuningFlags(t *builtin.Tuning) *pflag.FlagSet {
	flags := newFlagSet("Tuning")
	rateFlags(flags, t)
	for _, f := range workerFlags {
		flags.Var(&boundedFlag[int]{0, 1, 10_000, func(n int) { t.Workers[f[1]] = n }}, f[0],
			"workers of "+f[1]+" (default 16)")
	}
	number(flags, &t.DefaultResync, "min-resync-period", time.Second, maxDuration,
		"how often every object is looked at though nothing has changed (default 12h)")
	for _, f := range resyncFlags {
		flags.Var(&boundedFlag[time.Duration]{
			0, minDuration, maxDuration, func(d time.Duration) { t.Resync[f[1]] = d },
		}, f[0], "the same for "+f[1]+" alone")
	}
	flags.BoolVar(&t.CollectGarbage, "enable-garbage-collector", t.CollectGarbage, "run garbagecollector")
	number(flags, &t.CertificateLifetime, "cluster-signing-duration", time.Second, maxDuration,
		"longest life of a signed certificate")
	number(flags, &t.TokenCleanUpPeriod, "legacy-service-account-token-clean-up-period", time.Second, maxDuration,
		"how long an auto-generated token may go unused before it is suspended, and then before it is deleted")
	number(flags, &t.Pods.TerminatedThreshold, "terminated-pod-gc-threshold", -unbounded, unbounded,
		"finished Pods to keep; 0 or less keeps all")
	number(flags, &t.Slices.EndpointsPerSlice, "max-endpoints-per-slice", 1, 1000,
		"endpoints in an EndpointSlice (default 100)")
	flags.BoolVar(&t.Attaching.DisableForceDetachOnTimeout, "disable-force-detach-on-timeout", false,
		"take a volume from a failed node only once that is tainted as out of service")
	flags.BoolVar(&t.Attaching.DisableReconcileSync, "disable-attach-detach-reconcile-sync", false,
		"do not attach a volume again whose VolumeAttachment is lost")

	nodes := &t.Nodes
	number(flags, &nodes.GracePeriod, "node-monitor-grace-period", minDuration, maxDuration, "how long a node may be silent")
	number(flags, &nodes.StartupGracePeriod, "node-startup-grace-period", minDuration, maxDuration,
		"the same for a node that has never reported")
	number(flags, &nodes.EvictionRate, "node-eviction-rate", 0, unbounded,
		"failed nodes of a zone that lose their Pods in a second")
	number(flags, &nodes.SecondaryEvictionRate, "secondary-node-eviction-rate", 0, unbounded,
		"the same in a large zone that is unhealthy")
	number(flags, &nodes.UnhealthyZoneThreshold, "unhealthy-zone-threshold", 0, 1,
		"share of failed nodes that makes a zone unhealthy")
	number(flags, &nodes.LargeZoneThreshold, "large-cluster-size-threshold", 0, unbounded,
		"nodes that a zone must exceed to be large")

	const hpa = "horizontal-pod-autoscaler-"
	scaling := &t.Autoscaler
	number(flags, &scaling.SyncPeriod, hpa+"sync-period", minDuration, maxDuration,
		"time between two decisions of an autoscaler")
	number(flags, &scaling.Tolerance, hpa+"tolerance", 0, unbounded, "how far a metric may be off its target, as a share of it")
	number(flags, &scaling.DownscaleStabilization, hpa+"downscale-stabilization", 0, maxDuration,
		"for how long a higher recommendation counts")
	number(flags, &scaling.CPUInitializationPeriod, hpa+"cpu-initialization-period", 0, maxDuration,
		"for how long a new Pod's CPU use counts only while it is ready")
	number(flags, &scaling.InitialReadinessDelay, hpa+"initial-readiness-delay", 0, maxDuration,
		"how soon a Pod must turn unready to count as never ready")
	return flags
}

func rateFlags(flags *pflag.FlagSet, t *builtin.Tuning) {
	number(flags, &t.QPS, "kube-api-qps", -1, unbounded, "requests a second that each controller may make (default no limit)")
	number(flags, &t.Burst, "kube-api-burst", 1, unbounded, "requests that it may make at once under that limit")
}

// electionFlags are upstream's for leader election.
type electionFlags struct {
	enabled bool
	leaderelection.Timing
}

func (f *electionFlags) declare() *pflag.FlagSet {
	flags := newFlagSet("Leader election")
	f.Timing = leaderelection.DefaultTiming()
	flags.BoolVar(&f.enabled, "leader-elect", true, "write only while holding the Lease")
	number(flags, &f.LeaseDuration, "leader-elect-lease-duration", minDuration, 24*time.Hour,
		"how long the others wait after the leader's last renewal")
	number(flags, &f.RenewDeadline, "leader-elect-renew-deadline", minDuration, 24*time.Hour,
		"how long the leader goes on after its last renewal")
	number(flags, &f.RetryPeriod, "leader-elect-retry-period", minDuration, 24*time.Hour,
		"time between two renewals, or two tries to get the Lease")
	return flags
}

// timing returns nil if there is no election.
func (f *electionFlags) timing() (*leaderelection.Timing, error) {
	if !f.enabled {
		return nil, nil
	}
	return &f.Timing, f.Validate()
}
