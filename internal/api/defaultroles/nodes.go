package defaultroles

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/identities"
)

const (
	// NodeCaller is the user as which the API server calls nodes.
	NodeCaller = "system:setpoint:apiserver"
)

// nodeRole has upstream's rules, in its order.
func (s *Set) nodeRole() []rbacv1.PolicyRule {
	return rules(
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews subjectaccessreviews"),
		allow(read, "core", "services"),
		allow("create get list watch", "core", "nodes"),
		allow("patch update", "core", "nodes/status"),
		allow("patch update", "core", "nodes"),
		allow("create patch update", "core"+s.words("events.k8s.io", features.EventsGroupInUserRoles, true), "events"),
		allow(read, "core", "pods"),
		allow("create delete", "core", "pods"),
		allow("patch update", "core", "pods/status"),
		allow("create", "core", "pods/eviction"),
		allow(read, "core", "configmaps secrets"),
		allow("get", "core", "persistentvolumeclaims persistentvolumes"),
		allow("get", "core", "endpoints"),
		allow("create get list watch", "certificates.k8s.io", "certificatesigningrequests"),
		allow("create delete get patch update", "coordination.k8s.io", "leases"),
		allow("get", "storage.k8s.io", "volumeattachments"),
		allow("create", "core", "serviceaccounts/token"),
		allow("get patch update", "core", "persistentvolumeclaims/status"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow("create delete get patch update", "storage.k8s.io", "csinodes"),
		s.with(allow("get patch update", "storage.k8s.io", "csinodes/status"), features.CSIVolumeHealth),
		allow(read, "node.k8s.io", "runtimeclasses"),
		s.with(allow("get", "resource.k8s.io", "resourceclaims"), features.DynamicResourceAllocation),
		s.with(allow("deletecollection", "resource.k8s.io", "resourceslices"), features.DynamicResourceAllocation),
		s.with(allow(read, "certificates.k8s.io", "clustertrustbundles"), features.ClusterTrustBundle),
		s.with(allow("get", "core", "serviceaccounts"), features.KubeletServiceAccountTokenForCredentialProviders),
		s.with(allow("create get list watch", "certificates.k8s.io", "podcertificaterequests"), features.PodCertificateRequest))
}

// NodeRules are the most that the Node authorizer allows, which then checks that the object is the node's own.
func NodeRules() []rbacv1.PolicyRule {
	return append((&Set{}).nodeRole(),
		allow(readWrite, "resource.k8s.io", "resourceslices"),
		allow("create patch update", "events.k8s.io", "events"))
}

// addNodeBindings adds what upstream leaves to an installer.
func (s *Set) addNodeBindings() {
	const requests = "system:certificates.k8s.io:certificatesigningrequests:"
	joining, nodes := groupNamed(identities.JoiningNodes), groupNamed("system:nodes")
	s.bindAs("setpoint:node-bootstrapper", "system:node-bootstrapper", joining)
	s.bindAs("setpoint:node-first-certificate", requests+"nodeclient", joining)
	s.bindAs("setpoint:node-certificate-renewal", requests+"selfnodeclient", nodes)
	s.bindAs("setpoint:node-caller", "system:kubelet-api-admin", userNamed(NodeCaller))
}
