package standalone

import (
	"bytes"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A need says how to tell that a cluster depends on one of upstream's controllers.
//
// Only objects that an administrator or a node makes count as evidence. If a tenant's did, any tenant could
// keep the controllers from starting.
type need struct {
	// controller is a name that --controllers takes.
	controller string
	// otherwise is what goes wrong without it.
	otherwise string
	evidence  []evidence
}

// An evidence is some objects of a resource, in whichever version is served.
type evidence struct {
	resource schema.GroupResource
	// namespace and name optionally narrow the search.
	namespace, name string
	// counts is nil if every object does.
	counts func(*unstructured.Unstructured) (bool, error)
}

func anyOf(resource schema.GroupResource) evidence { return evidence{resource: resource} }

func someOf[T any](resource schema.GroupResource, counts func(*T) bool) evidence {
	return evidence{resource: resource, counts: func(obj *unstructured.Unstructured) (bool, error) {
		typed := new(T)
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, typed)
		return err == nil && counts(typed), err
	}}
}

func (e evidence) in(namespace, name string) evidence {
	e.namespace, e.name = namespace, name
	return e
}

const migrator = "storage-version-migrator-controller"

// managerNeeds has the controllers that have no counterpart here, and those that do not run without a flag.
func managerNeeds() []need {
	return []need{
		{"kube-apiserver-serving-clustertrustbundle-publisher-controller", "the API server's trust bundle goes stale",
			[]evidence{
				someOf(certificatesv1.Resource("clustertrustbundles"), func(bundle *metav1.PartialObjectMetadata) bool {
					return strings.HasPrefix(bundle.Name, "kubernetes.io:kube-apiserver-serving:")
				}),
			}},
		{migrator, "migrations never run", []evidence{
			anyOf(schema.GroupResource{Group: "storagemigration.k8s.io", Resource: "storageversionmigrations"}),
		}},

		{"csrsigning", "kubelets cannot renew their certificates", []evidence{
			someOf(certificatesv1.Resource("certificatesigningrequests"), isApprovedForBuiltInSigner),
		}},
		{"nodeipam", "new nodes get no range for their Pods", []evidence{
			someOf(corev1.Resource("nodes"),
				func(node *metav1.PartialObjectMetadata) bool { return isSetByUpstream(node, "podCIDR") }),
		}},
		{"serviceaccount-token", "token Secrets stay empty", []evidence{
			someOf(corev1.Resource("secrets"), func(secret *corev1.Secret) bool {
				return secret.Type == corev1.SecretTypeServiceAccountToken
			}).in(metav1.NamespaceSystem, ""),
		}},
		{"root-ca-cert-publisher", "Pods in new namespaces cannot start", []evidence{
			anyOf(corev1.Resource("configmaps")).in(metav1.NamespaceSystem, "kube-root-ca.crt"),
		}},
		{"bootstrapsigner", "nodes cannot join with a new token", []evidence{
			someOf(corev1.Resource("configmaps"), isSigned).in(metav1.NamespacePublic, "cluster-info"),
		}},
	}
}

func isApprovedForBuiltInSigner(request *certificatesv1.CertificateSigningRequest) bool {
	return strings.HasPrefix(request.Spec.SignerName, "kubernetes.io/") &&
		slices.ContainsFunc(request.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
			return c.Type == certificatesv1.CertificateApproved
		})
}

func isSigned(clusterInfo *corev1.ConfigMap) bool {
	for key := range clusterInfo.Data {
		if strings.HasPrefix(key, "jws-kubeconfig-") {
			return true
		}
	}
	return false
}

// isSetByUpstream reports whether kube-controller-manager owns a field of that name.
func isSetByUpstream(obj metav1.Object, field string) bool {
	return slices.ContainsFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == "kube-controller-manager" && entry.FieldsV1 != nil &&
			bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+field+`"`))
	})
}
