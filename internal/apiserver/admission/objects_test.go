package admission_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestANewNodeIsTainted(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`)
		wantYAML(t, clustertest.Get[*corev1.Node](c, "a").Spec.Taints, "[{key: node.kubernetes.io/not-ready, effect: NoSchedule}]")
	})
}

func TestClaims(t *testing.T) {
	const class = `{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disk, allowVolumeExpansion: %t,
  metadata: {name: %s, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`
	run(t, func(t *testing.T, c *cluster) {
		c.Create(fmt.Sprintf(class, false, "fixed"))
		c.Advance(time.Second)
		c.Create(fmt.Sprintf(class, true, "growing"))
		wantYAML(t, c.Create(claim("a", "1Gi", "")).GetFinalizers(), "[kubernetes.io/pvc-protection]")
		c.Create(claim("b", "1Gi", "storageClassName: fixed"))
		c.Create(claim("classless", "1Gi", `storageClassName: ""`))
		wantYAML(t, clustertest.Get[*corev1.PersistentVolumeClaim](c, "a").Spec.StorageClassName, "growing")
		wantYAML(t, clustertest.Get[*corev1.PersistentVolumeClaim](c, "classless").Spec.StorageClassName, `""`)

		grow := func(name string) error {
			clustertest.EditStatus(c, name, func(pvc *corev1.PersistentVolumeClaim) { pvc.Status.Phase = corev1.ClaimBound })
			_, err := clustertest.TryEdit(c, name, "", func(pvc *corev1.PersistentVolumeClaim) {
				pvc.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
			})
			return err
		}
		must(t, grow("a"))
		wantError(t, grow("b"), "must support resize")
	})
}

func TestDefaultIngressClass(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/proxy},
  metadata: {name: proxy, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}}`)
		c.Create(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}`)
		wantYAML(t, clustertest.Get[*networkingv1.Ingress](c, "a").Spec.IngressClassName, "proxy")
	})
}

// grant gives the user ann a rule, everywhere.
func grant(c *cluster, name, rule string) {
	c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [{%s}]}`, name, rule))
	c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s},
  roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: ann}]}`, name))
}

func signingRequest(t *testing.T, group string) string {
	_, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "bob", Organization: []string{group}},
	}, key)
	must(t, err)
	return fmt.Sprintf(`{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: bob},
  spec: {signerName: kubernetes.io/kube-apiserver-client, usages: [client auth], request: %s}}`,
		base64.StdEncoding.EncodeToString(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})))
}

func TestCertificates(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		wantRefused(t, c, signingRequest(t, "system:masters"), "with system:masters group is not allowed")
		c.Create(signingRequest(t, "staff"))
		grant(c, "requests",
			`apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval, certificatesigningrequests/status], verbs: [update]`)
		for _, step := range []struct {
			verb, subresource, signer string
			condition                 certificatesv1.RequestConditionType
		}{
			{"approve", "approval", "kubernetes.io/kube-apiserver-client", certificatesv1.CertificateApproved},
			{"sign", "status", "kubernetes.io/*", certificatesv1.CertificateFailed},
		} {
			csr := clustertest.Get[*certificatesv1.CertificateSigningRequest](c, "bob")
			csr.Status.Conditions = append(csr.Status.Conditions,
				certificatesv1.CertificateSigningRequestCondition{Type: step.condition, Status: corev1.ConditionTrue})
			write := func() error {
				return c.As("ann").CertificatesV1().RESTClient().Put().Suffix(
					"certificatesigningrequests/bob", step.subresource).Body(csr).Do(t.Context()).Error()
			}
			wantError(t, write(), "user not permitted to "+step.verb)
			grant(c, step.verb,
				fmt.Sprintf(`apiGroups: [certificates.k8s.io], resources: [signers], resourceNames: [%q], verbs: [%s]`,
					step.signer, step.verb))
			must(t, write())
		}
	})
}

func TestOwnerReferencesNeedPermission(t *testing.T) {
	runWith(t, admission.Config{Enable: []string{"OwnerReferencesPermissionEnforcement"}}, func(t *testing.T, c *cluster) {
		c.Create(configMap("name: a"))
		adopt := func(block bool) error {
			patch := fmt.Appendf(nil,
				`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "blockOwnerDeletion": %t}]}}`, block)
			_, err := c.As("ann").CoreV1().ConfigMaps("default").Patch(t.Context(), "a", types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}
		grant(c, "patch", `apiGroups: [""], resources: [configmaps], verbs: [patch]`)
		wantError(t, adopt(false), "a resource you can't delete")
		grant(c, "delete", `apiGroups: [""], resources: [configmaps], verbs: [delete]`)
		must(t, adopt(false))
		wantError(t, adopt(true), "a resource you can't set finalizers on")
		grant(c, "finalizers", `apiGroups: [""], resources: [pods/finalizers], verbs: [update]`)
		must(t, adopt(true))
	})
}
