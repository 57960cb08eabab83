package resource

import (
	"context"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/operation"
	"k8s.io/apimachinery/pkg/api/validate"
	"k8s.io/apiserver/pkg/cel/environment"
	dracel "k8s.io/dynamic-resource-allocation/cel"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

var classes = &registry.Kind[*resourcev1.DeviceClass]{
	Resource:            "deviceclasses",
	ClusterScoped:       true,
	DeleteReturnsObject: true,
	Drop: func(at check.Field, c *resourcev1.DeviceClass) {
		check.Drop(at.Child("spec", "extendedResourceName"), features.DRAExtendedResource, &c.Spec.ExtendedResourceName)
	},
	Generation: func(c, old *resourcev1.DeviceClass) bool { return !equality.Semantic.DeepEqual(c.Spec, old.Spec) },
	Validate: check.Rules(func(at check.Field, c *resourcev1.DeviceClass) {
		validateSelectors(at.Child("spec", "selectors"), c.Spec.Selectors)
		at.Add(validate.ExtendedResourceName(context.Background(), operation.Operation{},
			at.Child("spec", "extendedResourceName").Path, c.Spec.ExtendedResourceName, nil)...)
		for at, config := range atMost(at.Child("spec", "config"), c.Spec.Config, resourcev1.DeviceConfigMaxSize) {
			validateConfiguration(at, config.DeviceConfiguration)
		}
	}),
}

func validateSelectors(at check.Field, selectors []resourcev1.DeviceSelector) {
	for at, selector := range atMost(at, selectors, resourcev1.DeviceSelectorsMaxSize) {
		if at.Child("cel").Require(selector.CEL != nil) {
			validateExpression(at.Child("cel", "expression"), selector.CEL.Expression, false)
		}
	}
}

// validateExpression checks a selector or a derived attribute, and returns its estimated cost if it is valid.
func validateExpression(at check.Field, expression string, isDerivedAttribute bool) (cost uint64) {
	if !at.Passes(func() { at.MaxBytes(len(expression), resourcev1.CELSelectorExpressionMaxLength) }) {
		return 0
	}
	quantitycel.Limit()
	compiled := dracel.GetCompiler(dracel.Features{
		EnableConsumableCapacity: at.Enabled(features.DRAConsumableCapacity),
		EnableListTypeAttributes: at.Enabled(features.DRAListTypeAttributes),
	}).CompileCELExpression(expression,
		dracel.Options{EnvType: new(environment.NewExpressions), DerivedAttribute: isDerivedAttribute})
	switch {
	case compiled.Error != nil:
		at.Invalid(expression, compiled.Error.Detail)
	case compiled.MaxCost > resourcev1.CELSelectorExpressionMaxCost:
		at.Forbidden("too complex, exceeds cost limit")
	default:
		return compiled.MaxCost
	}
	return 0
}

func validateConfiguration(at check.Field, config resourcev1.DeviceConfiguration) {
	if at := at.Child("opaque"); at.Require(config.Opaque != nil) {
		podspec.ValidateCSIDriverName(at.Child("driver"), config.Opaque.Driver)
		validateObject(at.Child("parameters"), config.Opaque.Parameters.Raw, resourcev1.OpaqueParametersMaxLength)
	}
}
