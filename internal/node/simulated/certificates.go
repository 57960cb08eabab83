package simulated

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

var (
	trustBundles = control.ClusterScoped[*certificatesv1.ClusterTrustBundle](
		certificatesv1.SchemeGroupVersion, "clustertrustbundles")
	certificateRequests = control.Namespaced[*certificatesv1.PodCertificateRequest](
		certificatesv1.SchemeGroupVersion, "podcertificaterequests")

	certificateUses = []control.Access{
		trustBundles.Read(), certificateRequests.Read(control.Create), kinds.ServiceAccounts.Read(),
	}
)

// hasCertificates reports whether the trust bundles that the Pod projects exist, and its certificates have been issued.
func (s *simulation) hasCertificates() bool {
	return s.setUpEach(func(volume *corev1.Volume) (first error) {
		for i, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			var err error
			if source.ClusterTrustBundle != nil {
				err = s.findTrustBundle(source.ClusterTrustBundle)
			} else if source.PodCertificate != nil {
				err = s.obtainCertificate(source.PodCertificate, fmt.Sprint(volume.Name, "/", i))
			}
			if first == nil {
				first = err
			}
		}
		return first
	})
}

func (s *simulation) checkServed(resource control.Resource) error {
	if !s.node.settings.serves(resource) {
		return fmt.Errorf("a simulated node needs %s in %s, which is not served", resource.Resource, resource.GroupVersion())
	}
	return nil
}

func (s *simulation) findTrustBundle(from *corev1.ClusterTrustBundleProjection) error {
	if ptr.Deref(from.Optional, false) {
		return nil
	}
	if err := s.checkServed(trustBundles.Resource); err != nil {
		return err
	}
	if from.Name != nil {
		if _, found := trustBundles.Get(s.view, "", *from.Name); !found {
			s.missing = append(s.missing, control.Ref{Resource: trustBundles.Resource, Name: *from.Name})
			return fmt.Errorf("clustertrustbundle %q not found", *from.Name)
		}
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(from.LabelSelector)
	if err != nil {
		return err
	}
	signer := ptr.Deref(from.SignerName, "")
	isSigners := func(bundle *certificatesv1.ClusterTrustBundle) bool { return bundle.Spec.SignerName == signer }
	if from.LabelSelector == nil || !slices.ContainsFunc(trustBundles.List(s.view, "", selector), isSigners) {
		return fmt.Errorf("no ClusterTrustBundle of the signer %s matches the labelSelector", signer)
	}
	return nil
}

// obtainCertificate asks the signer once for each projection. Nothing is renewed, since no program has the key.
func (s *simulation) obtainCertificate(from *corev1.PodCertificateProjection, projection string) error {
	if err := s.checkServed(certificateRequests.Resource); err != nil {
		return err
	}
	hash := sha256.Sum256([]byte(string(s.pod.UID) + projection))
	name := fmt.Sprintf("%s-%x", strings.TrimRight(s.pod.Name[:min(len(s.pod.Name), 200)], "-."), hash[:5])
	request, found := certificateRequests.Get(s.view, s.pod.Namespace, name)
	if found && meta.IsStatusConditionTrue(request.Status.Conditions, certificatesv1.PodCertificateRequestConditionTypeIssued) {
		return nil
	}
	s.missing = append(s.missing, control.Ref{Resource: certificateRequests.Resource, Namespace: s.pod.Namespace, Name: name})
	if !found {
		if err := s.requestCertificate(from, name); err != nil {
			return err
		}
	} else {
		for _, refusal := range []string{
			certificatesv1.PodCertificateRequestConditionTypeDenied, certificatesv1.PodCertificateRequestConditionTypeFailed,
		} {
			if c := meta.FindStatusCondition(request.Status.Conditions, refusal); c != nil {
				return fmt.Errorf("the PodCertificateRequest %s is %s: %s: %s", name, refusal, c.Reason, c.Message)
			}
		}
	}
	return fmt.Errorf("the signer %s has not issued the PodCertificateRequest %s yet", from.SignerName, name)
}

func (s *simulation) requestCertificate(from *corev1.PodCertificateProjection, name string) error {
	pod := s.pod
	account, found := kinds.ServiceAccounts.Get(s.view, pod.Namespace, pod.Spec.ServiceAccountName)
	if !found {
		return fmt.Errorf("serviceaccount %q not found", pod.Spec.ServiceAccountName)
	}
	key, err := newKey(from.KeyType)
	if err != nil {
		return err
	}
	proof, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return err
	}
	s.requests = append(s.requests, certificateRequests.Create(&certificatesv1.PodCertificateRequest{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: certificatesv1.PodCertificateRequestSpec{
			SignerName: from.SignerName, MaxExpirationSeconds: from.MaxExpirationSeconds,
			PodName: pod.Name, PodUID: pod.UID, ServiceAccountName: account.Name, ServiceAccountUID: account.UID,
			NodeName: types.NodeName(s.node.Name), NodeUID: s.node.UID,
			StubPKCS10Request: proof, UnverifiedUserAnnotations: from.UserAnnotations,
		},
	}))
	return nil
}

// newKey makes a key of the type that the Pod asks for, because a signer may deny other types.
func newKey(keyType string) (crypto.Signer, error) {
	switch keyType {
	case "RSA3072":
		return rsa.GenerateKey(rand.Reader, 3072)
	case "RSA4096":
		return rsa.GenerateKey(rand.Reader, 4096)
	case "ECDSAP256":
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case "ECDSAP384":
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case "ECDSAP521":
		return ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	case "ED25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}
	return nil, errors.New("unknown keyType " + keyType)
}
