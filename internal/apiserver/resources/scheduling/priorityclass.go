package scheduling

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	systemPrefix     = "system-"
	highestUserValue = 1_000_000_000
)

type priorityClass = *schedulingv1.PriorityClass

var priorityClasses = &registry.Kind[priorityClass]{
	Resource:      "priorityclasses",
	ShortNames:    []string{"pc"},
	ClusterScoped: true,
	Default: func(class priorityClass) {
		class.PreemptionPolicy = cmp.Or(class.PreemptionPolicy, new(corev1.PreemptLowerPriority))
	},
	Generation:     func(_, _ priorityClass) bool { return false },
	ValidateCreate: check.Rules(validatePriorityClass),
	ValidateUpdate: check.UpdateRules(func(at check.Field, class, old priorityClass) {
		at.Child("value").ForbidIf(class.Value != old.Value, "may not be changed in an update")
		check.Immutable(at.Child("preemptionPolicy"), class.PreemptionPolicy, old.PreemptionPolicy)
	}),
	Columns: []registry.Column[priorityClass]{
		registry.Number("Value", "The priority of its Pods.", func(class priorityClass) int32 { return class.Value }),
		registry.Flag("Global-Default", "Whether Pods that name no class get this one.",
			func(class priorityClass) bool { return class.GlobalDefault }),
		registry.Age[priorityClass](),
		registry.Text("PreemptionPolicy", "Whether its Pods displace others.", func(class priorityClass) string {
			return string(*class.PreemptionPolicy)
		}).While(features.PreemptionPolicyColumn),
	},
	Routes: func(s *registry.Storage[priorityClass]) registry.Routes {
		return registry.Routes{"": guardedStorage{s}}
	},
	Start: func(ctx context.Context, s *registry.Storage[priorityClass]) error {
		return s.Ensure(ctx, systemClasses()...)
	},
}

func systemClasses() []priorityClass {
	return []priorityClass{
		{
			ObjectMeta:  metav1.ObjectMeta{Name: "system-cluster-critical"},
			Value:       2 * highestUserValue,
			Description: "For Pods that the cluster needs, and that can move to another node.",
		},
		{
			ObjectMeta:  metav1.ObjectMeta{Name: "system-node-critical"},
			Value:       2*highestUserValue + 1000,
			Description: "For Pods that their node needs, and that must stay on it.",
		},
	}
}

func validatePriorityClass(at check.Field, class priorityClass) {
	if strings.HasPrefix(class.Name, systemPrefix) {
		known := slices.ContainsFunc(systemClasses(), func(system priorityClass) bool {
			return class.Name == system.Name && class.Value == system.Value && !class.GlobalDefault
		})
		at.Child("metadata", "name").ForbidIf(!known,
			"names that start with '"+systemPrefix+"' are reserved for the built-in classes")
	} else {
		at.Child("value").ForbidIf(class.Value > highestUserValue,
			fmt.Sprintf("maximum allowed value of a user defined priority is %d", highestUserValue))
	}
	check.NeedOneOf(at.Child("preemptionPolicy"), *class.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
}

// guardedStorage refuses to delete the system classes.
type guardedStorage struct {
	*registry.Storage[priorityClass]
}

func (s guardedStorage) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if slices.ContainsFunc(systemClasses(), func(system priorityClass) bool { return system.Name == name }) {
		return nil, false, apierrors.NewForbidden(s.DefaultQualifiedResource, name,
			errors.New("this is a system priority class and cannot be deleted"))
	}
	return s.Storage.Delete(ctx, name, admit, options)
}

// DeleteCollection passes over the system classes.
func (s guardedStorage) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
	which *internalversion.ListOptions,
) (runtime.Object, error) {
	which = which.DeepCopy()
	which.FieldSelector = cmp.Or(which.FieldSelector, fields.Everything())
	for _, system := range systemClasses() {
		which.FieldSelector = fields.AndSelectors(which.FieldSelector,
			fields.OneTermNotEqualSelector(metav1.ObjectNameField, system.Name))
	}
	return s.Storage.DeleteCollection(ctx, admit, options, which)
}
