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

// No watch reports a change in what an authorizer allows. A denied SubjectAccessReview is therefore repeated after half
// the request's age, within these bounds.
const (
	minReviewInterval = time.Second
	maxReviewInterval = 5 * time.Minute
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
		return r.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName && isPending(r) &&
			!hasCondition(r, certificatesv1.CertificateApproved)
	},
	Plan: planApproval,
}

// An approvalRule approves a request whose requester may create a subresource of certificatesigningrequests. The
// subresource is not served, and exists only in RBAC rules.
type approvalRule struct{ subresource, message string }

var (
	renewal   = approvalRule{"selfnodeclient", "Auto approving self kubelet client certificate after SubjectAccessReview."}
	bootstrap = approvalRule{"nodeclient", "Auto approving kubelet client certificate after SubjectAccessReview."}
)

func planApproval(v control.View, r request) (p plan) {
	parsed, err := parse(r)
	if err != nil {
		p.Why = "it is not a kubelet's request: " + err.Error()
		return p
	}
	rules := []approvalRule{bootstrap}
	if parsed.Subject.CommonName == r.Spec.Username {
		rules = []approvalRule{renewal, bootstrap}
	}
	for _, rule := range rules {
		allowed, err := v.Allows(review(r.Spec, rule))
		if err != nil {
			p.Why = "the review of the requester's rights failed: " + err.Error()
			return p
		}
		if allowed {
			p.Add(kinds.CertificateSigningRequests.UpdateSubresource(r, "approval", func(r request) {
				r.Status.Conditions = append(r.Status.Conditions, condition{
					Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "AutoApproved",
					Message: rule.message,
				})
			}))
			p.Why = fmt.Sprintf("%s may create certificatesigningrequests/%s", r.Spec.Username, rule.subresource)
			return p
		}
	}
	v.Reached(v.Now().Add(min(max(v.Now().Sub(r.CreationTimestamp.Time)/2, minReviewInterval), maxReviewInterval)))
	p.Why = fmt.Sprintf("%s may not create certificatesigningrequests/%s, so somebody has to approve it",
		r.Spec.Username, rules[0].subresource)
	return p
}

func review(spec certificatesv1.CertificateSigningRequestSpec, rule approvalRule) authorizationv1.SubjectAccessReviewSpec {
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range spec.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	requests := kinds.CertificateSigningRequests.GroupResource()
	return authorizationv1.SubjectAccessReviewSpec{
		User: spec.Username, UID: spec.UID, Groups: spec.Groups, Extra: extra,
		ResourceAttributes: &authorizationv1.ResourceAttributes{
			Verb: "create", Group: requests.Group, Version: "*", Resource: requests.Resource, Subresource: rule.subresource,
		},
	}
}
