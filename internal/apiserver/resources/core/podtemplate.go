package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/poddefaults"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var podTemplates = &registry.Kind[*corev1.PodTemplate]{
	Resource:     "podtemplates",
	Default:      func(t *corev1.PodTemplate) { poddefaults.Spec(&t.Template.Spec) },
	DefaultGated: podspec.DefaultGatedIn(templatePodSpec),
	Drop: func(at check.Field, t *corev1.PodTemplate) {
		podspec.Drop(at.Child("template", "spec"), &t.Template.Spec)
	},
	Generation: func(t, old *corev1.PodTemplate) bool { return !same(t.Template, old.Template) },
	Validate: check.Rules(func(at check.Field, t *corev1.PodTemplate) {
		podspec.ValidateTemplate(at.Child("template"), &t.Template)
	}),
	Warn: func(t *corev1.PodTemplate, set features.Set) []string {
		return podspec.Warnings(field.NewPath("template"), &t.Template, set)
	},
	DeleteReturnsObject: true,
	Columns: []registry.Column[*corev1.PodTemplate]{
		podspec.ContainersColumn(templatePodSpec).Narrow(),
		podspec.ImagesColumn(templatePodSpec).Narrow(),
		registry.Text("Pod Labels", "The labels of Pods made from it.", func(t *corev1.PodTemplate) string {
			return labels.FormatLabels(t.Template.Labels)
		}),
	},
}

func templatePodSpec(t *corev1.PodTemplate) *corev1.PodSpec { return &t.Template.Spec }
