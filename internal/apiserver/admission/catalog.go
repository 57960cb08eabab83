package admission

import (
	"fmt"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/api/features"
)

type entry struct {
	name        string
	build       func(*Env) plugin
	onByDefault bool
}

// catalog has upstream's names, in upstream's order.
var catalog = []entry{
	{"AlwaysAdmit", alwaysAdmit, false},
	{"NamespaceAutoProvision", namespaceAutoProvision, false},
	{"NamespaceLifecycle", namespaceLifecycle, true},
	{"NamespaceExists", namespaceExists, false},
	{"LimitRanger", limitRanger, true},
	{"ServiceAccount", serviceAccount, true},
	{"NodeRestriction", nodeRestriction, true},
	{"TaintNodesByCondition", taintNodesByCondition, true},
	{"AlwaysPullImages", alwaysPullImages, false},
	{"PodSecurity", podSecurity, true},
	{"Priority", priority, true},
	{"DefaultTolerationSeconds", defaultTolerationSeconds, true},
	{"DefaultStorageClass", defaultStorageClass, true},
	{"StorageObjectInUseProtection", storageObjectInUseProtection, true},
	{"OwnerReferencesPermissionEnforcement", ownerReferencesPermissionEnforcement, false},
	{"PersistentVolumeClaimResize", persistentVolumeClaimResize, true},
	{"RuntimeClass", runtimeClass, true},
	{"CertificateApproval", certificateApproval, true},
	{"CertificateSigning", certificateSigning, true},
	{"ClusterTrustBundleAttest", clusterTrustBundleAttest, true},
	{"CertificateSubjectRestriction", certificateSubjectRestriction, true},
	{"DefaultIngressClass", defaultIngressClass, true},
	{"PodTopologyLabels", podTopologyLabels, true},
	{"NodeDeclaredFeatureValidator", nodeDeclaredFeatureValidator, true},
	{"PodResizeValidator", podResizeValidator, true},
	{"MutatingAdmissionPolicy", mutatingAdmissionPolicy, true},
	{"MutatingAdmissionWebhook", mutatingAdmissionWebhook, true},
	{"ValidatingAdmissionPolicy", validatingAdmissionPolicy, true},
	{"ValidatingAdmissionWebhook", validatingAdmissionWebhook, true},
	{"ResourceQuota", resourceQuota, true},
	{"AlwaysDeny", alwaysDeny, false},
}

// missing are upstream's other plugins. They can be disabled, since they never run.
var missing = []string{
	"DenyServiceExternalIPs", "EventRateLimit", "ExtendedResourceToleration", "ImagePolicyWebhook",
	"LimitPodHardAntiAffinityTopology", "PodNodeSelector",
	"PodTolerationRestriction", "JobValidation", "PodGroupProtection", "PodGroupWorkloadExists",
}

// newer are the plugins that not every version has.
var newer = map[string]features.Feature{
	"MutatingAdmissionPolicy":      features.MutatingPolicyPlugin,
	"NodeDeclaredFeatureValidator": features.NodeDeclaredFeaturesPlugin,
	"PodResizeValidator":           features.PodResizeValidator,
	"PodTopologyLabels":            features.PodTopologyLabelsPlugin,
}

// Config switches plugins by name, as --enable-admission-plugins and --disable-admission-plugins do.
type Config struct {
	Enable, Disable []string
	Settings        Settings
}

// Validate refuses names that are unknown or in both lists, and enabling a plugin that only upstream has.
func (c Config) Validate() error {
	var names []string
	for _, p := range catalog {
		names = append(names, p.name)
	}
	slices.Sort(names)
	for _, name := range slices.Concat(c.Enable, c.Disable) {
		enabled := slices.Contains(c.Enable, name)
		switch {
		case !slices.Contains(names, name) && !slices.Contains(missing, name):
			return fmt.Errorf("the admission plugin %q is unknown: choose from %s", name, strings.Join(names, ", "))
		case enabled && slices.Contains(c.Disable, name):
			return fmt.Errorf("the admission plugin %s is both enabled and disabled", name)
		case enabled && slices.Contains(missing, name):
			return fmt.Errorf("the admission plugin %s cannot be enabled: Setpoint does not implement it", name)
		}
	}
	return nil
}

// checkVersion refuses to enable a plugin that the version lacks, and that would therefore do nothing.
func (c Config) checkVersion(set features.Set) error {
	for _, name := range c.Enable {
		if feature, listed := newer[name]; listed && !set.Enabled(feature) {
			return fmt.Errorf("the admission plugin %s cannot be enabled: Kubernetes %s does not have it", name, set.Version())
		}
	}
	return nil
}

func (c Config) enables(p entry) bool {
	return slices.Contains(c.Enable, p.name) || p.onByDefault && !slices.Contains(c.Disable, p.name)
}
