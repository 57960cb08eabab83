package podspec

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

func (s scope) validateEnv(at check.Field, c *corev1.Container) {
	validName := validation.IsEnvVarName
	if at.Enabled(features.RelaxedEnvironmentVariableValidation) {
		validName = validation.IsRelaxedEnvVarName
	}
	for at, env := range check.Each(at.Child("env"), c.Env) {
		at.Child("name").Need(env.Name, validName)
		if env.ValueFrom != nil {
			s.validateEnvSource(at.Child("valueFrom"), env.ValueFrom)
			at.Child("valueFrom").Must(env.Value == "", "", "may not be specified when `value` is not empty")
		}
	}
	list := at.Child("envFrom")
	sourceName := func(name string) []string { return apivalidation.NameIsDNSSubdomain(name, true) }
	for at, from := range check.Each(list, c.EnvFrom) {
		at.Child("prefix").IsIfSet(from.Prefix, validName)
		if from.ConfigMapRef != nil {
			at.Child("configMapRef", "name").Need(from.ConfigMapRef.Name, sourceName)
		}
		if from.SecretRef != nil {
			at.Child("secretRef", "name").Need(from.SecretRef.Name, sourceName)
		}
		list.Must(check.Count(from.ConfigMapRef != nil, from.SecretRef != nil) == 1,
			"", "each must have exactly one of `configMapRef` and `secretRef`")
	}
}

func (s scope) validateEnvSource(at check.Field, from *corev1.EnvVarSource) {
	if ref := from.FieldRef; ref != nil {
		validateFieldRef(at.Child("fieldRef"), ref, "metadata.name", "metadata.namespace", "metadata.uid",
			"spec.nodeName", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
	}
	check.IfSet(at.Child("resourceFieldRef"), from.ResourceFieldRef, validateResourceRef)
	if ref := from.ConfigMapKeyRef; ref != nil {
		validateKeyRef(at.Child("configMapKeyRef"), ref.Name, ref.Key)
	}
	if ref := from.SecretKeyRef; ref != nil {
		validateKeyRef(at.Child("secretKeyRef"), ref.Name, ref.Key)
	}
	check.IfSet(at.Child("fileKeyRef"), from.FileKeyRef, s.validateFileKey)
	at.Must(check.Count(from.FieldRef != nil, from.ResourceFieldRef != nil,
		from.ConfigMapKeyRef != nil, from.SecretKeyRef != nil, from.FileKeyRef != nil) == 1,
		"", "must have exactly one of `fieldRef`, `resourceFieldRef`, `configMapKeyRef`, `secretKeyRef` and `fileKeyRef`")
}

func (s scope) validateFileKey(at check.Field, ref *corev1.FileKeySelector) {
	at.Child("key").Need(ref.Key, validation.IsRelaxedEnvVarName)
	at.Child("path").Need(ref.Path, check.NoBacksteps)
	at = at.Child("volumeName")
	if !at.Need(ref.VolumeName, check.DNSLabel) {
		return
	}
	if volume, declared := s.volumes[ref.VolumeName]; declared {
		at.Must(volume.EmptyDir != nil, ref.VolumeName, "must be an emptyDir volume")
	} else {
		at.NotFound(ref.VolumeName)
	}
}

func validateKeyRef(at check.Field, name, key string) {
	at.Child("name").Is(name, check.DNSSubdomain)
	at.Child("key").Need(key, validation.IsConfigMapKey)
}

// validateFieldRef allows the listed fields, and any one label or annotation.
func validateFieldRef(at check.Field, ref *corev1.ObjectFieldSelector, allowed ...string) {
	path := at.Child("fieldPath")
	if !path.Need(ref.FieldPath) || !path.Must(ref.APIVersion == "v1", ref.FieldPath, "is known only in apiVersion v1") {
		return
	}
	name, key, opened := strings.Cut(ref.FieldPath, "['")
	key, closed := strings.CutSuffix(key, "']")
	switch subscripted := opened && closed; {
	case subscripted && name == "metadata.labels":
		at.Is(key, check.QualifiedName)
	case subscripted && name == "metadata.annotations":
		at.Is(strings.ToLower(key), check.QualifiedName)
	case ref.FieldPath == "spec.host": // the old name of the next
		check.OneOf(path, "spec.nodeName", allowed...)
	default:
		path.Must(slices.Contains(allowed, ref.FieldPath), ref.FieldPath,
			"must be a label, an annotation or one of "+strings.Join(allowed, ", "))
	}
}

func validateResourceRef(at check.Field, ref *corev1.ResourceFieldSelector) {
	side, name, _ := strings.Cut(ref.Resource, ".")
	if hugePages := (side == "limits" || side == "requests") && isHugePages(corev1.ResourceName(name)); !hugePages &&
		!check.NeedOneOf(at.Child("resource"), ref.Resource,
			"limits.cpu", "limits.ephemeral-storage", "limits.memory",
			"requests.cpu", "requests.ephemeral-storage", "requests.memory") {
		return
	}
	units := []string{"1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei"}
	if name == string(corev1.ResourceCPU) {
		units = []string{"1m", "1"}
	}
	divisor := ref.Divisor.String()
	at.Child("divisor").Must(ref.Divisor.IsZero() || slices.Contains(units, divisor),
		divisor, "must be one of "+strings.Join(units, ", "))
}
