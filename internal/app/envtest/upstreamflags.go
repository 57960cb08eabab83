package envtest

import (
	"slices"
	"strconv"
	"time"
)

// These tables have each flag of kube-apiserver 1.31 to 1.34 that Setpoint does not honour, and a few of older and
// newer versions. A name that ends in ? needs no value.

// harmlessFlags change no answer that a suite can get: they are about logs, metrics, caches and tuning.
const harmlessFlags = `
	advertise-address allow-metric-labels allow-metric-labels-manifest apiserver-count
	authorization-webhook-cache-authorized-ttl authorization-webhook-cache-unauthorized-ttl authorization-webhook-version
	cloud-provider-gce-l7lb-src-cidrs cloud-provider-gce-lb-src-cidrs contention-profiling?
	coordinated-leadership-lease-duration coordinated-leadership-renew-deadline coordinated-leadership-retry-period
	debug-socket-path delete-collection-workers disabled-metrics enable-aggregator-routing? endpoint-reconciler-type
	etcd-compaction-interval etcd-count-metric-poll-period etcd-db-metric-poll-interval etcd-healthcheck-timeout
	etcd-readycheck-timeout external-hostname http2-max-streams-per-connection insecure-bind-address
	kubelet-port kubelet-preferred-address-types kubelet-read-only-port kubelet-timeout lease-reuse-duration-seconds
	livez-grace-period log-flush-frequency log-json-info-buffer-size log-json-split-stream? log-text-info-buffer-size
	log-text-split-stream? logging-format permit-address-sharing? permit-port-sharing? profiling?
	service-account-key-file show-hidden-metrics-for-version shutdown-delay-duration shutdown-send-retry-after?
	shutdown-watch-termination-grace-period storage-initialization-timeout storage-media-type v vmodule
	watch-cache? watch-cache-sizes`

// refusedFlags would change answers, unless they ask for what Setpoint does anyway.
var refusedFlags = []refusal{
	{"admission-control", only(""), "use --enable-admission-plugins"},
	{"aggregator-reject-forwarding-redirect?", is(true), "redirects of aggregated servers are always refused"},
	{"allow-privileged?", is(true), "privileged containers are always allowed"},
	{
		"authorization-config authorization-policy-file authorization-webhook-config-file", only(""),
		"the only authorizers are RBAC and Node",
	},
	{"cloud-config cloud-provider", only("", "external"), "there are no cloud providers"},
	{
		"cors-allowed-origins strict-transport-security-directives", only(""),
		"the server sets no headers for browsers",
	},
	{
		"default-not-ready-toleration-seconds default-unreachable-toleration-seconds", only("300"),
		"the default tolerations always last 300 seconds",
	},
	{"disable-http2-serving?", is(false), "HTTP/2 is always served"},
	{"egress-selector-config-file", only(""), "the server makes all its connections directly"},
	{
		"emulation-forward-compatible? runtime-config-emulation-forward-compatible?", is(false),
		"each version serves only its own APIs",
	},
	{"enable-bootstrap-token-auth?", is(true), "bootstrap tokens are always accepted"},
	{"enable-garbage-collector?", is(true), "deletes always heed their propagation policy"},
	{"enable-logs-handler?", is(false), "there is no path /logs"},
	{"encryption-provider-config-automatic-reload?", is(false), "the file is read only at a start"},
	{"etcd-servers-overrides", only(""), "all resources are kept in one place"},
	{"event-ttl", atLeast(time.Hour), "Events always last one hour"},
	{"goaway-chance max-connection-bytes-per-sec", isZero, "connections are neither throttled nor closed at random"},
	{"insecure-port", isZero, "there is no port without TLS"},
	{
		"kubelet-certificate-authority kubelet-client-certificate kubelet-client-key", only(""),
		"the server and its nodes know each other by the cluster's own authority",
	},
	{"kubernetes-service-node-port", isZero, "the Service kubernetes always has the type ClusterIP"},
	{"min-compatibility-version", only(""), "each version is compatible with the one before it"},
	{"min-request-timeout", atLeast(30 * time.Minute), "a watch without a timeout always lasts 30 to 60 minutes"},
	{"peer-advertise-ip peer-advertise-port peer-ca-file", only(""), "requests are never passed on to another replica"},
	{
		"proxy-client-cert-file proxy-client-key-file requestheader-allowed-names requestheader-client-ca-file " +
			"requestheader-extra-headers-prefix requestheader-group-headers requestheader-uid-headers " +
			"requestheader-username-headers", only(""),
		"no proxy may speak for a user, and aggregated servers find the server's own authority in the usual ConfigMap",
	},
	{"request-timeout", atLeast(time.Minute), "a request always has one minute"},
	{"service-account-extend-token-expiration?", is(true), "the tokens in Pods' volumes always outlast their hour"},
	{"service-account-jwks-uri", only(""), "the keys are always published at the server's own address"},
	{"service-account-lookup?", is(true), "a token always ends with its ServiceAccount"},
	{"service-account-max-token-expiration", isZero, "a token lasts as long as it was asked for"},
	{"service-account-signing-endpoint", only(""), "the server signs tokens itself"},
	{"storage-backend", only("", "etcd3"), "there is no other backend"},
	{"tls-cipher-suites tls-sni-cert-key", only(""), "there is one certificate, with Go's default cipher suites"},
	{"tls-min-version", only("", "VersionTLS10", "VersionTLS11", "VersionTLS12"), "TLS 1.2 is always accepted"},
	{"tracing-config-file", only(""), "the server sends no traces"},
}

// A refusal is some flags, the values of theirs that do no harm, and the reason that Setpoint cannot honour others.
type refusal struct {
	names    string
	harmless func(value string) bool
	reason   string
}

func only(values ...string) func(string) bool {
	return func(value string) bool { return slices.Contains(values, value) }
}

func is(wanted bool) func(string) bool {
	return func(value string) bool {
		given, err := strconv.ParseBool(value)
		return err == nil && given == wanted
	}
}

func isZero(value string) bool { return slices.Contains([]string{"0", "0.0", "0s"}, value) }

// atLeast lets a suite allow more time than it needs. A bare number is seconds.
func atLeast(least time.Duration) func(string) bool {
	return func(value string) bool {
		if seconds, err := strconv.Atoi(value); err == nil {
			return time.Duration(seconds)*time.Second >= least
		}
		given, err := time.ParseDuration(value)
		return err == nil && given >= least
	}
}
