// Package builtin lists the controllers that Setpoint comes with. It decides which of them a command line
// means, and how each is tuned.
package builtin

import (
	"crypto"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/auth/token"
	"github.com/setpoint/setpoint/internal/controllers/attachdetach"
	"github.com/setpoint/setpoint/internal/controllers/autoscaler"
	"github.com/setpoint/setpoint/internal/controllers/bootstraptoken"
	"github.com/setpoint/setpoint/internal/controllers/certificate"
	"github.com/setpoint/setpoint/internal/controllers/cronjob"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/deployment"
	"github.com/setpoint/setpoint/internal/controllers/devicetainteviction"
	"github.com/setpoint/setpoint/internal/controllers/disruption"
	"github.com/setpoint/setpoint/internal/controllers/endpoints"
	"github.com/setpoint/setpoint/internal/controllers/ephemeralvolume"
	"github.com/setpoint/setpoint/internal/controllers/garbagecollector"
	"github.com/setpoint/setpoint/internal/controllers/ipam"
	"github.com/setpoint/setpoint/internal/controllers/job"
	"github.com/setpoint/setpoint/internal/controllers/namespace"
	"github.com/setpoint/setpoint/internal/controllers/nodelifecycle"
	"github.com/setpoint/setpoint/internal/controllers/nodettl"
	"github.com/setpoint/setpoint/internal/controllers/podgc"
	"github.com/setpoint/setpoint/internal/controllers/policystatus"
	"github.com/setpoint/setpoint/internal/controllers/protection"
	"github.com/setpoint/setpoint/internal/controllers/provisioner"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/controllers/resourceclaim"
	"github.com/setpoint/setpoint/internal/controllers/resourcequota"
	"github.com/setpoint/setpoint/internal/controllers/roleaggregation"
	"github.com/setpoint/setpoint/internal/controllers/serviceaccount"
	"github.com/setpoint/setpoint/internal/controllers/servicecidr"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/controllers/tainteviction"
	"github.com/setpoint/setpoint/internal/controllers/ttlafterfinished"
	"github.com/setpoint/setpoint/internal/controllers/volumebinder"
	"github.com/setpoint/setpoint/internal/controllers/volumeexpander"
	"github.com/setpoint/setpoint/internal/scheduler"
)

// Scheduler is the name of the one controller that upstream keeps in a program of its own.
const Scheduler = "scheduler"

// A Controller is what one name in --controllers switches on or off. It has a runner for each kind that it plans.
type Controller struct {
	// Name and LongName are both upstream's.
	Name, LongName string
	// Account is the ServiceAccount in kube-system to which upstream gives its rights, or "" if it has none.
	Account string
	Runners []control.Runner

	optIn bool   // "*" leaves it out
	lacks string // the flags without which it cannot run
}

// Config is what the controllers are made from. With the zero value they can be described, but not run.
type Config struct {
	// Features are the cluster's.
	Features features.Set
	// Tuning is nil for DefaultTuning.
	Tuning *Tuning
	// RootCA is what Pods trust the API server by, in PEM.
	RootCA []byte
	// TokenKey signs the tokens in Secrets.
	TokenKey crypto.Signer
	// Signers answer signing requests, by the signer's name.
	Signers map[string]certificate.Certify
	// Standalone says that the controllers run without Setpoint's API server, against any cluster. Nothing is
	// simulated, and keys may be missing.
	Standalone bool
}

// named takes the short name from the first runner.
func named(longName, account string, runners ...control.Runner) Controller {
	id, _ := runners[0].Describe()
	return Controller{Name: id.Name, LongName: longName, Account: account, Runners: runners}
}

func (c Controller) onlyByName(optIn bool) Controller {
	c.optIn = optIn
	return c
}

func (c Controller) needs(what string, has bool) Controller {
	if !has {
		c.lacks = what
	}
	return c
}

// idleWithout keeps the name of a controller whose kind the cluster does not serve, and runs nothing under it.
func (c Controller) idleWithout(kind control.Resource, has features.Set) Controller {
	if !has.Serves(kind.GroupVersion(), kind.Resource) {
		c.Runners = nil
	}
	return c
}

// All lists the controllers by name.
func All(c Config) []Controller {
	t := c.tuning()
	signToken := func(account *corev1.ServiceAccount, secret string) (string, error) {
		return token.ForSecret(c.TokenKey, account, secret)
	}
	all := []Controller{
		named("bootstrap-signer-controller", "bootstrap-signer", bootstraptoken.Signer).onlyByName(true),
		named("certificatesigningrequest-approving-controller", "certificate-controller", certificate.Approver),
		named("certificatesigningrequest-cleaner-controller", "certificate-controller", certificate.Cleaner),
		named("certificatesigningrequest-signing-controller", "certificate-controller",
			certificate.Signer(certificate.SignerOptions{Signers: c.Signers, Lifetime: t.CertificateLifetime})).
			needs("--cluster-signing-cert-file and --cluster-signing-key-file", !c.Standalone || len(c.Signers) > 0),
		named("clusterrole-aggregation-controller", "clusterrole-aggregation-controller", roleaggregation.Controller),
		named("cronjob-controller", "cronjob-controller", cronjob.Controller),
		named("daemonset-controller", "daemon-set-controller", daemonset.Controller),
		named("deployment-controller", "deployment-controller", deployment.Controller),
		named("device-taint-eviction-controller", "device-taint-eviction-controller",
			devicetainteviction.Pods, devicetainteviction.Rules),
		named("disruption-controller", "disruption-controller", disruption.Controller, disruption.StaleTargets),
		named("endpoints-controller", "endpoint-controller", endpoints.Legacy, endpoints.LegacyCleaner),
		named("endpointslice-controller", "endpointslice-controller", endpoints.Slices(t.Slices)),
		named("endpointslice-mirroring-controller", "endpointslicemirroring-controller", endpoints.Mirroring),
		named("ephemeral-volume-controller", "ephemeral-volume-controller", ephemeralvolume.Controller),
		named("garbage-collector-controller", "generic-garbage-collector", garbagecollector.Controller).
			needs("--enable-garbage-collector", t.CollectGarbage),
		named("horizontal-pod-autoscaler-controller", "horizontal-pod-autoscaler", autoscaler.New(t.Autoscaler, c.Features)),
		named("job-controller", "job-controller", job.New(c.Features), job.Untracker),
		named("kube-apiserver-serving-clustertrustbundle-publisher-controller",
			"kube-apiserver-serving-clustertrustbundle-publisher", certificate.TrustBundlePublisher(c.RootCA)).
			needs("--root-ca-file", !c.Standalone || len(c.RootCA) > 0).idleWithout(kinds.ClusterTrustBundles.Resource, c.Features),
		named("kube-scheduler", "", scheduler.New(t.Scheduler, c.Features)).onlyByName(c.Standalone),
		named("legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner",
			serviceaccount.TokenCleaner(t.TokenCleanUpPeriod)),
		named("local-provisioner-controller", "local-provisioner", provisioner.Local()...).onlyByName(c.Standalone),
		named("namespace-controller", "namespace-controller", namespace.Controller),
		named("node-ipam-controller", "node-controller", ipam.Nodes(t.NodeRanges)).
			needs("--allocate-node-cidrs", !c.Standalone || len(t.NodeRanges.Ranges) > 0),
		named("node-lifecycle-controller", "node-controller", nodelifecycle.Runners(t.Nodes)...),
		named("persistentvolume-attach-detach-controller", "attachdetach-controller", attachdetach.Runners(t.Attaching)...),
		named("persistentvolume-binder-controller", "persistent-volume-binder", volumebinder.Claims, volumebinder.Volumes),
		named("persistentvolume-expander-controller", "expand-controller", volumeexpander.Controller),
		named("persistentvolume-protection-controller", "pv-protection-controller", protection.Volumes),
		named("persistentvolumeclaim-protection-controller", "pvc-protection-controller",
			protection.ClaimRunners(c.Features)...),
		named("pod-garbage-collector-controller", "pod-garbage-collector", podgc.Runners(t.Pods)...),
		named("podcertificaterequest-cleaner-controller", "podcertificaterequestcleaner", certificate.PodRequestCleaner).
			idleWithout(kinds.PodCertificateRequests.Resource, c.Features),
		named("replicaset-controller", "replicaset-controller", replicaset.Controller),
		named("replicationcontroller-controller", "replication-controller", replicaset.ReplicationController),
		named("resourceclaim-controller", "resource-claim-controller", resourceclaim.Pods, resourceclaim.Claims),
		named("resourcequota-controller", "resourcequota-controller", resourcequota.Controller),
		named("root-ca-certificate-publisher-controller", "root-ca-cert-publisher", serviceaccount.RootCAPublisher(c.RootCA)).
			needs("--root-ca-file", !c.Standalone || len(c.RootCA) > 0),
		named("service-cidr-controller", "service-cidrs-controller", servicecidr.Controller).
			needs("a server with ServiceCIDRs",
				c.Standalone || c.Features.Serves(networkingv1.SchemeGroupVersion, "servicecidrs")),
		named("service-lb-controller", "service-controller",
			ipam.LoadBalancers(ipam.LoadBalancerOptions{})).onlyByName(c.Standalone),
		named("serviceaccount-controller", "service-account-controller", serviceaccount.Controller),
		named("serviceaccount-token-controller", "", serviceaccount.Tokens(signToken, c.RootCA), serviceaccount.TokenReferences).
			needs("--service-account-private-key-file", !c.Standalone || c.TokenKey != nil),
		named("simulated-provisioner-controller", "simulated-provisioner", provisioner.Simulated()...).onlyByName(c.Standalone),
		named("statefulset-controller", "statefulset-controller", statefulset.Controller),
		named("taint-eviction-controller", "node-controller", tainteviction.Controller),
		named("token-cleaner-controller", "token-cleaner", bootstraptoken.Cleaner).onlyByName(true),
		named("ttl-after-finished-controller", "ttl-after-finished-controller", ttlafterfinished.Controller),
		named("ttl-controller", "ttl-controller", nodettl.Controller),
		named("validatingadmissionpolicy-status-controller", "validatingadmissionpolicy-status-controller",
			policystatus.Controller),
		named("volumeattributesclass-protection-controller", "volumeattributesclass-protection-controller",
			protection.AttributesClasses),
	}
	slices.SortFunc(all, func(a, b Controller) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Names lists what a selection can switch.
func Names() (names []string) {
	for _, c := range All(Config{}) {
		names = append(names, c.Name)
	}
	return names
}

// unimplemented has upstream's controllers that have no counterpart here, each with its short name first if it has one.
var unimplemented = [][]string{
	{"cloud-node-lifecycle", "cloud-node-lifecycle-controller"},
	{"evictionrequest-controller"},
	{"podgroup-protection-controller"},
	{"resourcepoolstatusrequest-controller"},
	{"route", "node-route-controller"},
	{"selinux-warning-controller"},
	{"storage-version-gc", "storageversion-garbage-collector-controller"},
	{"storage-version-migrator-controller"},
}

// unimplementedName returns the first name of an unimplemented controller, or "".
func unimplementedName(name string) string {
	for _, names := range unimplemented {
		if slices.Contains(names, name) {
			return names[0]
		}
	}
	return ""
}

// IsUnimplemented reports whether a name is that of one of upstream's controllers that has no counterpart here.
func IsUnimplemented(name string) bool { return unimplementedName(name) != "" }
