package main

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// Upstream's remaining flags are all known, so that its command lines parse. One that is harmless to
// ignore says that it has no effect. One that would change what happens to the cluster is refused.

// An ignoredFlags is some of upstream's flags that have no effect here, and the reason that they share.
// A name that ends in ? needs no value.
type ignoredFlags struct {
	names, reason string
	// allowed, if not nil, has the only values with which the program may start.
	allowed []string
}

var commonIgnoredFlags = []ignoredFlags{
	{names: "emulated-version", reason: "the controllers follow the version that the API server reports"},
	{names: "kube-api-content-type", reason: "built-in kinds always travel as protobuf"},
	{names: "cert-dir tls-sni-cert-key", reason: "the one serving certificate is --tls-cert-file, or else made in memory"},
	{
		names: "disable-http2-serving? http2-max-streams-per-connection permit-address-sharing? " +
			"permit-port-sharing? contention-profiling?",
		reason: "the port for probes and metrics has no such setting",
	},
	{
		names: "requestheader-client-ca-file requestheader-allowed-names requestheader-username-headers " +
			"requestheader-uid-headers requestheader-group-headers requestheader-extra-headers-prefix",
		reason: "callers are known by a token or a client certificate, and no proxy may speak for them",
	},
	{
		names: "authentication-skip-lookup? authentication-tolerate-lookup-failure? " +
			"authentication-token-webhook-cache-ttl authorization-webhook-cache-authorized-ttl " +
			"authorization-webhook-cache-unauthorized-ttl",
		reason: "a failed lookup never stops the start, and verdicts on callers last 10 s",
	},
	{
		names:  "allow-metric-labels allow-metric-labels-manifest disabled-metrics show-hidden-metrics-for-version",
		reason: "all metrics are always served",
	},
	{
		names: "vmodule log-flush-frequency log-json-info-buffer-size log-json-split-stream? " +
			"log-text-info-buffer-size log-text-split-stream?",
		reason: "the log has one level, and goes to stderr unbuffered",
	},
	{names: "leader-elect-resource-lock", reason: "the lock is always a Lease", allowed: []string{"leases"}},
}

var managerIgnoredFlags = []ignoredFlags{
	{
		names: "cluster-name cloud-config configure-cloud-routes? route-reconciliation-period " +
			"external-cloud-volume-plugin",
		reason: "there are no cloud controllers",
	},
	{names: "cloud-provider", reason: "there are no cloud controllers", allowed: []string{"", "external"}},
	{names: "cidr-allocator-type", reason: "node ranges always come from --cluster-cidr", allowed: []string{"RangeAllocator"}},
	{names: "enable-leader-migration?", reason: "leader migration is not supported", allowed: []string{"false"}},
	{names: "leader-migration-config", reason: "leader migration is not supported"},
	{names: "controller-start-interval", reason: "each controller starts as soon as what it reads is cached"},
	{
		names: "endpoint-updates-batch-period endpointslice-updates-batch-period " +
			"mirroring-endpointslice-updates-batch-period",
		reason: "endpoints are updated at once",
	},
	{names: "mirroring-max-endpoints-per-subset", reason: "the limit is always 1,000"},
	{names: "enable-hostpath-provisioner?", reason: "there are no in-tree volume plugins", allowed: []string{"false"}},
	{
		names: "enable-dynamic-provisioning? flex-volume-plugin-dir pv-recycler-increment-timeout-nfs " +
			"pv-recycler-minimum-timeout-hostpath pv-recycler-minimum-timeout-nfs " +
			"pv-recycler-pod-template-filepath-hostpath " +
			"pv-recycler-pod-template-filepath-nfs pv-recycler-timeout-increment-hostpath",
		reason: "there are no in-tree volume plugins",
	},
}

var schedulerIgnoredFlags = []ignoredFlags{
	{
		names: "write-config-to", reason: "a configuration is only read, with --config",
		allowed: []string{""},
	},
	{
		names:  "pod-max-in-unschedulable-pods-duration",
		reason: "a Pod is tried again when something changes that could make it fit",
	},
}

func (f ignoredFlags) each(do func(name string, needsValue bool)) {
	for name := range strings.FieldsSeq(f.names) {
		name, bare := strings.CutSuffix(name, "?")
		do(name, !bare)
	}
}

// declareIgnored declares the flags, and hides them from help, which would otherwise be mostly about what is not there.
func declareIgnored(all []ignoredFlags) *pflag.FlagSet {
	flags := newFlagSet("")
	for _, f := range all {
		f.each(func(name string, needsValue bool) {
			flags.String(name, "", "")
			flag := flags.Lookup(name)
			flag.Hidden = true
			if !needsValue {
				flag.NoOptDefVal = "true"
			}
		})
	}
	return flags
}

// checkIgnored refuses or logs the flags that were given.
func checkIgnored(all []ignoredFlags, flags *pflag.FlagSet, log *slog.Logger) (refusal error) {
	for _, f := range all {
		f.each(func(name string, _ bool) {
			switch flag := flags.Lookup(name); {
			case !flag.Changed:
			case f.allowed == nil:
				log.Warn("A flag has no effect here", "flag", "--"+name, "because", f.reason)
			case !slices.Contains(f.allowed, flag.Value.String()):
				refusal = fmt.Errorf("--%s=%q is not supported: %s", name, flag.Value, f.reason)
			}
		})
	}
	return refusal
}
