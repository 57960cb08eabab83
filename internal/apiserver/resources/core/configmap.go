package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const frozen = "field is immutable when `immutable` is set"

var configMaps = &registry.Kind[*corev1.ConfigMap]{
	Resource:   "configmaps",
	ShortNames: []string{"cm"},
	Validate:   check.Rules(validateConfigMap),
	ValidateUpdate: check.UpdateRules(func(at check.Field, cm, old *corev1.ConfigMap) {
		if ptr.Deref(old.Immutable, false) {
			at.Child("immutable").ForbidIf(!ptr.Deref(cm.Immutable, false), frozen)
			at.Child("data").ForbidIf(!same(cm.Data, old.Data), frozen)
			at.Child("binaryData").ForbidIf(!same(cm.BinaryData, old.BinaryData), frozen)
		}
	}),
	Columns: []registry.Column[*corev1.ConfigMap]{
		registry.Number(
			"Data", "How many keys it has.", func(cm *corev1.ConfigMap) int {
				return len(cm.Data) + len(cm.BinaryData)
			}).Typed("string"),
		registry.Age[*corev1.ConfigMap](),
	},
	Start:     startTokenTracking,
	Essential: tokenTrackingKey,
}

func validateConfigMap(at check.Field, cm *corev1.ConfigMap) {
	size := validateKeys(at.Child("data"), cm.Data) + validateKeys(at.Child("binaryData"), cm.BinaryData)
	at.Child("").MaxBytes(size, corev1.MaxSecretSize)
	for key := range cm.Data {
		_, twice := cm.BinaryData[key]
		at.Child("data").Key(key).Must(!twice, key, "is also a key of binaryData")
	}
}

// validateKeys requires keys that can be file names, and returns the total size of the values.
func validateKeys[V string | []byte](at check.Field, data map[string]V) (size int) {
	for key, value := range data {
		at.Key(key).Is(key, validation.IsConfigMapKey)
		size += len(value)
	}
	return size
}
