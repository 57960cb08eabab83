package translate

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

const (
	containerFields = `
		name image command args workingDir ports envFrom env resources resizePolicy restartPolicy volumeMounts
		restartPolicyRules livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy
		imagePullPolicy securityContext stdin stdinOnce tty`
	securityFields = "seLinuxOptions windowsOptions runAsUser runAsGroup runAsNonRoot seccompProfile appArmorProfile "
)

// supportedFields lists, for each type, the fields that the node implements or that only concern the scheduler or the
// API server. A Pod that sets any other field is refused, so a field that a later API adds cannot be silently ignored.
// A type that is not listed is supported as a whole.
var supportedFields = map[reflect.Type]string{
	reflect.TypeFor[corev1.PodSpec](): `
		volumes initContainers containers restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy
		nodeSelector serviceAccountName serviceAccount automountServiceAccountToken nodeName hostNetwork hostPID
		hostIPC shareProcessNamespace securityContext imagePullSecrets hostname subdomain affinity schedulerName
		tolerations hostAliases priorityClassName priority dnsConfig readinessGates runtimeClassName
		enableServiceLinks preemptionPolicy overhead topologySpreadConstraints setHostnameAsFQDN os hostUsers
		schedulingGates schedulingGroup hostnameOverride`,
	reflect.TypeFor[corev1.PodSecurityContext](): securityFields +
		"supplementalGroups supplementalGroupsPolicy fsGroup sysctls fsGroupChangePolicy seLinuxChangePolicy",

	reflect.TypeFor[corev1.Container](): containerFields,
	reflect.TypeFor[corev1.SecurityContext](): securityFields + `
		capabilities privileged readOnlyRootFilesystem allowPrivilegeEscalation procMount`,
	reflect.TypeFor[corev1.ResourceRequirements](): "limits requests",
	reflect.TypeFor[corev1.VolumeMount](): `
		name readOnly recursiveReadOnly mountPath subPath mountPropagation subPathExpr`,
	reflect.TypeFor[corev1.EnvVar]():           "name value valueFrom",
	reflect.TypeFor[corev1.EnvVarSource]():     "fieldRef resourceFieldRef configMapKeyRef secretKeyRef fileKeyRef",
	reflect.TypeFor[corev1.EnvFromSource]():    "prefix configMapRef secretRef",
	reflect.TypeFor[corev1.Lifecycle]():        "postStart preStop",
	reflect.TypeFor[corev1.LifecycleHandler](): "exec httpGet sleep",
	reflect.TypeFor[corev1.Probe](): `
		initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold
		terminationGracePeriodSeconds`,
	reflect.TypeFor[corev1.ProbeHandler]():  "exec httpGet tcpSocket grpc",
	reflect.TypeFor[corev1.HTTPGetAction](): "path port host scheme httpHeaders",
	reflect.TypeFor[corev1.GRPCAction]():    "port service",

	reflect.TypeFor[corev1.Volume](): "name",
	reflect.TypeFor[corev1.VolumeSource](): `
		emptyDir hostPath configMap secret downwardAPI projected persistentVolumeClaim ephemeral`,
	reflect.TypeFor[corev1.EmptyDirVolumeSource]():          "medium sizeLimit",
	reflect.TypeFor[corev1.SecretVolumeSource]():            "secretName items defaultMode optional",
	reflect.TypeFor[corev1.ConfigMapVolumeSource]():         "items defaultMode optional",
	reflect.TypeFor[corev1.DownwardAPIVolumeSource]():       "items defaultMode",
	reflect.TypeFor[corev1.ProjectedVolumeSource]():         "sources defaultMode",
	reflect.TypeFor[corev1.VolumeProjection]():              "secret downwardAPI configMap serviceAccountToken",
	reflect.TypeFor[corev1.SecretProjection]():              "items optional",
	reflect.TypeFor[corev1.ConfigMapProjection]():           "items optional",
	reflect.TypeFor[corev1.DownwardAPIProjection]():         "items",
	reflect.TypeFor[corev1.ServiceAccountTokenProjection](): "audience expirationSeconds path",
	reflect.TypeFor[corev1.DownwardAPIVolumeFile]():         "path fieldRef resourceFieldRef mode",
	reflect.TypeFor[corev1.KeyToPath]():                     "key path mode",

	reflect.TypeFor[corev1.PersistentVolumeSource](): "hostPath local csi",
}

// Unsupported is an error that names the fields of a spec that the node does not support.
type Unsupported []string

func (u Unsupported) Error() string { return "this node does not support " + strings.Join(u, "; ") }

// A supportChecker walks a spec, and collects the unsupported fields.
type supportChecker struct {
	features Features
	found    Unsupported
}

func (s *supportChecker) refuseIf(refused bool, at *field.Path, why string) {
	if refused {
		s.found = append(s.found, strings.TrimSuffix(at.String()+": "+why, ": "))
	}
}

func (s *supportChecker) result() error {
	if len(s.found) == 0 {
		return nil
	}
	return s.found
}

// Check returns an Unsupported error if the node cannot run the Pod as specified. It skips ephemeral containers, so
// that an unsupported one does not disturb a running Pod.
func (m Machine) Check(pod *corev1.Pod) error {
	s, spec := supportChecker{features: m.Features}, pod.Spec
	spec.EphemeralContainers = nil
	if r := spec.Resources; r != nil && len(r.Limits)+len(r.Requests)+len(r.Claims) == 0 {
		spec.Resources = nil
	}
	s.walk(field.NewPath("spec"), reflect.ValueOf(&spec))
	s.refuseIf(pod.Status.ExtendedResourceClaimStatus != nil, field.NewPath("status", "extendedResourceClaimStatus"), "")
	return s.result()
}

// CheckEphemeral is like Check, for one ephemeral container.
func (m Machine) CheckEphemeral(c *corev1.Container) error {
	s := supportChecker{features: m.Features}
	s.walk(field.NewPath("spec", "ephemeralContainers").Key(c.Name), reflect.ValueOf(c))
	return s.result()
}

func (s *supportChecker) walk(at *field.Path, value reflect.Value) {
	switch value.Kind() {
	case reflect.Pointer:
		if !value.IsNil() {
			s.walk(at, value.Elem())
		}
	case reflect.Slice:
		for i := range value.Len() {
			s.walk(at.Index(i), value.Index(i))
		}
	case reflect.Struct:
		s.checkValues(at, value)
		names, listed := supportedFields[value.Type()]
		if !listed {
			return
		}
		for declared, part := range value.Fields() {
			switch name, _, _ := strings.Cut(declared.Tag.Get("json"), ","); {
			case declared.Anonymous:
				s.walk(at, part)
			case slices.Contains(strings.Fields(names), name):
				s.walk(at.Child(name), part)
			default:
				s.refuseIf(!part.IsZero() && (part.Kind() != reflect.Slice || part.Len() > 0), at.Child(name), "")
			}
		}
	default:
	}
}

// checkValues refuses the unsupported values of supported fields.
func (s *supportChecker) checkValues(at *field.Path, value reflect.Value) {
	switch v := value.Interface().(type) {
	case corev1.PodSpec:
		s.refuseIf(!ptr.Deref(v.HostUsers, true), at.Child("hostUsers"), "it has no user namespaces")
	case corev1.PodSecurityContext:
		s.refuseIf(ptr.Deref(v.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict &&
			!s.features.StrictGroups,
			at.Child("supplementalGroupsPolicy"), "its container runtime knows only Merge")
	case corev1.AppArmorProfile:
		s.refuseIf(v.Type != corev1.AppArmorProfileTypeUnconfined && !s.features.AppArmor, at, "AppArmor is off")
	case corev1.SELinuxOptions: // spc_t asks not to be confined
		s.refuseIf(v != corev1.SELinuxOptions{} && v.Type != "spc_t" && !s.features.SELinux, at, "SELinux is off")
	case corev1.ContainerRestartRule:
		s.refuseIf(v.Action != corev1.ContainerRestartRuleActionRestart, at.Child("action"), "it knows only Restart")
	case corev1.ContainerPort:
		address, err := netip.ParseAddr(v.HostIP)
		s.refuseIf(v.HostPort != 0 && v.HostIP != "" && (err != nil || !address.Is4() || address.IsLoopback()),
			at.Child("hostIP"),
			"a host port is opened on IPv4 addresses other than loopback")
	case corev1.ResourceRequirements:
		s.checkResources(at.Child("limits"), v.Limits)
		s.checkResources(at.Child("requests"), v.Requests)
	case corev1.VolumeMount:
		s.refuseIf(ptr.Deref(v.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled && !s.features.RecursiveReadOnly,
			at.Child("recursiveReadOnly"), "its container runtime cannot do that")
	case corev1.EmptyDirVolumeSource:
		s.refuseIf(v.Medium != corev1.StorageMediumDefault && v.Medium != corev1.StorageMediumMemory,
			at.Child("medium"), "it has no "+string(v.Medium))
	}
}

func (s *supportChecker) checkResources(at *field.Path, list corev1.ResourceList) {
	known := []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
	for _, name := range slices.Sorted(maps.Keys(list)) {
		amount := list[name]
		s.refuseIf(!slices.Contains(known, name) && !amount.IsZero(), at.Key(string(name)), "")
	}
}

// CheckVolume returns an Unsupported error if the node cannot mount a PersistentVolume. The only CSI driver that it
// supports is the built-in one, which driver names.
func CheckVolume(volume *corev1.PersistentVolume, driver string) error {
	s, at := supportChecker{}, field.NewPath(fmt.Sprintf("the PersistentVolume %s's spec", volume.Name))
	s.walk(at, reflect.ValueOf(volume.Spec.PersistentVolumeSource))
	if csi := volume.Spec.CSI; csi != nil {
		s.refuseIf(csi.Driver != driver, at.Child("csi", "driver"), "it has no "+csi.Driver)
	}
	s.refuseIf(len(volume.Spec.MountOptions) > 0, at.Child("mountOptions"), "")
	s.refuseIf(ptr.Deref(volume.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock, at.Child("volumeMode"), "")
	return s.result()
}
