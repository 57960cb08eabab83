package podspec

import (
	"math"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

const (
	maxHostnameLength = 64
	maxResponders     = 10
)

// ValidatePod checks a defaulted Pod's spec, and the annotations that bear on it.
func ValidatePod(at check.Field, pod *corev1.Pod) {
	validateAnnotations(at.Child("metadata", "annotations"), pod.Annotations, &pod.Spec)
	at = at.Child("spec")
	validateSpec(at, &pod.Spec, pod.Name)
	for at, c := range containersAt(at, &pod.Spec) {
		at.Child("image").Is(c.Image, check.Trimmed)
	}
	for at, volume := range check.Each(at.Child("volumes"), pod.Spec.Volumes) {
		if volume.Projected == nil || pod.Spec.ServiceAccountName != "" {
			continue
		}
		for at, source := range check.Each(at.Child("projected", "sources"), volume.Projected.Sources) {
			at.Child("serviceAccountToken").ForbidIf(source.ServiceAccountToken != nil,
				"needs the Pod to have a serviceAccountName")
		}
	}
}

// ValidateTemplate checks a defaulted Pod template.
func ValidateTemplate(at check.Field, template *corev1.PodTemplateSpec) {
	at.Child("labels").Labels(template.Labels)
	ValidateTemplateAnnotations(at, template)
	validateSpec(at.Child("spec"), &template.Spec, "")
	ValidateProfilesAgree(at.Child("spec"), template.Annotations, &template.Spec)
	at.Child("spec", "ephemeralContainers").ForbidIf(len(template.Spec.EphemeralContainers) > 0, "may not be set in a template")
}

// ValidateTemplateAnnotations is the part of ValidateTemplate that concerns the annotations.
func ValidateTemplateAnnotations(at check.Field, template *corev1.PodTemplateSpec) {
	at.Child("annotations").Annotations(template.Annotations)
	validateAnnotations(at.Child("annotations"), template.Annotations, &template.Spec)
}

// ValidateReplicated checks the selector and the template in the spec of a kind that keeps Pods running.
func ValidateReplicated(spec check.Field, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) {
	if ValidateSelector(spec, selector, template) {
		ValidateKeptRunning(spec.Child("template"), template)
	}
}

// ValidateSelector is the part of ValidateReplicated that concerns the selector. It reports whether that can be read.
func ValidateSelector(spec check.Field, selector *metav1.LabelSelector, template *corev1.PodTemplateSpec) bool {
	if at := spec.Child("selector"); at.Require(selector != nil) {
		at.Selector(selector)
		at.Must(len(selector.MatchLabels)+len(selector.MatchExpressions) > 0, selector, "must not be empty")
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if !spec.Child("selector").Must(err == nil, selector, "invalid label selector") {
		return false
	}
	ValidateSelected(spec.Child("template"), parsed, template)
	return true
}

// ValidateSelected checks that a selector finds the Pods of a template.
func ValidateSelected(at check.Field, selector labels.Selector, template *corev1.PodTemplateSpec) {
	at.Child("metadata", "labels").Must(selector.Matches(labels.Set(template.Labels)),
		template.Labels, "`selector` does not match template `labels`")
}

// ValidateKeptRunning is ValidateTemplate for Pods that must not end by themselves.
func ValidateKeptRunning(at check.Field, template *corev1.PodTemplateSpec) {
	ValidateTemplate(at, template)
	ValidateNeverEnds(at, template)
}

// ValidateNeverEnds is what ValidateKeptRunning adds to ValidateTemplate.
func ValidateNeverEnds(at check.Field, template *corev1.PodTemplateSpec) {
	check.OneOf(at.Child("spec", "restartPolicy"), template.Spec.RestartPolicy, corev1.RestartPolicyAlways)
	at.Child("spec", "activeDeadlineSeconds").ForbidIf(template.Spec.ActiveDeadlineSeconds != nil,
		"may not be set for Pods that are kept running")
}

// validateSpec takes the name of the Pod, which a template does not know.
func validateSpec(at check.Field, spec *corev1.PodSpec, podName string) {
	scope{
		spec:    spec,
		volumes: validateVolumes(at.Child("volumes"), spec.Volumes, podName),
		claims:  validateResourceClaims(at.Child("resourceClaims"), spec.ResourceClaims),
	}.validateContainers(at)
	validatePodResources(at, spec)
	ValidateOverhead(at.Child("overhead"), spec.Overhead)
	validatePodSecurity(at, spec)
	validateOS(at, spec)
	validateScheduling(at, spec)
	validateNames(at, spec)
	validateDNS(at, spec)
	validateResponders(at, spec)
	check.NeedOneOf(at.Child("restartPolicy"), spec.RestartPolicy,
		corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	check.RangeIfSet(at.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	for at, gate := range check.Each(at.Child("readinessGates"), spec.ReadinessGates) {
		at.Child("conditionType").Is(string(gate.ConditionType), check.QualifiedName)
	}
}

func validateNames(at check.Field, spec *corev1.PodSpec) {
	at.Child("serviceAccountName").IsIfSet(spec.ServiceAccountName, check.DNSSubdomain)
	at.Child("nodeName").IsIfSet(spec.NodeName, check.DNSSubdomain)
	at.Child("priorityClassName").IsIfSet(spec.PriorityClassName, check.DNSSubdomain)
	if name := spec.RuntimeClassName; name != nil {
		at.Child("runtimeClassName").Is(*name, check.DNSSubdomain)
	}
	at.Child("hostname").IsIfSet(spec.Hostname, check.DNSLabel)
	at.Child("subdomain").IsIfSet(spec.Subdomain, check.DNSLabel)
	if at, name := at.Child("hostnameOverride"), spec.HostnameOverride; name != nil {
		at.Is(*name, check.DNSSubdomain)
		at.MaxBytes(len(*name), maxHostnameLength)
		at.ForbidIf(spec.HostNetwork || ptr.Deref(spec.SetHostnameAsFQDN, false),
			"may not be set together with `hostNetwork` or `setHostnameAsFQDN`")
	}
	for at, alias := range check.Each(at.Child("hostAliases"), spec.HostAliases) {
		at.Child("ip").IP(alias.IP)
		for at, name := range check.Each(at.Child("hostnames"), alias.Hostnames) {
			at.Is(name, check.DNSSubdomain)
		}
	}
}

func validateResponders(at check.Field, spec *corev1.PodSpec) {
	responders := spec.EvictionResponders
	at.Child("schedulingGroup").ForbidIf(len(responders) > 0 && spec.SchedulingGroup != nil,
		"may not be set together with `evictionResponders`")
	at.Child("evictionResponders").MaxItems(len(responders), maxResponders)
	names := check.Unique[string]{}
	for at, responder := range check.Each(at.Child("evictionResponders"), responders) {
		names.Add(at, responder.Name)
		if at := at.Child("name"); at.Need(responder.Name, check.PrefixedKey) {
			at.Must(!inReservedDomain(responder.Name), responder.Name, "the domains kubernetes.io and k8s.io are reserved")
		}
		at.Child("priority").Require(responder.Priority != nil)
		check.RangeIfSet(at.Child("priority"), responder.Priority, 1000, 100_000) // the lower ones are Kubernetes' own
	}
}

func inReservedDomain(key string) bool {
	domain, _, _ := strings.Cut("."+strings.ToLower(key), "/")
	return strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io")
}

func validateDNS(at check.Field, spec *corev1.PodSpec) {
	check.NeedOneOf(at.Child("dnsPolicy"), spec.DNSPolicy, corev1.DNSClusterFirstWithHostNet,
		corev1.DNSClusterFirst, corev1.DNSDefault, corev1.DNSNone)
	at, config := at.Child("dnsConfig"), spec.DNSConfig
	if spec.DNSPolicy == corev1.DNSNone {
		if !at.Require(config != nil) || !at.Child("nameservers").Require(len(config.Nameservers) > 0) {
			return
		}
	}
	if config == nil {
		return
	}
	at.Child("nameservers").Must(len(config.Nameservers) <= 3, config.Nameservers, "must not have more than 3 nameservers")
	for at, server := range check.Each(at.Child("nameservers"), config.Nameservers) {
		at.IP(server)
	}
	at.Child("searches").Must(len(config.Searches) <= 32 && len(strings.Join(config.Searches, " ")) <= 2048,
		config.Searches, "must not have more than 32 domains or 2048 characters")
	for at, domain := range check.Each(at.Child("searches"), config.Searches) {
		if !at.Enabled(features.RelaxedDNSSearchValidation) {
			at.Is(strings.TrimSuffix(domain, "."), check.DNSSubdomain)
		} else if domain != "." {
			at.Is(strings.TrimSuffix(domain, "."), validation.IsDNS1123SubdomainWithUnderscore)
		}
	}
	for at, option := range check.Each(at.Child("options"), config.Options) {
		at.Need(option.Name)
	}
}

func validateAnnotations(at check.Field, annotations map[string]string, spec *corev1.PodSpec) {
	check.JSONAnnotation(at, annotations, corev1.TolerationsAnnotationKey, ValidateTolerations)
	containers := sync.OnceValue(func() sets.Set[string] { return containerNames(spec) })
	for key, value := range annotations {
		switch {
		case key == corev1.MirrorPodAnnotationKey:
			at.Key(key).Must(spec.NodeName != "", value, "a mirror Pod must have spec.nodeName")
		case key == corev1.PodDeletionCost && at.Enabled(features.PodDeletionCost):
			_, err := strconv.ParseInt(value, 10, 32)
			plain := value == "0" || !strings.HasPrefix(value, "+") && !strings.HasPrefix(value, "0")
			at.Key(key).Must(err == nil && plain, value, "must be a 32bit integer")
		case isSeccompAnnotation(key):
			validateSeccompAnnotation(at.Child(key), value)
		case strings.HasPrefix(key, appArmorPrefix):
			validateAppArmorAnnotation(at.Key(key), strings.TrimPrefix(key, appArmorPrefix), value, containers())
		}
	}
}
