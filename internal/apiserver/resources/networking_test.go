package resources_test

import (
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestNetworkingKindsNameTheWrongFields(t *testing.T) {
	const backend = `backend: {service: {name: web, port: {number: 80}}}`
	expectRefusals(t, []struct{ manifest, want string }{
		{inGroup("networking", "Ingress",
			`spec: {rules: [{host: '*.example.com', http: {paths: [{path: /, pathType: Prefix, `+backend+`}]}}]}`), ""},
		{inGroup("networking", "Ingress",
			`spec: {rules: [{host: 192.0.2.1, http: {paths: [{path: /a/.., pathType: Exact, backend: {}}]}}]}`),
			"spec.rules[0].host spec.rules[0].http.paths[0].backend spec.rules[0].http.paths[0].path"},
		{inGroup("networking", "IngressClass",
			`spec: {controller: example.com/edge, parameters: {kind: A, name: a, namespace: a}}`), "spec.parameters.namespace"},
		{inGroup("networking", "NetworkPolicy",
			`spec: {egress: [{ports: [{port: dns, endPort: 9}], to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/8]}}]}]}`),
			"spec.egress[0].ports[0].endPort spec.egress[0].to[0].ipBlock.except[0]"},
		{inGroup("networking", "IPAddress", `spec: {}`), "metadata.generateName metadata.name spec.parentRef"},
		{inGroup("networking", "ServiceCIDR", `spec: {cidrs: [10.0.0.0/24, 10.1.0.0/24]}`), "spec.cidrs"},
	})
}

func TestServiceCIDRCanOnlyGainAFamily(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, step := range []struct{ ranges, want string }{
			{"10.97.0.0/16", "spec.cidrs[0]"},
			{"10.96.0.0/16 10.97.0.0/16", "spec.cidrs"},
			{"10.96.0.0/16 2001:db8::/112", ""},
			{"10.96.0.0/16", "spec.cidrs"},
		} {
			_, err := clustertest.TryEdit(c, "kubernetes", "", func(cidr *networkingv1.ServiceCIDR) {
				cidr.Spec.CIDRs = strings.Fields(step.ranges)
			})
			if refused(err) != step.want {
				t.Errorf("%s: refused %q, want %q", step.ranges, refused(err), step.want)
			}
		}
	})
}
