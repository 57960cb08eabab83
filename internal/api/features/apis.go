package features

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An api says when some resources of a group version are served: + by default, b on request by --runtime-config, and
// - never. The gate, if there is one, must be on too.
type api struct {
	version, resources string
	served             history
	gate               Feature
}

const (
	validatingPolicies = "validatingadmissionpolicies validatingadmissionpolicybindings"
	mutatingPolicies   = "mutatingadmissionpolicies mutatingadmissionpolicybindings"
	deviceResources    = "deviceclasses resourceclaims resourceclaimtemplates resourceslices"
)

// apis leaves out the stable resources that every version serves, and the prereleases that none does.
var apis = []api{
	{"v1", "pods/resize", "-++++++", InPlacePodVerticalScaling},
	{"admissionregistration.k8s.io/v1", mutatingPolicies, "-----++", MutatingAdmissionPolicy},
	{"admissionregistration.k8s.io/v1beta1", mutatingPolicies, "---bbbb", MutatingAdmissionPolicy},
	{"admissionregistration.k8s.io/v1beta1", validatingPolicies, "bbb----", ""},
	{"admissionregistration.k8s.io/v1alpha1", mutatingPolicies, "-bbbbbb", MutatingAdmissionPolicy},
	{"admissionregistration.k8s.io/v1alpha1", validatingPolicies, "b------", ""},
	{"authentication.k8s.io/v1beta1", "selfsubjectreviews", "bb-----", ""},
	{"authentication.k8s.io/v1alpha1", "selfsubjectreviews", "b------", ""},
	{"certificates.k8s.io/v1", "clustertrustbundles", "------+", ClusterTrustBundle},
	{"certificates.k8s.io/v1", "podcertificaterequests", "------+", PodCertificateRequest},
	{"certificates.k8s.io/v1beta1", "clustertrustbundles", "--bbbbb", ClusterTrustBundle},
	{"certificates.k8s.io/v1beta1", "podcertificaterequests", "----bbb", PodCertificateRequest},
	{"certificates.k8s.io/v1alpha1", "clustertrustbundles", "bbbbbb-", ClusterTrustBundle},
	{"certificates.k8s.io/v1alpha1", "podcertificaterequests", "---b---", PodCertificateRequest},
	{"coordination.k8s.io/v1beta1", "leasecandidates", "--bbbbb", CoordinatedLeaderElection},
	{"coordination.k8s.io/v1alpha2", "leasecandidates", "-bbbbbb", CoordinatedLeaderElection},
	{"coordination.k8s.io/v1alpha1", "leasecandidates", "b------", CoordinatedLeaderElection},
	{"flowcontrol.apiserver.k8s.io/v1beta3", "flowschemas prioritylevelconfigurations", "+------", ""},
	{"internal.apiserver.k8s.io/v1alpha1", "storageversions", "bbbbbbb", StorageVersionAPI},
	{"lifecycle.k8s.io/v1alpha1", "evictionrequests evictions", "------b", EvictionRequestAPI},
	{"networking.k8s.io/v1", "ipaddresses servicecidrs", "--+++++", MultiCIDRServiceAllocator},
	{"networking.k8s.io/v1beta1", "ipaddresses servicecidrs", "bbbbbb-", MultiCIDRServiceAllocator},
	{"resource.k8s.io/v1", deviceResources, "---++++", DynamicResourceAllocation},
	{"resource.k8s.io/v1", "devicetaintrules", "------+", DRADeviceTaintRules},
	{"resource.k8s.io/v1beta2", deviceResources, "--bbbbb", DynamicResourceAllocation},
	{"resource.k8s.io/v1beta2", "devicetaintrules", "-----bb", DRADeviceTaintRules},
	{"resource.k8s.io/v1beta1", deviceResources, "-bbbbbb", DynamicResourceAllocation},
	{"resource.k8s.io/v1alpha3", deviceResources, "bbb----", DynamicResourceAllocation},
	{"resource.k8s.io/v1alpha3", "devicetaintrules", "--bb---", DRADeviceTaints},
	{"resource.k8s.io/v1alpha3", "devicetaintrules", "----bbb", DRADeviceTaintRules},
	{"resource.k8s.io/v1alpha3", "devicetaintrules/status", "----+++", ""},
	{"resource.k8s.io/v1alpha3", "podschedulingcontexts", "b------", DRAControlPlaneController},
	{"resource.k8s.io/v1alpha3", "resourcepoolstatusrequests", "-----bb", DRAResourcePoolStatus},
	{"scheduling.k8s.io/v1beta1", "podgroups workloads", "------b", GenericWorkload},
	{"scheduling.k8s.io/v1alpha3", "podgroups workloads", "------b", GenericWorkload},
	{"scheduling.k8s.io/v1alpha3", "compositepodgroups", "------b", CompositePodGroup},
	{"scheduling.k8s.io/v1alpha2", "podgroups workloads", "-----b-", GenericWorkload},
	{"scheduling.k8s.io/v1alpha1", "workloads", "----b--", GenericWorkload},
	{"storage.k8s.io/v1", "csinodes/status", "------+", CSIVolumeHealth},
	{"storage.k8s.io/v1", "volumeattributesclasses", "---++++", VolumeAttributesClass},
	{"storage.k8s.io/v1beta1", "volumeattributesclasses", "bbbbbb-", VolumeAttributesClass},
	{"storage.k8s.io/v1alpha1", "volumeattributesclasses", "bbbb---", VolumeAttributesClass},
	{"storagemigration.k8s.io/v1", "storageversionmigrations", "------+", StorageVersionMigrator},
	{"storagemigration.k8s.io/v1beta1", "storageversionmigrations", "----bbb", StorageVersionMigrator},
	{"storagemigration.k8s.io/v1alpha1", "storageversionmigrations", "bbbb---", StorageVersionMigrator},
}

// groups are those that --runtime-config may name, beside the core group.
var groups = strings.Fields(`admissionregistration.k8s.io apiextensions.k8s.io apiregistration.k8s.io apps
	authentication.k8s.io authorization.k8s.io autoscaling batch certificates.k8s.io coordination.k8s.io discovery.k8s.io
	events.k8s.io extensions flowcontrol.apiserver.k8s.io imagepolicy.k8s.io internal.apiserver.k8s.io lifecycle.k8s.io
	networking.k8s.io node.k8s.io policy rbac.authorization.k8s.io resource.k8s.io scheduling.k8s.io storage.k8s.io
	storagemigration.k8s.io`)

// level is ga, beta or alpha.
func level(version schema.GroupVersion) string {
	for _, prerelease := range []string{"alpha", "beta"} {
		if strings.Contains(version.Version, prerelease) {
			return prerelease
		}
	}
	return "ga"
}

// IsPrerelease reports whether a group version is an alpha or a beta.
func IsPrerelease(version schema.GroupVersion) bool { return level(version) != "ga" }

// Serves reports whether kube-apiserver serves a built-in resource or subresource, such as "pods" or "pods/resize".
func (s Set) Serves(version schema.GroupVersion, route string) bool {
	c, name := s.get(), version.String()
	resource, _, isSubresource := strings.Cut(route, "/")
	now, listed := c.stageOf(name, route)
	switch {
	case listed && now == '-':
		return false
	case isSubresource:
		return s.Serves(version, resource)
	case !listed && IsPrerelease(version):
		return false
	}
	served := !listed || now.on()
	for _, key := range []string{"api/all", "api/" + level(version), name, name + "/" + resource} {
		if on, given := c.apis[key]; given {
			served = on
		}
	}
	return served
}

// stageOf counts a route whose gate is off as one that the version lacks.
func (c *choice) stageOf(version, route string) (now stage, listed bool) {
	for _, a := range apis {
		if a.version != version || !slices.Contains(strings.Fields(a.resources), route) {
			continue
		}
		listed = true
		if now := stage(a.served[c.column]); now != '-' && (a.gate == "" || c.on[a.gate]) {
			return now, true
		}
	}
	return '-', listed
}

// OptionalResources lists what the Set serves of the resources that some version or setting does not.
func (s Set) OptionalResources() (served []schema.GroupVersionResource) {
	for _, a := range apis {
		version, _ := schema.ParseGroupVersion(a.version) // a test checks the table
		for resource := range strings.FieldsSeq(a.resources) {
			if s.Serves(version, resource) && !slices.Contains(served, version.WithResource(resource)) {
				served = append(served, version.WithResource(resource))
			}
		}
	}
	return served
}

// AddedResources lists what the Set's gates and --runtime-config serve beyond the version's defaults.
func (s Set) AddedResources() []schema.GroupVersionResource {
	defaults := Set{defaultsOf(s.get().column)}
	return slices.DeleteFunc(s.OptionalResources(), func(r schema.GroupVersionResource) bool {
		return defaults.Serves(r.GroupVersion(), r.Resource)
	})
}

func (c *choice) setAPIs(settings map[string]bool) error {
	c.apis = map[string]bool{}
	for _, given := range slices.Sorted(maps.Keys(settings)) {
		if given == "api/legacy" { // upstream takes it, and it does nothing
			continue
		}
		key := strings.TrimSuffix(given, "/")
		if core, found := strings.CutPrefix(strings.TrimPrefix(key, "api"), "/v1"); found {
			key = "v1" + core
		}
		if err := checkAPIKey(key); err != nil {
			return err
		}
		c.apis[key] = settings[given]
	}
	return nil
}

func checkAPIKey(key string) error {
	switch parts := strings.Split(key, "/"); {
	case slices.Contains([]string{"api/all", "api/ga", "api/beta", "api/alpha"}, key):
	case key != strings.ToLower(key):
		return fmt.Errorf("invalid key %s in --runtime-config: it must be in lower case", key)
	case parts[0] == "v1" && len(parts) <= 2:
	case len(parts) < 2 || len(parts) > 3:
		return fmt.Errorf("invalid key %s in --runtime-config: write GROUP/VERSION or GROUP/VERSION/RESOURCE", key)
	case !slices.Contains(groups, parts[0]):
		return fmt.Errorf("unknown api groups %s in --runtime-config", parts[0])
	}
	return nil
}
