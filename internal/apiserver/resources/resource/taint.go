package resource

import (
	"context"
	"slices"
	"time"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

type taintRule = resourcev1.DeviceTaintRule

var taintRules = &registry.Kind[*taintRule]{
	Resource:            "devicetaintrules",
	ClusterScoped:       true,
	DeleteReturnsObject: true,
	PrepareCreate:       func(_ context.Context, r *taintRule) { stamp(&r.Spec.Taint) },
	PrepareUpdate:       prepareRuleUpdate,
	Generation:          func(r, old *taintRule) bool { return !equality.Semantic.DeepEqual(r.Spec, old.Spec) },
	Validate: check.Rules(func(at check.Field, r *taintRule) {
		check.IfSet(at.Child("spec", "deviceSelector"), r.Spec.DeviceSelector, validateTaintSelector)
		validateTaint(at.Child("spec", "taint"), r.Spec.Taint)
	}),
	Columns: []registry.Column[*taintRule]{
		registry.Text("Key", "The key of the taint.", func(r *taintRule) string { return r.Spec.Taint.Key }),
		registry.Text("Value", "Its value.", func(r *taintRule) string { return r.Spec.Taint.Value }),
		registry.Text("Effect", "Its effect.", func(r *taintRule) string { return string(r.Spec.Taint.Effect) }),
		registry.Text("TimeAdded", "When it got that effect.", func(r *taintRule) string {
			return ptr.Deref(r.Spec.Taint.TimeAdded, r.CreationTimestamp).UTC().Format(time.RFC3339)
		}),
		registry.Age[*taintRule](),
	},
	Status: &registry.Status[*taintRule]{
		Prepare: func(r, old *taintRule) { metav1.ResetObjectMetaForStatus(r, old) },
		Validate: check.UpdateRules(func(at check.Field, r, _ *taintRule) {
			at = at.Child("status", "conditions")
			at.MaxItems(len(r.Status.Conditions), resourcev1.DeviceTaintRuleStatusMaxConditions)
			at.Add(metavalidation.ValidateConditions(r.Status.Conditions, at.Path)...)
		}),
	},
}

// stamp gives a taint the time from which tolerationSeconds count, unless it has one.
func stamp(taint *resourcev1.DeviceTaint) {
	if taint.TimeAdded == nil {
		taint.TimeAdded = new(metav1.Now().Rfc3339Copy())
	}
}

// prepareRuleUpdate starts the taint's time anew with a new effect, unless the client gives another time.
func prepareRuleUpdate(_ context.Context, r, old *taintRule) {
	taint, before := &r.Spec.Taint, old.Spec.Taint
	if taint.TimeAdded == nil || taint.TimeAdded.Equal(before.TimeAdded) {
		taint.TimeAdded = nil
		if taint.Effect == before.Effect {
			taint.TimeAdded = before.TimeAdded.DeepCopy()
		}
	}
	stamp(taint)
}

// stampSlice gives each taint without a time the one that it has in the earlier devices, or else the present. So a
// driver that repeats its write changes nothing, and does not put off an eviction.
func stampSlice(s *resourcev1.ResourceSlice, earlier []resourcev1.Device) {
	for _, device := range s.Spec.Devices {
		if len(device.Taints) == 0 {
			continue
		}
		var before []resourcev1.DeviceTaint
		if at := slices.IndexFunc(earlier, func(d resourcev1.Device) bool { return d.Name == device.Name }); at >= 0 {
			before = earlier[at].Taints
		}
		for i := range device.Taints {
			taint := &device.Taints[i]
			for _, old := range before {
				if taint.TimeAdded == nil && old.Key == taint.Key && old.Value == taint.Value && old.Effect == taint.Effect {
					taint.TimeAdded = old.TimeAdded.DeepCopy()
				}
			}
			stamp(taint)
		}
	}
}

func validateTaintSelector(at check.Field, s *resourcev1.DeviceTaintSelector) {
	if s.Driver != nil {
		podspec.ValidateCSIDriverName(at.Child("driver"), *s.Driver)
	}
	if s.Pool != nil {
		validatePoolName(at.Child("pool"), *s.Pool)
	}
	if s.Device != nil {
		at.Child("device").Is(*s.Device, check.DNSLabel)
	}
}

func validateTaint(at check.Field, taint resourcev1.DeviceTaint) {
	at.Child("key").Is(taint.Key, check.QualifiedName)
	at.Child("value").Is(taint.Value, check.LabelValue)
	check.NeedOneOf(at.Child("effect"), taint.Effect, taintEffects(at)...)
}

func taintEffects(at check.Field) []resourcev1.DeviceTaintEffect {
	effects := []resourcev1.DeviceTaintEffect{resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNoSchedule}
	if at.Enabled(features.DeviceTaintEffectNone) {
		effects = append(effects, resourcev1.DeviceTaintEffectNone)
	}
	return effects
}
