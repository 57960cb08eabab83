// Package nodes is the Node authorizer. It lets a node read what its own Pods need, and write its own objects. The
// admission plugin NodeRestriction limits what it may write into those.
//
// It reads the store for each decision, and keeps no graph that could lag or that simulated clusters would pay for.
package nodes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/setpoint/setpoint/internal/api/defaultroles"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/podrefs"
	"github.com/setpoint/setpoint/internal/apiserver/auth/rbac"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Name returns the name of the node that a user is, if it is one.
func Name(who user.Info) (name string, isNode bool) {
	if who == nil {
		return "", false
	}
	name, isNode = strings.CutPrefix(who.GetName(), "system:node:")
	return name, isNode && slices.Contains(who.GetGroups(), user.NodesGroup)
}

// Authorizer never denies, so a binding can give a node more.
func Authorizer(cache registry.Cache, set features.Set) authorizer.AuthorizerFunc {
	common := append(defaultroles.NodeRules(), gatedRules(set)...)
	return func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		name, isNode := Name(a.GetUser())
		if !isNode || name == "" || !a.IsResourceRequest() {
			return authorizer.DecisionNoOpinion, "", nil
		}
		if !rbac.Allow(common, a) {
			return authorizer.DecisionNoOpinion, "", nil
		}
		if denialReason := (request{a, name, cache, set}).denialReason(); denialReason != "" {
			return authorizer.DecisionNoOpinion, denialReason, nil
		}
		return authorizer.DecisionAllow, "", nil
	}
}

// gatedRules are those that come with a feature.
func gatedRules(set features.Set) (rules []rbacv1.PolicyRule) {
	allow := func(feature features.Feature, group, resource string, verbs ...string) {
		if set.Enabled(feature) {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs})
		}
	}
	allow(features.ClusterTrustBundle, certificatesv1.GroupName, "clustertrustbundles", "get", "list", "watch")
	allow(features.PodCertificateRequest, certificatesv1.GroupName, "podcertificaterequests", "create", "get", "list", "watch")
	allow(features.CSIVolumeHealth, storagev1.GroupName, "csinodes/status", "get", "patch", "update")
	return rules
}

// A request is one that the rules for nodes allow in principle.
type request struct {
	authorizer.Attributes
	node     string
	cache    registry.Cache
	features features.Set
}

// denialReason says why this node may not make the request, or is empty if it may.
func (r request) denialReason() string {
	// Without selectors to tell a node's own Pods from the others, it may read all Pods and Nodes.
	reads := r.IsReadOnly() && r.features.Enabled(features.AuthorizeNodeWithSelectors)
	switch r.GetResource() {
	case "secrets":
		return r.unlessRelated(func() bool { return r.podsReference(podrefs.Secrets) || r.volumesNeedSecret() })
	case "configmaps":
		return r.unlessRelated(func() bool { return r.podsReference(podrefs.ConfigMaps) })
	case "persistentvolumeclaims":
		return r.unlessRelated(func() bool { return r.podsReference(podrefs.Claims) })
	case "resourceclaims":
		return r.unlessRelated(func() bool { return r.podsReference(podrefs.ResourceClaims) })
	case "serviceaccounts":
		return r.unlessRelated(func() bool { return r.podsReference(serviceAccount) })
	case "persistentvolumes":
		return r.unlessRelated(r.podsUseVolume)
	case "volumeattachments":
		return r.unlessRelated(r.isAttachedHere)
	case "leases":
		if r.GetNamespace() != corev1.NamespaceNodeLease {
			return fmt.Sprintf("can only access leases in the %q system namespace", corev1.NamespaceNodeLease)
		}
		return r.unlessOwn("can only access node lease with the same name as the requesting node")
	case "csinodes":
		return r.unlessOwn("can only access CSINode with the same name as the requesting node")
	case "nodes":
		if reads {
			return r.unlessOwn(fmt.Sprintf("node '%s' can only read its own Node object", r.node))
		}
	case "pods":
		if reads && r.GetName() != "" {
			return r.unlessRelated(r.isPodHere)
		} else if reads && !r.selectsOwn() {
			return "can only list/watch pods with spec.nodeName field selector"
		}
	case "resourceslices":
		return r.boundDenialReason(r.isSliceHere, r.features.Enabled(features.AuthorizeNodeWithSelectors))
	case "podcertificaterequests":
		return r.boundDenialReason(r.isCertificateRequestHere, true)
	}
	return ""
}

func (r request) unlessRelated(related func() bool) string {
	switch {
	case r.GetName() == "":
		return "No Object name found"
	case !related():
		return fmt.Sprintf("no relationship found between node '%s' and this object", r.node)
	}
	return ""
}

// unlessOwn leaves a create to admission, since its name is in its body.
func (r request) unlessOwn(denialReason string) string {
	if r.GetVerb() == "create" || r.GetName() == r.node {
		return ""
	}
	return denialReason
}

func (r request) selectsOwn() bool {
	selector, _ := r.GetFieldSelector() // one that does not parse selects nothing
	return slices.ContainsFunc(selector, func(is fields.Requirement) bool {
		return is.Field == "spec.nodeName" && is.Operator == selection.Equals && is.Value == r.node
	})
}

// boundDenialReason is for kinds whose objects name their node in spec.nodeName. It leaves a create to admission.
func (r request) boundDenialReason(isHere func() bool, needsSelector bool) string {
	switch {
	case r.GetVerb() == "create":
		return ""
	case r.GetName() != "":
		return r.unlessRelated(isHere)
	case needsSelector && !r.selectsOwn():
		return "can only list/watch/deletecollection " + r.GetResource() + " with nodeName field selector"
	}
	return ""
}
