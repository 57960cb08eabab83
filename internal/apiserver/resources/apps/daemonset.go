package apps

import (
	"cmp"
	"context"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var daemonSets = &registry.Kind[*appsv1.DaemonSet]{
	Resource:      "daemonsets",
	FastPath:      true,
	ShortNames:    []string{"ds"},
	Categories:    []string{"all"},
	Default:       defaultDaemonSet,
	DefaultGated:  podspec.DefaultGatedIn(daemonSetPodSpec),
	Drop:          podspec.DropFromTemplate(daemonSetPodSpec),
	PrepareCreate: func(_ context.Context, ds *appsv1.DaemonSet) { setTemplateGeneration(ds, templateGeneration(ds)) },
	PrepareUpdate: func(_ context.Context, ds, old *appsv1.DaemonSet) {
		generation := templateGeneration(old)
		if !equality.Semantic.DeepEqual(ds.Spec.Template, old.Spec.Template) {
			generation++
		}
		setTemplateGeneration(ds, generation)
	},
	Generation: func(ds, old *appsv1.DaemonSet) bool { return !objectwalk.Equal(&ds.Spec, &old.Spec) },
	Validate:   check.Rules(validateDaemonSet),
	ValidateUpdate: check.UpdateRules(func(at check.Field, ds, old *appsv1.DaemonSet) {
		check.Immutable(at.Child("spec", "selector"), ds.Spec.Selector, old.Spec.Selector)
	}),
	Warn: func(ds *appsv1.DaemonSet, set features.Set) []string {
		return podspec.Warnings(field.NewPath("spec", "template"), &ds.Spec.Template, set)
	},
	Columns: []registry.Column[*appsv1.DaemonSet]{
		registry.Number("Desired", "How many nodes should run the Pod.", func(ds *appsv1.DaemonSet) int32 {
			return ds.Status.DesiredNumberScheduled
		}),
		registry.Number("Current", "How many of those nodes have one.", func(ds *appsv1.DaemonSet) int32 {
			return ds.Status.CurrentNumberScheduled
		}),
		registry.Number("Ready", "On how many nodes it is ready.", func(ds *appsv1.DaemonSet) int32 {
			return ds.Status.NumberReady
		}),
		registry.Number("Up-to-date", "On how many nodes it has the newest template.", func(ds *appsv1.DaemonSet) int32 {
			return ds.Status.UpdatedNumberScheduled
		}),
		registry.Number("Available", "On how many nodes it has been ready for long enough.",
			func(ds *appsv1.DaemonSet) int32 { return ds.Status.NumberAvailable }),
		registry.Text("Node Selector", "Which nodes run the Pod.", func(ds *appsv1.DaemonSet) string {
			return labels.FormatLabels(ds.Spec.Template.Spec.NodeSelector)
		}),
		registry.Age[*appsv1.DaemonSet](),
		podspec.ContainersColumn(daemonSetPodSpec),
		podspec.ImagesColumn(daemonSetPodSpec),
		registry.Text("Selector", "Which Pods belong to it.", func(ds *appsv1.DaemonSet) string {
			return metav1.FormatLabelSelector(ds.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*appsv1.DaemonSet]{
		Prepare:  func(ds, old *appsv1.DaemonSet) { setTemplateGeneration(ds, templateGeneration(old)) },
		Validate: check.UpdateRules(validateDaemonSetStatus),
	},
}

func daemonSetPodSpec(ds *appsv1.DaemonSet) *corev1.PodSpec { return &ds.Spec.Template.Spec }

// templateGeneration counts the changes of the template. The controller labels its Pods with it.
func templateGeneration(ds *appsv1.DaemonSet) int64 {
	generation, err := strconv.ParseInt(ds.Annotations[appsv1.DeprecatedTemplateGeneration], 10, 64)
	if err != nil {
		return 1
	}
	return max(generation, 1)
}

func setTemplateGeneration(ds *appsv1.DaemonSet, generation int64) {
	// A write of the status can share its annotations with the stored object.
	if text := strconv.FormatInt(generation, 10); ds.Annotations[appsv1.DeprecatedTemplateGeneration] != text {
		ds.Annotations = labels.Merge(ds.Annotations, labels.Set{appsv1.DeprecatedTemplateGeneration: text})
	}
}

func defaultDaemonSet(ds *appsv1.DaemonSet) {
	// As upstream, admission and field management see the annotation before it has its value.
	if !metav1.HasAnnotation(ds.ObjectMeta, appsv1.DeprecatedTemplateGeneration) {
		setTemplateGeneration(ds, 0)
	}
	spec := &ds.Spec
	poddefaults.Spec(&spec.Template.Spec)
	spec.RevisionHistoryLimit = cmp.Or(spec.RevisionHistoryLimit, new(int32(10)))
	strategy := &spec.UpdateStrategy
	strategy.Type = cmp.Or(strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		strategy.RollingUpdate = cmp.Or(strategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
		rolling := strategy.RollingUpdate
		rolling.MaxUnavailable = cmp.Or(rolling.MaxUnavailable, new(intstr.FromInt32(1)))
		rolling.MaxSurge = cmp.Or(rolling.MaxSurge, new(intstr.FromInt32(0)))
	}
}

func validateDaemonSet(at check.Field, ds *appsv1.DaemonSet) {
	at, spec := at.Child("spec"), &ds.Spec
	at.Child("selector").Selector(spec.Selector)
	if selector, err := metav1.LabelSelectorAsSelector(spec.Selector); err == nil {
		at.Child("selector").Must(spec.Selector == nil || !selector.Empty(), spec.Selector, "must not be empty")
		podspec.ValidateSelected(at.Child("template"), selector, &spec.Template)
	}
	podspec.ValidateKeptRunning(at.Child("template"), &spec.Template)
	check.Min(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
	check.MinIfSet(at.Child("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)

	strategy := &spec.UpdateStrategy
	check.OneOf(at.Child("updateStrategy"), strategy.Type,
		appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	at, rolling := at.Child("updateStrategy", "rollingUpdate"), strategy.RollingUpdate
	unavailable := at.Child("maxUnavailable").CountOrShare(*rolling.MaxUnavailable)
	surge := at.Child("maxSurge").CountOrShare(*rolling.MaxSurge)
	at.Child("maxSurge").Must(unavailable == 0 || surge == 0, rolling.MaxSurge, "may not be set when maxUnavailable is non-zero")
	if unavailable == 0 && surge == 0 {
		at.Child("maxUnavailable").Required("cannot be 0 when maxSurge is 0")
	}
}

func validateDaemonSetStatus(at check.Field, ds, old *appsv1.DaemonSet) {
	at, status := at.Child("status"), &ds.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	check.Min(at.Child("currentNumberScheduled"), status.CurrentNumberScheduled, 0)
	check.Min(at.Child("numberMisscheduled"), status.NumberMisscheduled, 0)
	check.Min(at.Child("desiredNumberScheduled"), status.DesiredNumberScheduled, 0)
	check.Min(at.Child("numberReady"), status.NumberReady, 0)
	check.Min(at.Child("updatedNumberScheduled"), status.UpdatedNumberScheduled, 0)
	check.Min(at.Child("numberAvailable"), status.NumberAvailable, 0)
	check.Min(at.Child("numberUnavailable"), status.NumberUnavailable, 0)
	check.Min(at.Child("collisionCount"), ptr.Deref(status.CollisionCount, 0), ptr.Deref(old.Status.CollisionCount, 0))
}
