package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// Seccomp and AppArmor profiles were annotations before they were fields.

const (
	podSeccompKey  = "seccomp.security.alpha.kubernetes.io/pod"
	seccompPrefix  = "container.seccomp.security.alpha.kubernetes.io/"
	appArmorPrefix = corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix
	localProfile   = "localhost/"

	appArmorDeprecated = `deprecated since v1.30; use the "appArmorProfile" field instead`
)

func isSeccompAnnotation(key string) bool {
	return key == podSeccompKey || strings.HasPrefix(key, seccompPrefix)
}

func validateSeccompAnnotation(at check.Field, value string) {
	if path, local := strings.CutPrefix(value, localProfile); local {
		at.Is(path, check.RelativePath)
	} else {
		at.Must(slices.Contains([]string{"runtime/default", "docker/default", "unconfined"}, value),
			value, "must be a valid seccomp profile")
	}
}

func validateAppArmorAnnotation(at check.Field, container, value string, containers sets.Set[string]) {
	at.Must(containers.Has(container), container, "container not found")
	at.Must(value == "" || appArmorProfile(value) != nil, value, "must be a valid AppArmor profile")
}

func appArmorProfile(annotation string) *corev1.AppArmorProfile {
	switch name, local := strings.CutPrefix(annotation, localProfile); {
	case local:
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost, LocalhostProfile: &name}
	case annotation == "runtime/default":
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault}
	case annotation == "unconfined":
		return &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeUnconfined}
	default:
		return nil
	}
}

// AdoptAppArmorAnnotations copies a new Pod's annotated profiles to the containers that have none, and warns of each.
func AdoptAppArmorAnnotations(pod *corev1.Pod) []string {
	if isWindows(&pod.Spec) {
		return nil
	}
	var w warnings
	for c := range Containers(&pod.Spec) {
		profile := appArmorProfile(pod.Annotations[appArmorPrefix+c.Name])
		if profile == nil || equality.Semantic.DeepEqual(profile, pod.Spec.SecurityContext.AppArmorProfile) {
			continue
		}
		c.SecurityContext = cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		if c.SecurityContext.AppArmorProfile == nil {
			c.SecurityContext.AppArmorProfile = profile
			w.add(field.NewPath("metadata", "annotations").Key(appArmorPrefix+c.Name), appArmorDeprecated)
		}
	}
	return w.texts
}

// AnnotateAppArmorProfiles gives each container of a new Pod the annotation for its profile, which old nodes read.
func AnnotateAppArmorProfiles(pod *corev1.Pod) {
	for c := range Containers(&pod.Spec) {
		key, profile := appArmorPrefix+c.Name, pod.Spec.SecurityContext.AppArmorProfile
		if c.SecurityContext != nil {
			profile = cmp.Or(c.SecurityContext.AppArmorProfile, profile)
		}
		if profile == nil || isWindows(&pod.Spec) || metav1.HasAnnotation(pod.ObjectMeta, key) {
			continue
		}
		switch {
		case profile.Type == corev1.AppArmorProfileTypeRuntimeDefault:
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, "runtime/default")
		case profile.Type == corev1.AppArmorProfileTypeUnconfined:
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, "unconfined")
		case profile.Type == corev1.AppArmorProfileTypeLocalhost && profile.LocalhostProfile != nil:
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, localProfile+*profile.LocalhostProfile)
		}
	}
}

// ValidateProfilesAgree checks that a profile given both as an annotation and as a field is the same in both.
func ValidateProfilesAgree(at check.Field, annotations map[string]string, spec *corev1.PodSpec) {
	seccomp := func(at check.Field, key string, p *corev1.SeccompProfile) {
		if annotation, found := annotations[key]; found && p != nil {
			if annotation == "docker/default" {
				annotation = "runtime/default"
			}
			validateProfileAgrees(at.Child("securityContext", "seccompProfile"), annotation, string(p.Type), p.LocalhostProfile)
		}
	}
	seccomp(at, podSeccompKey, spec.SecurityContext.SeccompProfile)
	for at, c := range containersAt(at, spec) {
		own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		seccomp(at, seccompPrefix+c.Name, own.SeccompProfile)
		p := cmp.Or(own.AppArmorProfile, spec.SecurityContext.AppArmorProfile)
		if annotation, found := annotations[appArmorPrefix+c.Name]; found && p != nil && !isWindows(spec) {
			validateProfileAgrees(at.Child("securityContext", "appArmorProfile"), annotation, string(p.Type), p.LocalhostProfile)
		}
	}
}

// validateProfileAgrees serves seccomp and AppArmor, whose types of profile have the same names.
func validateProfileAgrees(at check.Field, annotation, profileType string, localName *string) {
	const why = "must match the annotation for the same profile"
	switch profileType {
	case "Unconfined":
		at.Child("type").ForbidIf(annotation != "unconfined", why)
	case "RuntimeDefault":
		at.Child("type").ForbidIf(annotation != "runtime/default", why)
	case "Localhost":
		name, local := strings.CutPrefix(annotation, localProfile)
		at.Child("type").ForbidIf(!local, why)
		at.Child("localhostProfile").ForbidIf(local && (localName == nil || *localName != name), why)
	}
}
