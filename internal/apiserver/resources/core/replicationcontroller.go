package core

import (
	"cmp"
	"maps"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var replicationControllers = &registry.Kind[*corev1.ReplicationController]{
	Resource:           "replicationcontrollers",
	ShortNames:         []string{"rc"},
	Categories:         []string{"all"},
	StoragePrefix:      "/controllers",
	Default:            defaultReplicationController,
	DefaultGated:       podspec.DefaultGatedIn(replicatedPodSpec),
	Drop:               podspec.DropFromTemplate(replicatedPodSpec),
	Generation:         func(rc, old *corev1.ReplicationController) bool { return !same(rc.Spec, old.Spec) },
	Validate:           check.Rules(validateReplicationController),
	DefaultPropagation: rest.OrphanDependents,
	Warn: func(rc *corev1.ReplicationController, set features.Set) []string {
		return append(podspec.NameWarnings(rc), podspec.Warnings(field.NewPath("spec", "template"), rc.Spec.Template, set)...)
	},
	Fields: map[string]func(*corev1.ReplicationController) string{
		"status.replicas": func(rc *corev1.ReplicationController) string { return strconv.Itoa(int(rc.Status.Replicas)) },
	},
	Columns: []registry.Column[*corev1.ReplicationController]{
		registry.Number("Desired", "How many Pods there should be.",
			func(rc *corev1.ReplicationController) int32 { return *rc.Spec.Replicas }),
		registry.Number("Current", "How many Pods there are.",
			func(rc *corev1.ReplicationController) int32 { return rc.Status.Replicas }),
		registry.Number("Ready", "How many Pods are ready.", func(rc *corev1.ReplicationController) int32 {
			return rc.Status.ReadyReplicas
		}),
		registry.Age[*corev1.ReplicationController](),
		podspec.ContainersColumn(replicatedPodSpec),
		podspec.ImagesColumn(replicatedPodSpec),
		registry.Text("Selector", "Which Pods belong to it.", func(rc *corev1.ReplicationController) string {
			return labels.FormatLabels(rc.Spec.Selector)
		}).Wide(),
	},
	Status: &registry.Status[*corev1.ReplicationController]{Validate: check.UpdateRules(validateReplicationStatus)},
	Scale: &registry.Scale[*corev1.ReplicationController]{
		Parts: func(rc *corev1.ReplicationController) (desired, actual *int32, selector *metav1.LabelSelector) {
			return rc.Spec.Replicas, &rc.Status.Replicas, &metav1.LabelSelector{MatchLabels: rc.Spec.Selector}
		},
	},
}

func replicatedPodSpec(rc *corev1.ReplicationController) *corev1.PodSpec {
	if rc.Spec.Template == nil { // not yet refused
		return &corev1.PodSpec{}
	}

	return &rc.Spec.Template.Spec
}

func defaultReplicationController(rc *corev1.ReplicationController) {
	rc.Spec.Replicas = cmp.Or(rc.Spec.Replicas, new(int32(1)))
	template := rc.Spec.Template
	if template == nil {
		return
	}
	poddefaults.Spec(&template.Spec)
	if len(rc.Spec.Selector) == 0 {
		rc.Spec.Selector = maps.Clone(template.Labels)
	}
	if len(rc.Labels) == 0 {
		rc.Labels = maps.Clone(template.Labels)
	}
}

func validateReplicationController(at check.Field, rc *corev1.ReplicationController) {
	at, spec := at.Child("spec"), &rc.Spec
	check.MinIfSet(at.Child("replicas"), spec.Replicas, 0)
	check.Min(at.Child("minReadySeconds"), spec.MinReadySeconds, 0)
	at.Child("selector").Require(len(spec.Selector) > 0)
	at, template := at.Child("template"), spec.Template
	if !at.Require(template != nil) {
		return
	}
	at.Child("metadata", "labels").Must(labels.SelectorFromValidatedSet(spec.Selector).Matches(labels.Set(template.Labels)),
		template.Labels, "`selector` does not match template `labels`")
	podspec.ValidateTemplate(at, template)
	check.OneOf(at.Child("spec", "restartPolicy"), template.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	at.Child("spec", "activeDeadlineSeconds").ForbidIf(template.Spec.ActiveDeadlineSeconds != nil,
		"may not be set for Pods that are kept running")
}

func validateReplicationStatus(at check.Field, rc, _ *corev1.ReplicationController) {
	at, status := at.Child("status"), &rc.Status
	check.Min(at.Child("observedGeneration"), status.ObservedGeneration, 0)
	check.Min(at.Child("replicas"), status.Replicas, 0)
	share := func(name string, count int32) {
		check.Min(at.Child(name), count, 0)
		at.Child(name).Must(count <= status.Replicas, count, "cannot be greater than status.replicas")
	}
	share("fullyLabeledReplicas", status.FullyLabeledReplicas)
	share("readyReplicas", status.ReadyReplicas)
	share("availableReplicas", status.AvailableReplicas)
	at.Child("availableReplicas").Must(status.AvailableReplicas <= status.ReadyReplicas,
		status.AvailableReplicas, "cannot be greater than readyReplicas")
}
