package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

func validateProjected(volume check.Field, s *corev1.ProjectedVolumeSource) {
	validateFileDefaults(volume, s.DefaultMode, s.DefaultUser)
	paths := map[string]bool{}
	occupy := func(path string) {
		volume.Must(path == "" || !paths[path], path, "conflicting duplicate paths")
		paths[path] = true
	}
	keys := func(at check.Field, name string, files []corev1.KeyToPath) {
		at.Child("name").Need(name)
		validateKeyFiles(at, files)
		for _, file := range files {
			occupy(file.Path)
		}
	}
	for at, source := range check.Each(volume.Child("sources"), s.Sources) {
		if p := source.Secret; p != nil {
			keys(at.Child("secret"), p.Name, p.Items)
		}
		if p := source.ConfigMap; p != nil {
			keys(at.Child("configMap"), p.Name, p.Items)
		}
		if p := source.DownwardAPI; p != nil {
			validateDownwardFiles(at.Child("downwardAPI"), p.Items)
			for _, file := range p.Items {
				occupy(file.Path)
			}
		}
		if p := source.ServiceAccountToken; p != nil {
			check.RangeIfSet(at.Child("serviceAccountToken", "expirationSeconds"), p.ExpirationSeconds, 600, 1<<32)
			validateFilePath(volume.Child("path"), p.Path)
			validateID(at.Child("serviceAccountToken", "user"), p.User)
		}
		if p := source.ClusterTrustBundle; p != nil {
			validateTrustBundles(at.Child("clusterTrustBundle"), p)
			occupy(p.Path)
		}
		if p := source.PodCertificate; p != nil {
			validatePodCertificate(at.Child("podCertificate"), p)
			occupy(p.CredentialBundlePath)
			occupy(p.KeyPath)
			occupy(p.CertificateChainPath)
		}
		at.ForbidIf(check.Count(source.Secret != nil, source.ConfigMap != nil, source.DownwardAPI != nil,
			source.ServiceAccountToken != nil, source.ClusterTrustBundle != nil, source.PodCertificate != nil) > 1,
			"may not specify more than 1 volume type per source")
	}
}

func validateTrustBundles(at check.Field, p *corev1.ClusterTrustBundleProjection) {
	validateFile(at, p.Path, nil, p.User)
	switch {
	case p.Name != nil && p.SignerName != nil:
		at.Invalid(p, "may not have both name and signerName")
	case p.Name != nil:
		if name := *p.Name; at.Child("name").Require(name != "") {
			at.Child("name").Is(name[strings.LastIndex(name, ":")+1:], check.DNSSubdomain) // after its signer's name
		}
		at.Child("labelSelector").Must(p.LabelSelector == nil, p.LabelSelector, "may be set only with signerName")
	case p.SignerName != nil:
		at.Child("signerName").SignerName(*p.SignerName)
		at.Child("labelSelector").Selector(p.LabelSelector)
	default:
		at.Required("needs name or signerName")
	}
}

func validatePodCertificate(at check.Field, p *corev1.PodCertificateProjection) {
	at.Child("signerName").SignerName(p.SignerName)
	check.OneOf(at.Child("keyType"), p.KeyType, "RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519")
	at.Child("maxExpirationSeconds").CertificateLifetime(p.MaxExpirationSeconds, p.SignerName)
	at.Child("userAnnotations").SignerAnnotations(p.UserAnnotations)
	validateID(at.Child("user"), p.User)
	if p.CredentialBundlePath+p.KeyPath+p.CertificateChainPath == "" {
		at.Required("needs credentialBundlePath, keyPath or certificateChainPath")
	}
	optionalPath := func(name, path string) {
		if path != "" {
			validateFilePath(at.Child(name), path)
		}
	}
	optionalPath("credentialBundlePath", p.CredentialBundlePath)
	optionalPath("keyPath", p.KeyPath)
	optionalPath("certificateChainPath", p.CertificateChainPath)
}
