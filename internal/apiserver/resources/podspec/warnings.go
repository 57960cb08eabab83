package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

type warnings struct {
	features features.Set
	texts    []string
}

func (w *warnings) add(at *field.Path, format string, args ...any) {
	w.texts = append(w.texts, at.String()+": "+fmt.Sprintf(format, args...))
}

// Warnings lists what is unwise in the template at a path. For a Pod, the path is nil.
func Warnings(at *field.Path, template *corev1.PodTemplateSpec, set features.Set) []string {
	w := warnings{features: set}
	w.ofAnnotations(at, template)
	at, spec := at.Child("spec"), &template.Spec
	w.ofNodeLabels(at, spec)
	w.ofVolumes(at.Child("volumes"), spec.Volumes)
	w.ofRepeats(at.Child("hostAliases"), "ip", len(spec.HostAliases), func(i int) string { return spec.HostAliases[i].IP })
	w.ofRepeats(at.Child("imagePullSecrets"), "name", len(spec.ImagePullSecrets), func(i int) string {
		return spec.ImagePullSecrets[i].Name
	})
	for i, secret := range spec.ImagePullSecrets {
		if secret.Name == "" {
			w.add(at.Child("imagePullSecrets").Index(i).Child("name"), `invalid empty name ""`)
		}
	}
	for i, alias := range spec.HostAliases {
		w.ofIP(at.Child("hostAliases").Index(i).Child("ip"), alias.IP)
	}
	if spec.DNSConfig != nil {
		for i, server := range spec.DNSConfig.Nameservers {
			w.ofIP(at.Child("dnsConfig", "nameservers").Index(i), server)
		}
	}
	for i, constraint := range spec.TopologySpreadConstraints {
		if constraint.LabelSelector == nil {
			w.add(at.Child("topologySpreadConstraints").Index(i).Child("labelSelector"), "a null labelSelector matches no Pod")
		}
	}
	for at, term := range podTerms(at, spec.Affinity) {
		if term.LabelSelector == nil {
			w.add(at.Child("labelSelector"), "a null labelSelector matches no Pod")
		}
	}
	w.ofBytes(at.Child("overhead"), spec.Overhead)
	if grace := spec.TerminationGracePeriodSeconds; grace != nil && *grace < 0 {
		w.add(at.Child("terminationGracePeriodSeconds"), "a negative value is treated as 1")
	}
	w.ofContainers(at, spec)
	return w.texts
}

func (w *warnings) ofIP(at *field.Path, address string) {
	if w.features.Enabled(features.IPAddressWarnings) {
		w.texts = append(w.texts, validation.GetWarningsForIP(at, address)...)
	}
}

func (w *warnings) ofRepeats(list *field.Path, name string, length int, value func(i int) string) {
	seen := map[string]bool{}
	for i := range length {
		if seen[value(i)] {
			w.add(list.Index(i).Child(name), "duplicate %s %q", name, value(i))
		}
		seen[value(i)] = true
	}
}

// ofAnnotations says nothing of a profile's annotation that has its field beside it, since that serves older nodes.
func (w *warnings) ofAnnotations(at *field.Path, template *corev1.PodTemplateSpec) {
	annotations, spec := template.Annotations, &template.Spec
	if len(annotations) == 0 {
		return
	}
	isPod := at == nil // AdoptAppArmorAnnotations has warned then
	at = at.Child("metadata", "annotations")
	replaced := func(key, successor string) {
		if _, set := annotations[key]; set {
			w.add(at.Key(key), "has no effect; use the %q field instead", successor)
		}
	}
	replaced("scheduler.alpha.kubernetes.io/critical-pod", "priorityClassName")
	replaced("security.alpha.kubernetes.io/sysctls", "sysctls")
	replaced("security.alpha.kubernetes.io/unsafe-sysctls", "sysctls")
	ofPod := cmp.Or(spec.SecurityContext, &corev1.PodSecurityContext{})
	if ofPod.SeccompProfile == nil {
		replaced(podSeccompKey, "seccompProfile")
	}
	for c := range Containers(spec) {
		if c.SecurityContext == nil || c.SecurityContext.SeccompProfile == nil {
			replaced(seccompPrefix+c.Name, "seccompProfile")
		}
		if value, set := annotations[appArmorPrefix+c.Name]; set && !isPod &&
			(ofPod.AppArmorProfile == nil || !equality.Semantic.DeepEqual(appArmorProfile(value), ofPod.AppArmorProfile)) {
			w.add(at.Key(appArmorPrefix+c.Name), appArmorDeprecated)
		}
	}
}

// NodeLabelWarnings warns of the key of a node label if it is deprecated.
func NodeLabelWarnings(at *field.Path, key string) []string {
	if successor := successorOf(key); successor != "" {
		return []string{fmt.Sprintf("%s: %s is deprecated; use %q instead", at, key, successor)}
	}
	return nil
}

// successorOf returns what replaces a deprecated label of nodes, or "".
func successorOf(label string) string {
	switch label {
	case "beta.kubernetes.io/arch":
		return corev1.LabelArchStable
	case "beta.kubernetes.io/os":
		return corev1.LabelOSStable
	case "beta.kubernetes.io/instance-type":
		return corev1.LabelInstanceTypeStable
	case "failure-domain.beta.kubernetes.io/region":
		return corev1.LabelTopologyRegion
	case "failure-domain.beta.kubernetes.io/zone":
		return corev1.LabelTopologyZone
	case "node-role.kubernetes.io/master":
		return "node-role.kubernetes.io/control-plane"
	default:
		return ""
	}
}

func (w *warnings) ofNodeLabels(at *field.Path, spec *corev1.PodSpec) {
	label := func(at *field.Path, key string) {
		if successor := successorOf(key); successor != "" {
			w.add(at, "%s is deprecated; use %q instead", key, successor)
		}
	}
	term := func(at *field.Path, term corev1.NodeSelectorTerm) {
		for i, r := range term.MatchExpressions {
			label(at.Child("matchExpressions").Index(i).Child("key"), r.Key)
			for j, value := range r.Values {
				if w.features.Enabled(features.NodeSelectorValueValidation) && len(check.LabelValue(value)) > 0 {
					w.add(at.Child("matchExpressions").Index(i).Child("values").Index(j), "no label can have the value %q", value)
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(spec.NodeSelector)) {
		label(at.Child("nodeSelector").Key(key), key)
	}
	for i, constraint := range spec.TopologySpreadConstraints {
		label(at.Child("topologySpreadConstraints").Index(i).Child("topologyKey"), constraint.TopologyKey)
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return
	}
	at, affinity := at.Child("affinity", "nodeAffinity"), spec.Affinity.NodeAffinity
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		for i, t := range required.NodeSelectorTerms {
			term(at.Child(requiredTerms, "nodeSelectorTerms").Index(i), t)
		}
	}
	for i, t := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		term(at.Child(preferredTerms).Index(i).Child("preference"), t.Preference)
	}
}

func (w *warnings) ofVolumes(at *field.Path, volumes []corev1.Volume) {
	for i, v := range volumes {
		for name, used := range map[string]bool{
			"cephfs": v.CephFS != nil, "flocker": v.Flocker != nil, "gitRepo": v.GitRepo != nil, "glusterfs": v.Glusterfs != nil,
			"photonPersistentDisk": v.PhotonPersistentDisk != nil, "quobyte": v.Quobyte != nil, "rbd": v.RBD != nil,
			"scaleIO": v.ScaleIO != nil, "storageOS": v.StorageOS != nil,
		} {
			if used {
				w.add(at.Index(i).Child(name), "deprecated, and current nodes cannot mount it")
			}
		}
		if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			w.texts = append(w.texts, ClaimSpecWarnings(
				at.Index(i).Child("ephemeral", "volumeClaimTemplate", "spec"), &v.Ephemeral.VolumeClaimTemplate.Spec)...)
		}
		if w.features.Enabled(features.VolumePathWarnings) {
			w.ofFiles(&v)
		}
	}
}

func (w *warnings) ofContainers(at *field.Path, spec *corev1.PodSpec) {
	ports := portUses{byNumber: map[corev1.ContainerPort][]portUse{}, byName: map[string]*field.Path{}}
	for at, c := range containerPaths(at, spec) {
		w.ofBytes(at.Child("resources", "limits"), c.Resources.Limits)
		w.ofBytes(at.Child("resources", "requests"), c.Resources.Requests)
		defined := map[string]bool{}
		for i, env := range c.Env {
			if reference := "$(" + env.Name + ")"; defined[env.Name] &&
				(env.Value == reference || !strings.Contains(env.Value, reference)) {
				w.add(at.Child("env").Index(i),
					"hides previous definition of %q, which may be dropped when using apply", env.Name)
			}
			defined[env.Name] = true
		}
		for i, port := range c.Ports {
			w.ofPort(portUse{at.Child("ports").Index(i), port}, ports)
		}
	}
}

// ClaimSpecWarnings lists what is unwise in the spec of a PersistentVolumeClaim, or of a template for one.
func ClaimSpecWarnings(at *field.Path, spec *corev1.PersistentVolumeClaimSpec) []string {
	var w warnings
	w.ofBytes(at.Child("resources", "requests"), spec.Resources.Requests)
	w.ofBytes(at.Child("resources", "limits"), spec.Resources.Limits)
	return w.texts
}

// ofBytes catches "400m" written for "400M".
func (w *warnings) ofBytes(at *field.Path, list corev1.ResourceList) {
	for _, name := range []corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage, corev1.ResourceStorage} {
		if amount := list[name]; amount.MilliValue()%1000 != 0 {
			w.add(at.Key(string(name)), "fractional byte value %q is invalid, must be an integer", amount.String())
		}
	}
}

// NameWarnings objects to a new object's name that goes into the host names of Pods, and does not suit that.
func NameWarnings(obj metav1.Object) []string {
	if problems := validation.IsDNS1123Label(obj.GetName()); len(problems) > 0 && obj.GetResourceVersion() == "" {
		return []string{
			"metadata.name: this is used in the host names of Pods, so a DNS label is recommended: " +
				strings.Join(problems, "; "),
		}
	}
	return nil
}
