package defaultroles

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/setpoint/setpoint/internal/api/features"
)

// addUserRoles adds the roles for people. The rules in this file are upstream's, in its order.
func (s *Set) addUserRoles() {
	s.clusterRole("cluster-admin", Everything()...)
	s.bind("cluster-admin", groupNamed("system:masters"))

	s.clusterRole("system:basic-user",
		allow("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
		allow("create", "authentication.k8s.io", "selfsubjectreviews"))
	s.bind("system:basic-user", groupNamed("system:authenticated"))

	s.clusterRole("system:discovery",
		allowPaths("get", "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/"))
	s.bind("system:discovery", groupNamed("system:authenticated"))

	s.clusterRole("system:public-info-viewer", allowPaths("get", "/healthz /livez /readyz /version /version/"))
	s.bind("system:public-info-viewer", groupNamed("system:authenticated"), groupNamed("system:unauthenticated"))

	coreEvents := s.words("events", features.EventsGroupInUserRoles, false)
	viewing := s.clusterRole("system:aggregate-to-view",
		allow(read, "core", `configmaps endpoints persistentvolumeclaims persistentvolumeclaims/status pods replicationcontrollers
			replicationcontrollers/scale serviceaccounts services services/status`),
		allow(read, "core", "bindings"+coreEvents+` limitranges namespaces/status pods/log pods/status
			replicationcontrollers/status resourcequotas resourcequotas/status`),
		allow(read, "core", "namespaces"),
		s.with(allow(read, "core events.k8s.io", "events"), features.EventsGroupInUserRoles),
		allow(read, "discovery.k8s.io", "endpointslices"),
		allow(read, "apps", `controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status
			replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status`),
		allow(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
		allow(read, "batch", "cronjobs cronjobs/status jobs jobs/status"),
		allow(read, "extensions",
			`daemonsets daemonsets/status deployments deployments/scale deployments/status ingresses ingresses/status
			networkpolicies replicasets replicasets/scale replicasets/status replicationcontrollers/scale`),
		allow(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
		allow(read, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
		s.with(allow(read, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"), features.DynamicResourceAllocation, features.ClaimsInUserRoles))

	editing := s.clusterRole("system:aggregate-to-edit",
		allow(read, "core", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
		allow("impersonate", "core", "serviceaccounts"),
		allow(write, "core", "pods pods/attach pods/exec pods/portforward pods/proxy"),
		allow("create", "core", "pods/eviction"),
		allow(write, "core", "configmaps"+coreEvents+` persistentvolumeclaims replicationcontrollers
			replicationcontrollers/scale secrets serviceaccounts services services/proxy`),
		allow("create", "core", "serviceaccounts/token"),
		s.with(allow(write, "core events.k8s.io", "events"), features.EventsGroupInUserRoles),
		allow(write, "apps",
			`daemonsets deployments deployments/rollback deployments/scale replicasets replicasets/scale statefulsets
			statefulsets/scale`),
		allow(write, "autoscaling", "horizontalpodautoscalers"),
		allow(write, "batch", "cronjobs jobs"),
		allow(write, "extensions",
			`daemonsets deployments deployments/rollback deployments/scale ingresses networkpolicies replicasets
			replicasets/scale replicationcontrollers/scale`),
		allow(write, "policy", "poddisruptionbudgets"),
		allow(write, "networking.k8s.io", "ingresses networkpolicies"),
		allow(readWrite, "coordination.k8s.io", "leases"),
		s.with(allow(write, "resource.k8s.io", "resourceclaims resourceclaimtemplates"), features.DynamicResourceAllocation, features.ClaimsInUserRoles))

	administering := s.clusterRole("system:aggregate-to-admin",
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews"),
		allow(readWrite, "rbac.authorization.k8s.io", "rolebindings roles"))

	view := s.aggregate("view", viewing)
	edit := s.aggregate("edit", editing, view)
	s.aggregate("admin", edit, administering)
}

// addSystemRoles adds the roles for upstream's programs and for add-ons.
func (s *Set) addSystemRoles() {
	s.clusterRole("system:auth-delegator",
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"))

	s.clusterRole("system:certificates.k8s.io:certificatesigningrequests:nodeclient",
		allow("create", "certificates.k8s.io", "certificatesigningrequests/nodeclient"))

	s.clusterRole("system:certificates.k8s.io:certificatesigningrequests:selfnodeclient",
		allow("create", "certificates.k8s.io", "certificatesigningrequests/selfnodeclient"))

	s.clusterRole("system:certificates.k8s.io:kube-apiserver-client-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client"))

	s.clusterRole("system:certificates.k8s.io:kube-apiserver-client-kubelet-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client-kubelet"))

	s.clusterRole("system:certificates.k8s.io:kubelet-serving-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kubelet-serving"))

	s.clusterRole("system:certificates.k8s.io:legacy-unknown-approver",
		allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/legacy-unknown"))

	if s.features.Enabled(features.ClusterTrustBundle) {
		s.clusterRole("system:cluster-trust-bundle-discovery", allow(read, "certificates.k8s.io", "clustertrustbundles"))
		s.bind("system:cluster-trust-bundle-discovery", groupNamed("system:serviceaccounts"))
	}

	s.clusterRole("system:heapster",
		allow(read, "core", "events namespaces nodes pods"),
		allow(read, "extensions", "deployments"))

	s.clusterRole("system:kube-aggregator", allow(read, "core", "endpoints services"))

	s.clusterRole("system:kube-controller-manager",
		allow("create patch update", "core events.k8s.io", "events"),
		allow("create", "coordination.k8s.io", "leases"),
		allow("get update", "coordination.k8s.io", "leases", "kube-controller-manager"),
		allow("create", "core", "secrets serviceaccounts"),
		allow("delete", "core", "secrets"),
		allow("get", "core", "configmaps namespaces secrets serviceaccounts"),
		allow("update", "core", "secrets serviceaccounts"),
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		allow("list watch", "*", "*"),
		allow("create", "core", "serviceaccounts/token"))
	s.bind("system:kube-controller-manager", userNamed("system:kube-controller-manager"))

	s.clusterRole("system:kube-dns", allow("list watch", "core", "endpoints services"))
	s.bind("system:kube-dns", systemAccount("kube-dns"))

	s.clusterRole("system:kube-scheduler",
		allow("create patch update", "core events.k8s.io", "events"),
		allow("create", "coordination.k8s.io", "leases"),
		allow("get list update watch", "coordination.k8s.io", "leases", "kube-scheduler"),
		allow(readWrite, "coordination.k8s.io", "leasecandidates"),
		allow(read, "core", "nodes"),
		allow("delete get list watch", "core", "pods"),
		allow("create", "core", "bindings pods/binding"),
		allow("patch update", "core", "pods/status"),
		allow(read, "core", "replicationcontrollers services"),
		allow(read, "apps extensions", "replicasets"),
		allow(read, "apps", "statefulsets"),
		allow(read, "policy", "poddisruptionbudgets"),
		allow(read, "core", "persistentvolumeclaims persistentvolumes"),
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		allow(read, "storage.k8s.io", "csinodes"),
		s.with(allow(read, "storage.k8s.io", "volumeattachments"), features.SchedulerReadsAttachments),
		allow(read, "core", "namespaces"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow(read, "storage.k8s.io", "csistoragecapacities"),
		s.with(allow(read, "resource.k8s.io", "deviceclasses"), features.DynamicResourceAllocation),
		s.with(allow("get list patch update watch", "resource.k8s.io", "resourceclaims"), features.DynamicResourceAllocation),
		s.with(allow("get list patch update watch", "resource.k8s.io", "resourceclaims/status"), features.DynamicResourceAllocation),
		s.with(allow("update", "core", "pods/finalizers"), features.DynamicResourceAllocation),
		s.with(allow(read, "resource.k8s.io", "resourceslices"), features.DynamicResourceAllocation),
		s.with(allow("create delete", "resource.k8s.io", "resourceclaims"), features.DRAExtendedResource),
		s.with(allow(read, "resource.k8s.io", "devicetaintrules"), features.DRADeviceTaints),
		s.with(allow("patch update", "resource.k8s.io", "resourceclaims/binding"),
			features.DRAResourceClaimGranularStatusAuthorization))
	s.bind("system:kube-scheduler", userNamed("system:kube-scheduler"))

	s.clusterRole("system:kubelet-api-admin",
		allow(read, "core", "nodes"),
		allow("proxy", "core", "nodes"),
		allow("*", "core", "nodes/log nodes/metrics nodes/proxy nodes/stats"),
		s.with(allow("*", "core", "nodes/configz nodes/healthz nodes/pods"), features.KubeletFineGrainedAuthz))

	s.clusterRole("system:monitoring",
		allowPaths("get", s.words("/flagz", features.ComponentFlagz, true)+
			"/healthz /healthz/* /livez /livez/* /metrics /metrics/slis /readyz /readyz/*"+
			s.words("/statusz", features.ComponentStatusz, true)),
		s.with(allow("get", "core", "nodes/metrics"), features.MonitoringReadsNodes))
	s.bind("system:monitoring", groupNamed("system:monitoring"))

	s.clusterRole("system:node", s.nodeRole()...)
	s.bind("system:node")

	s.clusterRole("system:node-bootstrapper", allow("create get list watch", "certificates.k8s.io", "certificatesigningrequests"))

	s.clusterRole("system:node-problem-detector",
		allow("get", "core", "nodes"),
		allow("patch", "core", "nodes/status"),
		allow("create patch update", "core events.k8s.io", "events"))

	s.clusterRole("system:node-proxier",
		allow("list watch", "core", "endpoints services"),
		allow(read, "core", "nodes"),
		allow("create patch update", "core events.k8s.io", "events"),
		s.with(allow("list watch", "networking.k8s.io", "servicecidrs"), features.MultiCIDRServiceAllocator),
		allow("list watch", "discovery.k8s.io", "endpointslices"))
	s.bind("system:node-proxier", userNamed("system:kube-proxy"))

	s.clusterRole("system:persistent-volume-provisioner",
		allow("create delete get list watch", "core", "persistentvolumes"),
		allow("get list update watch", "core", "persistentvolumeclaims"),
		allow(read, "storage.k8s.io", "storageclasses"),
		allow("watch", "core", "events"),
		allow("create patch update", "core events.k8s.io", "events"))

	s.clusterRole("system:service-account-issuer-discovery",
		allowPaths("get",
			"/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/"))
	s.bind("system:service-account-issuer-discovery", groupNamed("system:serviceaccounts"))

	s.clusterRole("system:volume-scheduler",
		allow("get list patch update watch", "core", "persistentvolumes"),
		allow(read, "storage.k8s.io", "storageclasses"),
		allow("get list patch update watch", "core", "persistentvolumeclaims"))
	s.bind("system:volume-scheduler", userNamed("system:kube-scheduler"))
}

func (s *Set) addNamespacedRoles() {
	manager, scheduler := userNamed("system:kube-controller-manager"), userNamed("system:kube-scheduler")
	s.systemRole("extension-apiserver-authentication-reader", "system::extension-apiserver-authentication-reader",
		rules(allow(read, "core", "configmaps", "extension-apiserver-authentication")), manager, scheduler)

	leaderLocking := func(program string, subjects ...rbacv1.Subject) {
		name := "system::leader-locking-" + program
		s.systemRole(name, name, rules(
			allow("watch", "core", "configmaps"),
			allow("get update", "core", "configmaps", program),
			allow("create get list update watch", "coordination.k8s.io", "leases"),
			allow("create get list update watch", "coordination.k8s.io", "leasecandidates"),
		), subjects...)
	}
	leaderLocking("kube-controller-manager", manager,
		systemAccount("kube-controller-manager"), systemAccount("leader-election-controller"))
	leaderLocking("kube-scheduler", scheduler, systemAccount("kube-scheduler"))
}
