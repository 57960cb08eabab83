package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/auth/token"
	"github.com/setpoint/setpoint/internal/controllers/autoscaler"
	"github.com/setpoint/setpoint/internal/controllers/certificate"
	"github.com/setpoint/setpoint/internal/controllers/cronjob"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/deployment"
	"github.com/setpoint/setpoint/internal/controllers/disruption"
	"github.com/setpoint/setpoint/internal/controllers/endpoints"
	"github.com/setpoint/setpoint/internal/controllers/ephemeralvolume"
	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/controllers/ipam"
	"github.com/setpoint/setpoint/internal/controllers/job"
	"github.com/setpoint/setpoint/internal/controllers/namespace"
	"github.com/setpoint/setpoint/internal/controllers/nodelifecycle"
	"github.com/setpoint/setpoint/internal/controllers/podgc"
	"github.com/setpoint/setpoint/internal/controllers/protection"
	"github.com/setpoint/setpoint/internal/controllers/provisioner"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/controllers/resourcequota"
	"github.com/setpoint/setpoint/internal/controllers/roleaggregation"
	"github.com/setpoint/setpoint/internal/controllers/serviceaccount"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/controllers/tainteviction"
	"github.com/setpoint/setpoint/internal/controllers/ttlafterfinished"
	"github.com/setpoint/setpoint/internal/controllers/volumebinder"
	"github.com/setpoint/setpoint/internal/scheduler"
)

// A switchable controller goes by both of upstream's names for it. It has one runner for each kind that it plans.
type switchable struct {
	name, longName string
	runners        []control.Runner
}

// named takes the short name from the first runner.
func named(longName string, runners ...control.Runner) switchable {
	id, _ := runners[0].Describe()
	return switchable{id.Name, longName, runners}
}

// builtIn lists the controllers by name. With zero keys they can be described, but not run.
func builtIn(k keys) []switchable {
	var rootCA []byte
	if k.authority != nil {
		rootCA = k.authority.CertificatePEM()
	}
	signToken := func(account *corev1.ServiceAccount, secret string) (string, error) {
		return token.ForSecret(k.signingKey, account, secret)
	}
	signing := certificate.SignerOptions{Certify: k.authority.Certify, Lifetime: certificate.DefaultLifetime}
	all := []switchable{
		named("certificatesigningrequest-approving-controller", certificate.Approver),
		named("certificatesigningrequest-cleaner-controller", certificate.Cleaner),
		named("certificatesigningrequest-signing-controller", certificate.Signer(signing)),
		named("clusterrole-aggregation-controller", roleaggregation.Controller),
		named("cronjob-controller", cronjob.Controller),
		named("daemonset-controller", daemonset.Controller),
		named("deployment-controller", deployment.Controller),
		named("disruption-controller", disruption.Controller, disruption.StaleTargets),
		named("endpoints-controller", endpoints.Legacy, endpoints.LegacyCleaner),
		named("endpointslice-controller", endpoints.Slices(endpoints.SliceOptions{})),
		named("endpointslice-mirroring-controller", endpoints.Mirroring),
		named("ephemeral-volume-controller", ephemeralvolume.Controller),
		named("garbage-collector-controller", garbagecollector.Controller),
		named("horizontal-pod-autoscaler-controller", autoscaler.New(autoscaler.DefaultOptions())),
		named("job-controller", job.Controller, job.Untracker),
		named("kube-scheduler", scheduler.Controller),
		named("namespace-controller", namespace.Controller),
		named("node-ipam-controller", ipam.Nodes(ipam.NodeOptions{})),
		named("node-lifecycle-controller", nodelifecycle.Runners(nodelifecycle.Options{})...),
		named("persistentvolume-binder-controller", volumebinder.Claims, volumebinder.Volumes),
		named("persistentvolume-protection-controller", protection.Volumes),
		named("persistentvolumeclaim-protection-controller", protection.Claims),
		named("pod-garbage-collector-controller", podgc.Runners(podgc.Options{})...),
		named("replicaset-controller", replicaset.Controller),
		named("replicationcontroller-controller", replicaset.ReplicationController),
		named("resourcequota-controller", resourcequota.Controller),
		named("root-ca-certificate-publisher-controller", serviceaccount.RootCAPublisher(rootCA)),
		named("service-lb-controller", ipam.LoadBalancers(ipam.LoadBalancerOptions{})),
		named("serviceaccount-controller", serviceaccount.Controller),
		named("serviceaccount-token-controller", serviceaccount.Tokens(signToken, rootCA)),
		named("simulated-provisioner-controller", provisioner.DefaultClass, provisioner.Claims, provisioner.Volumes),
		named("statefulset-controller", statefulset.Controller),
		named("taint-eviction-controller", tainteviction.Controller),
		named("ttl-after-finished-controller", ttlafterfinished.Controller),
		named("volumeattributesclass-protection-controller", protection.AttributesClasses),
	}
	slices.SortFunc(all, func(a, b switchable) int { return strings.Compare(a.name, b.name) })
	return all
}

// absent has the short and long names of upstream's controllers that have no counterpart here.
var absent = []string{
	"attachdetach", "persistentvolume-attach-detach-controller",
	"bootstrapsigner", "bootstrap-signer-controller",
	"cloud-node-lifecycle", "cloud-node-lifecycle-controller",
	"device-taint-eviction-controller",
	"kube-apiserver-serving-clustertrustbundle-publisher-controller",
	"legacy-service-account-token-cleaner", "legacy-serviceaccount-token-cleaner-controller",
	"persistentvolume-expander", "persistentvolume-expander-controller",
	"podcertificaterequest-cleaner-controller",
	"resource-claim-controller", "resourceclaim-controller",
	"route", "node-route-controller",
	"selinux-warning-controller",
	"service-cidr-controller",
	"storage-version-gc", "storageversion-garbage-collector-controller",
	"storage-version-migrator-controller",
	"tokencleaner", "token-cleaner-controller",
	"ttl", "ttl-controller",
	"validatingadmissionpolicy-status-controller",
}
