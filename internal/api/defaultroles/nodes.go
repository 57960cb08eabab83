package defaultroles

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/api/identities"
)

const (
	// NodeCaller is the user as which the API server calls nodes.
	NodeCaller = "system:setpoint:apiserver"
)

// nodeRole has the rules of Kubernetes 1.34, in its order.
func nodeRole() []rbacv1.PolicyRule {
	return rules(
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews subjectaccessreviews"),
		allow(read, "core", "services"),
		allow("create get list watch", "core", "nodes"),
		allow("patch update", "core", "nodes/status"),
		allow("patch update", "core", "nodes"),
		allow("create patch update", "core", "events"),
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
		allow(read, "node.k8s.io", "runtimeclasses"),
		allow("get", "resource.k8s.io", "resourceclaims"),
		allow("deletecollection", "resource.k8s.io", "resourceslices"),
		allow("get", "core", "serviceaccounts"))
}

// NodeRules are the most that the Node authorizer allows, which then checks that the object is the node's own.
func NodeRules() []rbacv1.PolicyRule {
	return append(nodeRole(),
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
	s.bindAs("setpoint:node-proxier", "system:node-proxier", nodes)
	s.bindAs("setpoint:node-caller", "system:kubelet-api-admin", userNamed(NodeCaller))
}
