package storage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

const (
	maxParameters = 512
	maxMapBytes   = 256 << 10
	unset         = "<unset>"
)

var classes = &registry.Kind[*storagev1.StorageClass]{
	Resource:            "storageclasses",
	ShortNames:          []string{"sc"},
	ClusterScoped:       true,
	DeleteReturnsObject: true,
	Default: func(c *storagev1.StorageClass) {
		c.ReclaimPolicy = cmp.Or(c.ReclaimPolicy, new(corev1.PersistentVolumeReclaimDelete))
		c.VolumeBindingMode = cmp.Or(c.VolumeBindingMode, new(storagev1.VolumeBindingImmediate))
	},
	Validate: check.Rules(func(at check.Field, c *storagev1.StorageClass) {
		at.Child("provisioner").Need(strings.ToLower(c.Provisioner), check.QualifiedName)
		validateParameters(at.Child("parameters"), c.Parameters)
		if policy := *c.ReclaimPolicy; policy != "" {
			check.OneOf(at.Child("reclaimPolicy"), policy,
				corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRetain)
		}
		check.OneOfIfSet(at.Child("volumeBindingMode"), c.VolumeBindingMode,
			storagev1.VolumeBindingImmediate, storagev1.VolumeBindingWaitForFirstConsumer)
		validateTopologies(at.Child("allowedTopologies"), c.AllowedTopologies)
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *storagev1.StorageClass) {
		forbidUpdate(at, "parameters", !maps.Equal(c.Parameters, old.Parameters))
		forbidUpdate(at, "provisioner", c.Provisioner != old.Provisioner)
		forbidUpdate(at, "reclaimPolicy", *c.ReclaimPolicy != *old.ReclaimPolicy)
		check.Immutable(at.Child("volumeBindingMode"), c.VolumeBindingMode, old.VolumeBindingMode)
	}),
	Warn: func(c *storagev1.StorageClass, _ features.Set) (warnings []string) {
		for i, term := range c.AllowedTopologies {
			at := field.NewPath("allowedTopologies").Index(i).Child("matchLabelExpressions")
			for i, requirement := range term.MatchLabelExpressions {
				warnings = append(warnings, podspec.NodeLabelWarnings(at.Index(i).Child("key"), requirement.Key)...)
			}
		}
		return warnings
	},
	Columns: []registry.Column[*storagev1.StorageClass]{
		registry.Name[*storagev1.StorageClass]().Showing(func(c *storagev1.StorageClass) string {
			if c.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
				c.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true" {
				return c.Name + " (default)"
			}
			return c.Name
		}),
		registry.Text("Provisioner", "What creates its volumes.",
			func(c *storagev1.StorageClass) string { return c.Provisioner }),
		registry.Text("ReclaimPolicy", "What becomes of a released volume.", func(c *storagev1.StorageClass) string {
			return string(*c.ReclaimPolicy)
		}),
		registry.Text("VolumeBindingMode", "When its claims are bound.", func(c *storagev1.StorageClass) string {
			return string(*c.VolumeBindingMode)
		}),
		registry.Flag("AllowVolumeExpansion", "Whether its volumes can grow.", func(c *storagev1.StorageClass) bool {
			return ptr.Deref(c.AllowVolumeExpansion, false)
		}).Typed("string"),
		registry.Age[*storagev1.StorageClass](),
	},
}

var attributesClasses = &registry.Kind[*storagev1.VolumeAttributesClass]{
	Resource:            "volumeattributesclasses",
	ShortNames:          []string{"vac"},
	ClusterScoped:       true,
	DeleteReturnsObject: true,
	Validate: check.Rules(func(at check.Field, c *storagev1.VolumeAttributesClass) {
		at.Child("driverName").Need(strings.ToLower(c.DriverName), check.QualifiedName)
		parameters := at.Child("parameters")
		parameters.Require(len(c.Parameters) > 0)
		validateParameters(parameters, c.Parameters)
	}),
	ValidateUpdate: check.UpdateRules(func(at check.Field, c, old *storagev1.VolumeAttributesClass) {
		forbidUpdate(at, "driverName", c.DriverName != old.DriverName)
		forbidUpdate(at, "parameters", !maps.Equal(c.Parameters, old.Parameters))
	}),
	Columns: []registry.Column[*storagev1.VolumeAttributesClass]{
		registry.Text("DriverName", "The CSI driver that understands it.",
			func(c *storagev1.VolumeAttributesClass) string { return c.DriverName }),
		registry.Age[*storagev1.VolumeAttributesClass](),
	},
}

func forbidUpdate(at check.Field, name string, changed bool) {
	at.Child(name).ForbidIf(changed, "updates to "+name+" are forbidden.")
}

func validateParameters(at check.Field, parameters map[string]string) {
	if len(parameters) > maxParameters {
		at.Add(field.TooLong(at.Path, "", maxParameters))
		return
	}
	_, emptyKey := parameters[""]
	at.Must(!emptyKey, "", "a key must not be empty")
	at.MaxBytes(sizeOf(parameters), maxMapBytes)
}

func sizeOf(entries map[string]string) (size int) {
	for key, value := range entries {
		size += len(key) + len(value)
	}
	return size
}

func validateTopologies(at check.Field, terms []corev1.TopologySelectorTerm) {
	seen := map[string]bool{}
	for at, term := range check.Each(at, terms) {
		at, allowed := at.Child("matchLabelExpressions"), map[string][]string{}
		for at, requirement := range check.Each(at, term.MatchLabelExpressions) {
			at.Child("key").Is(requirement.Key, check.QualifiedName)
			if _, repeated := allowed[requirement.Key]; repeated {
				at.Child("key").Duplicate(requirement.Key)
			}
			at.Child("values").Require(len(requirement.Values) > 0)
			values := check.Unique[string]{}
			for at, value := range check.Each(at.Child("values"), requirement.Values) {
				values.Add(at, value)
			}
			allowed[requirement.Key] = slices.Sorted(maps.Keys(values))
		}
		meaning := fmt.Sprintf("%q", allowed)   // fmt sorts the keys
		if seen[meaning] || len(allowed) == 0 { // upstream counts an empty term as a repeat
			at.Duplicate(term.MatchLabelExpressions)
		}
		seen[meaning] = true
	}
}
