// Package autoscaler implements the HorizontalPodAutoscaler controller.
//
// Once in each sync period, every metric recommends a replica count, and the highest is taken. The stabilization
// windows, the scaling policies, and minReplicas and maxReplicas then limit it.
package autoscaler

import (
	"fmt"
	"slices"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Options are the settings that all HorizontalPodAutoscalers share.
type Options struct {
	// SyncPeriod is the time between two decisions.
	SyncPeriod time.Duration
	// DownscaleStabilization is the window of an autoscaler that states none for scaling down.
	DownscaleStabilization time.Duration
	// Tolerance is the fraction by which a metric may differ from its target without causing a change, unless the
	// HorizontalPodAutoscaler sets its own.
	Tolerance float64
	// CPUInitializationPeriod is for how long after a Pod's start its CPU use counts only if measured while it was
	// ready.
	CPUInitializationPeriod time.Duration
	// InitialReadinessDelay is how soon after its start a Pod must have turned unready to count as never ready.
	InitialReadinessDelay time.Duration

	features features.Set
}

// DefaultOptions returns upstream's defaults.
func DefaultOptions() Options {
	return Options{
		SyncPeriod:              15 * time.Second,
		DownscaleStabilization:  5 * time.Minute,
		Tolerance:               0.1,
		CPUInitializationPeriod: 5 * time.Minute,
		InitialReadinessDelay:   30 * time.Second,
	}
}

type (
	autoscaler = *autoscalingv2.HorizontalPodAutoscaler
	plan       = control.Plan[autoscaler]
)

// Not every API server raises a HorizontalPodAutoscaler's generation, so the specs are compared.
var autoscalers = kinds.HorizontalPodAutoscalers.Only(func(old, cur autoscaler) bool {
	return !equality.Semantic.DeepEqual(old.Spec, cur.Spec) || scaledToZero(old) != scaledToZero(cur)
})

// New returns the controller.
func New(options Options, set features.Set) control.Controller[autoscaler] {
	options.features = set
	return control.Controller[autoscaler]{
		Identity: control.Identity{Name: "horizontalpodautoscaling", Component: "horizontal-pod-autoscaler"},
		For:      autoscalers,
		Uses: []control.Access{
			control.AnyKind.AskScale(control.Update), kinds.Pods.Read(),
			podMetrics.Ask(), customMetrics("v1beta2", "*").Ask(), externalMetrics("*").Ask(),
			// Their selectors show which other autoscalers cover a Pod.
			kinds.Deployments.Read(), kinds.ReplicaSets.Read(), kinds.StatefulSets.Read(),
			kinds.ReplicationControllers.Read(),
		},
		Plan: options.plan,
	}
}

// A decision is the result of one sync period. It is remembered and repeated until the period ends, because a change to
// a Pod also causes a reconcile. Deciding again each time would apply one reading of the metrics several times over.
type decision struct {
	spec    *autoscalingv2.HorizontalPodAutoscalerSpec
	expires time.Time
	report  plan // without its write
	history history
	// awaitsCondition says that the target goes to zero as soon as the condition ScaledToZero is stored.
	awaitsCondition bool
}

func (o Options) plan(v control.View, hpa autoscaler) plan {
	d, decided := control.Recall[decision](v)
	upToDate := decided && equality.Semantic.DeepEqual(d.spec, &hpa.Spec) && !v.Reached(d.expires)
	if d.awaitsCondition && scaledToZero(hpa) {
		upToDate = false
	}
	if upToDate && d.history.unconfirmed != nil { // if the last rescale did not reach the server, decide again
		_, scale, err := target(v, hpa)
		upToDate = err == nil
		if upToDate {
			d.history, upToDate = d.history.confirm(scale)
		}
	}
	if upToDate {
		p := d.report
		p.Memory = control.Remember(d)
		return p
	}
	r := reconciler{Options: o, view: v, hpa: hpa, history: d.history, status: *hpa.Status.DeepCopy()}
	r.decide()
	d = decision{
		spec: &hpa.Spec, expires: v.Now().Add(o.SyncPeriod), report: r.result(), history: r.history,
		awaitsCondition: r.awaitsCondition,
	}
	v.Reached(d.expires)
	r.reportFailedRescale() // not remembered, since the failure may be that of the previous reconcile
	p := r.result()
	p.Writes, p.Memory = r.writes, control.Remember(d)
	return p
}

// A reconciler holds the state of one decision while it is being made.
type reconciler struct {
	Options
	view control.View
	hpa  autoscaler

	history history
	status  autoscalingv2.HorizontalPodAutoscalerStatus
	report  plan
	writes  []control.Write

	awaitsCondition bool
}

func (r *reconciler) result() plan {
	p := r.report
	p.Status = &autoscalingv2.HorizontalPodAutoscaler{Status: *r.status.DeepCopy()}
	return p
}

func groupKind(ref autoscalingv2.CrossVersionObjectReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

func target(v control.View, hpa autoscaler) (control.Kind[control.Object], *autoscalingv1.Scale, error) {
	ref := hpa.Spec.ScaleTargetRef
	kind, err := v.Catalog().Served(groupKind(ref))
	if err != nil {
		return kind, nil, err
	}
	if !kind.Namespaced { // or else a user who may write in one namespace could scale a cluster-wide object
		return kind, nil, fmt.Errorf("%s is not namespaced", kind.Resource)
	}
	scale, err := kind.Scale(v, hpa.Namespace, ref.Name)
	return kind, scale, err
}

func (r *reconciler) decide() {
	kind, scale, err := target(r.view, r.hpa)
	if err != nil {
		r.report.Warn("FailedGetScale", err.Error())
		r.fail(autoscalingv2.AbleToScale, "FailedGetScale",
			"the HPA controller was unable to get the target's current scale: "+err.Error())
		if kind.Namespaced {
			r.report.WaitFor(control.Ref{
				Resource: kind.Resource, Namespace: r.hpa.Namespace, Name: r.hpa.Spec.ScaleTargetRef.Name,
			})
		}
		return
	}
	r.set(autoscalingv2.AbleToScale, corev1.ConditionTrue, "SucceededGetScale",
		"the HPA controller was able to get the target's current scale")
	r.history = r.history.resume(scale, r.hpa.Status.LastScaleTime, r.view.Now())
	r.status.CurrentReplicas, r.status.CurrentMetrics = scale.Spec.Replicas, nil
	desired, reason, ok := r.desired(scale)
	if !ok {
		return
	}
	r.trackScaledToZero(scale.Spec.Replicas, desired)
	if desired == scale.Spec.Replicas || r.awaitsCondition {
		r.status.DesiredReplicas = desired
		return
	}
	r.rescale(kind, scale, desired, reason)
}

// desired returns the replicas that the target should have, and why if that is a change.
func (r *reconciler) desired(scale *autoscalingv1.Scale) (replicas int32, reason string, ok bool) {
	current, minReplicas, maxReplicas := scale.Spec.Replicas, *r.hpa.Spec.MinReplicas, r.hpa.Spec.MaxReplicas
	switch {
	case current == 0 && !scaledToZero(r.hpa):
		r.fail(autoscalingv2.ScalingActive, "ScalingDisabled",
			"scaling is disabled since the replica count of the target is zero")
		return 0, "", true
	case current > maxReplicas:
		return maxReplicas, "Current number of replicas above Spec.MaxReplicas", true
	case current < minReplicas:
		return minReplicas, "Current number of replicas below Spec.MinReplicas", true
	}
	highest, err := r.highestRecommendation(scale)
	if err != nil {
		r.report.Warn("FailedComputeMetricsReplicas", err.Error())
		return 0, "", false
	}
	replicas = r.normalize(current, highest.replicas)
	if replicas > current {
		return replicas, highest.metric + " above target", true
	}
	return replicas, "All metrics below target", true
}

// normalize applies the stabilization windows, the scaling policies and the replica bounds to a recommendation.
func (r *reconciler) normalize(current, recommended int32) int32 {
	now, b := r.view.Now(), r.behavior(r.hpa)
	r.history = r.history.withRecommendation(recommended, now)
	stable, stabilized := b.stabilize(r.history, current, recommended, now)
	r.set(autoscalingv2.AbleToScale, corev1.ConditionTrue, stabilized.reason, stabilized.message)
	allowed, limited := b.limit(r.history, current, stable, now)
	r.report.Why = fmt.Sprintf("the metrics call for %d replicas, and there are %d", recommended, current)
	if stable != recommended {
		r.report.Why += ": " + stabilized.message
	}
	if allowed == stable {
		r.set(autoscalingv2.ScalingLimited, corev1.ConditionFalse, "DesiredWithinRange",
			"the desired count is within the acceptable range")
	} else {
		r.set(autoscalingv2.ScalingLimited, corev1.ConditionTrue, limited.reason, limited.message)
		r.report.Why += ": " + limited.message
	}
	return allowed
}

func (r *reconciler) rescale(kind control.Kind[control.Object], scale *autoscalingv1.Scale, replicas int32, reason string) {
	message := fmt.Sprintf("New size: %d; reason: %s", replicas, reason)
	r.writes = []control.Write{kind.SetScale(scale, replicas).
		OnSuccess(control.Normal("SuccessfulRescale", message)).
		OnFailure(control.Warning("FailedRescale", message+"; error: "+control.Cause))}
	r.history.unconfirmed = &change{at: r.view.Now(), from: scale.Spec.Replicas, to: replicas}
	r.set(autoscalingv2.AbleToScale, corev1.ConditionTrue, "SucceededRescale",
		fmt.Sprintf("the HPA controller was able to update the target scale to %d", replicas))
	r.status.DesiredReplicas, r.status.LastScaleTime = replicas, new(metav1.NewTime(r.view.Now().Truncate(time.Second)))
	r.report.Why = fmt.Sprintf("scaling from %d to %d replicas: %s", scale.Spec.Replicas, replicas, reason)
}

// reportFailedRescale takes back what rescale put into the status, if the server refused the change.
func (r *reconciler) reportFailedRescale() {
	if failures := r.view.Failures(); len(failures) > 0 && len(r.writes) > 0 {
		r.fail(autoscalingv2.AbleToScale, "FailedUpdateScale",
			"the HPA controller was unable to update the target scale: "+failures[0].Err.Error())
		r.status.DesiredReplicas, r.status.LastScaleTime = r.hpa.Status.DesiredReplicas, r.hpa.Status.LastScaleTime
	}
}

// fail sets a condition to False, as the reason why nothing happens.
func (r *reconciler) fail(kind autoscalingv2.HorizontalPodAutoscalerConditionType, reason, message string) {
	r.set(kind, corev1.ConditionFalse, reason, message)
	r.report.Why = message
}

func (r *reconciler) set(
	kind autoscalingv2.HorizontalPodAutoscalerConditionType, status corev1.ConditionStatus, reason, message string,
) {
	condition := autoscalingv2.HorizontalPodAutoscalerCondition{Type: kind, Status: status, Reason: reason, Message: message}
	if r.features.Enabled(features.HPAGeneration) {
		condition.ObservedGeneration = new(r.hpa.Generation)
	}
	i := slices.IndexFunc(r.status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool {
		return c.Type == kind
	})
	if i >= 0 {
		r.status.Conditions[i] = condition
	} else {
		r.status.Conditions = append(r.status.Conditions, condition)
	}
}
