package certificate

import (
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// No watch tells when an authorizer changes its mind. It is asked again after half the request's age, within these bounds.
const (
	soonestReview = time.Second
	latestReview  = 5 * time.Minute
)

// Approver approves a kubelet's client certificate if the requester has the right to ask for one.
var Approver = control.Controller[request]{
	Identity: identity("csrapproving"),
	For:      kinds.CertificateSigningRequests,
	Uses: []control.Access{
		control.ReviewAccess(),
		kinds.CertificateSigningRequests.Subresource("approval", control.Update),
		onSigners("approve", certificatesv1.KubeAPIServerClientKubeletSignerName),
	},
	When: func(r request) bool {
		return r.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && open(r) && !has(r, certificatesv1.CertificateApproved)
	},
	Plan: planApproval,
}

// A ground for approval is the right to create a subresource that exists only in roles.
type ground struct{ subresource, message string }

var (
	renewal   = ground{"selfnodeclient", "Auto approving self kubelet client certificate after SubjectAccessReview."}
	bootstrap = ground{"nodeclient", "Auto approving kubelet client certificate after SubjectAccessReview."}
)

func planApproval(v control.View, r request) (p plan) {
	parsed, err := parse(r)
	if err != nil {
		p.Why = "it is not a kubelet's request: " + err.Error()
		return p
	}
	grounds := []ground{bootstrap}
	if parsed.Subject.CommonName == r.Spec.Username {
		grounds = []ground{renewal, bootstrap}
	}
	for _, g := range grounds {
		allowed, err := v.Allows(review(r.Spec, g))
		if err != nil {
			p.Why = "the review of the requester's rights failed: " + err.Error()
			return p
		}
		if allowed {
			p.Add(kinds.CertificateSigningRequests.UpdateSubresource(r, "approval", func(r request) {
				r.Status.Conditions = append(r.Status.Conditions, condition{
					Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "AutoApproved", Message: g.message,
				})
			}))
			p.Why = fmt.Sprintf("%s may create certificatesigningrequests/%s", r.Spec.Username, g.subresource)
			return p
		}
	}
	v.Reached(v.Now().Add(min(max(v.Now().Sub(r.CreationTimestamp.Time)/2, soonestReview), latestReview)))
	p.Why = fmt.Sprintf("%s may not create certificatesigningrequests/%s, so somebody has to approve it", r.Spec.Username, grounds[0].subresource)
	return p
}

func review(spec certificatesv1.CertificateSigningRequestSpec, g ground) authorizationv1.SubjectAccessReviewSpec {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range spec.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	requests := kinds.CertificateSigningRequests.GroupResource()
	return authorizationv1.SubjectAccessReviewSpec{
		User: spec.Username, UID: spec.UID, Groups: spec.Groups, Extra: extra,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: requests.Group, Version: "*", Resource: requests.Resource, Subresource: g.subresource,
		},
	}
}
