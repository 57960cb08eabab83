package certificate

import (
	"crypto/sha256"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// servingSigner stands for whoever signs the API server's serving certificate.
const servingSigner = "kubernetes.io/kube-apiserver-serving"

var bundlesBySigner = kinds.ClusterTrustBundles.Index(func(bundle *certificatesv1.ClusterTrustBundle) []string {
	return []string{bundle.Spec.SignerName}
})

// TrustBundlePublisher returns the controller that keeps rootCA, in PEM, as the one ClusterTrustBundle of the API server's
// signer. The bundle is named after its contents. Those of an earlier CA go only once it is there, so that Pods always
// find one.
func TrustBundlePublisher(rootCA []byte) control.Controller[*control.Cluster] {
	digest := sha256.Sum256(rootCA)
	name := fmt.Sprintf("%s:%x", strings.ReplaceAll(servingSigner, "/", ":"), digest[:12])
	spec := certificatesv1.ClusterTrustBundleSpec{SignerName: servingSigner, TrustBundle: string(rootCA)}
	return control.Controller[*control.Cluster]{
		Identity: control.Identity{
			Name:      "kube-apiserver-serving-clustertrustbundle-publisher-controller",
			Component: "kube-apiserver-serving-clustertrustbundle-publisher",
		},
		For: control.WholeCluster,
		Uses: []control.Access{
			kinds.ClusterTrustBundles.Read(control.Create, control.Update, control.Delete), onSigners("attest", servingSigner),
		},
		Plan: func(v control.View, _ *control.Cluster) (p control.Plan[*control.Cluster]) {
			switch published, exists := kinds.ClusterTrustBundles.Get(v, "", name); {
			case !exists:
				p.Why = "the API server's trust bundle is missing"
				p.Add(kinds.ClusterTrustBundles.Create(
					&certificatesv1.ClusterTrustBundle{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}))
			case published.Spec != spec:
				p.Why = "the API server's trust bundle has other contents"
				p.Add(kinds.ClusterTrustBundles.Update(published, func(b *certificatesv1.ClusterTrustBundle) { b.Spec = spec }))
			default:
				for _, other := range bundlesBySigner.Get(v, servingSigner) {
					if other.Name != name && other.DeletionTimestamp == nil {
						p.Why = "the API server has trust bundles of another CA"
						p.Add(kinds.ClusterTrustBundles.Delete(other))
					}
				}
			}
			return p
		},
	}
}
