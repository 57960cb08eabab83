package resources

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	admissionv1alpha1 "k8s.io/api/admissionregistration/v1alpha1"
	admissionv1beta1 "k8s.io/api/admissionregistration/v1beta1"
	certificatesv1 "k8s.io/api/certificates/v1"
	certificatesv1alpha1 "k8s.io/api/certificates/v1alpha1"
	certificatesv1beta1 "k8s.io/api/certificates/v1beta1"
	networkingv1 "k8s.io/api/networking/v1"
	networkingv1beta1 "k8s.io/api/networking/v1beta1"
	storagev1 "k8s.io/api/storage/v1"
	storagev1alpha1 "k8s.io/api/storage/v1alpha1"
	storagev1beta1 "k8s.io/api/storage/v1beta1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	migrationv1beta1 "k8s.io/api/storagemigration/v1beta1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/authentication"
	"github.com/setpoint/setpoint/internal/apiserver/resources/certificates"
	"github.com/setpoint/setpoint/internal/apiserver/resources/flowcontrol"
	"github.com/setpoint/setpoint/internal/apiserver/resources/resource"
)

// GroupsFor returns the stable group versions, which hold the stored objects whether they are served or not, and then
// the alphas and betas of which the Set serves something.
func GroupsFor(set features.Set) (groups []registry.Group) {
	wanted := map[schema.GroupVersion]bool{}
	for _, resource := range set.OptionalResources() {
		wanted[resource.GroupVersion()] = true
	}
	for _, group := range append(Groups(), prereleases()...) {
		if wanted[group.Version] || !features.IsPrerelease(group.Version) {
			groups = append(groups, group)
		}
	}
	return groups
}

// prereleases are other versions of the kinds in Groups. The table of features says when they are served.
func prereleases() []registry.Group {
	return []registry.Group{
		authentication.GroupV1beta1,
		authentication.GroupV1alpha1,
		flowcontrol.GroupV1beta3,
		resource.GroupV1beta2,
		resource.GroupV1beta1,
		resource.GroupV1alpha3,
		{
			Version: admissionv1beta1.SchemeGroupVersion, AddToScheme: admissionv1beta1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*admissionv1beta1.MutatingAdmissionPolicy, *admissionv1.MutatingAdmissionPolicy]{},
				registry.Alias[*admissionv1beta1.MutatingAdmissionPolicyBinding, *admissionv1.MutatingAdmissionPolicyBinding]{},
				registry.Alias[*admissionv1beta1.ValidatingAdmissionPolicy, *admissionv1.ValidatingAdmissionPolicy]{},
				registry.Alias[*admissionv1beta1.ValidatingAdmissionPolicyBinding, *admissionv1.ValidatingAdmissionPolicyBinding]{},
			},
		},
		{
			Version: admissionv1alpha1.SchemeGroupVersion, AddToScheme: admissionv1alpha1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*admissionv1alpha1.MutatingAdmissionPolicy, *admissionv1.MutatingAdmissionPolicy]{},
				registry.Alias[*admissionv1alpha1.MutatingAdmissionPolicyBinding, *admissionv1.MutatingAdmissionPolicyBinding]{},
				registry.Alias[*admissionv1alpha1.ValidatingAdmissionPolicy, *admissionv1.ValidatingAdmissionPolicy]{},
				registry.Alias[*admissionv1alpha1.ValidatingAdmissionPolicyBinding, *admissionv1.ValidatingAdmissionPolicyBinding]{},
			},
		},
		{
			Version: certificatesv1beta1.SchemeGroupVersion, AddToScheme: certificatesv1beta1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*certificatesv1beta1.ClusterTrustBundle, *certificatesv1.ClusterTrustBundle]{},
				certificates.PodCertificateRequestsV1beta1,
			},
		},
		{
			Version: certificatesv1alpha1.SchemeGroupVersion, AddToScheme: certificatesv1alpha1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*certificatesv1alpha1.ClusterTrustBundle, *certificatesv1.ClusterTrustBundle]{},
			},
		},
		{
			Version: networkingv1beta1.SchemeGroupVersion, AddToScheme: networkingv1beta1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*networkingv1beta1.IPAddress, *networkingv1.IPAddress]{},
				registry.Alias[*networkingv1beta1.ServiceCIDR, *networkingv1.ServiceCIDR]{},
			},
		},
		{
			Version: migrationv1beta1.SchemeGroupVersion, AddToScheme: migrationv1beta1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*migrationv1beta1.StorageVersionMigration, *migrationv1.StorageVersionMigration]{},
			},
		},
		{
			Version: storagev1beta1.SchemeGroupVersion, AddToScheme: storagev1beta1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*storagev1beta1.VolumeAttributesClass, *storagev1.VolumeAttributesClass]{},
			},
		},
		{
			Version: storagev1alpha1.SchemeGroupVersion, AddToScheme: storagev1alpha1.AddToScheme,
			Kinds: []registry.Declaration{
				registry.Alias[*storagev1alpha1.VolumeAttributesClass, *storagev1.VolumeAttributesClass]{},
			},
		},
	}
}
