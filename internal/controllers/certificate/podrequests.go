package certificate

import (
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// keepPodRequests is ample for a signer to answer and for the kubelet to fetch the answer. After that it asks anew.
const keepPodRequests = 15 * time.Minute

// PodRequestCleaner deletes old PodCertificateRequests, answered or not.
var PodRequestCleaner = control.Controller[*certificatesv1.PodCertificateRequest]{
	Identity: control.Identity{Name: "podcertificaterequest-cleaner-controller", Component: "podcertificaterequestcleaner"},
	For:      kinds.PodCertificateRequests,
	Uses:     []control.Access{kinds.PodCertificateRequests.Read(control.Delete)},
	When:     func(r *certificatesv1.PodCertificateRequest) bool { return r.DeletionTimestamp == nil },
	Plan: func(v control.View, r *certificatesv1.PodCertificateRequest) (p control.Plan[*certificatesv1.PodCertificateRequest]) {
		end := r.CreationTimestamp.Add(keepPodRequests)
		if v.Reached(end) {
			p.Add(kinds.PodCertificateRequests.Delete(r))
		}
		p.Why = "it is kept until " + end.UTC().Format(time.RFC3339)
		return p
	},
}
