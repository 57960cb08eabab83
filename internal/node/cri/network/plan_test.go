package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// clusterWith has three nodes, of which the last is simulated, and a Service with the fields and the endpoints.
func clusterWith(t *testing.T, service, endpoints string) (c Cluster) {
	t.Helper()
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, `{nodes: [
	    {metadata: {name: here}, spec: {podCIDRs: [10.0.1.0/24]}},
	    {metadata: {name: there}, spec: {podCIDRs: [10.0.2.0/24]}, status: {addresses: [{type: InternalIP, address: 192.0.2.2}]}},
	    {metadata: {name: made-up, labels: {setpoint.dev/simulated: "true"}},
	  spec: {podCIDRs: [10.0.3.0/24]}, status: {addresses: [{type: InternalIP, address: 198.18.0.1}]}}],
	  services: [{metadata: {name: kubernetes, namespace: default},
	  spec: {clusterIPs: [10.96.0.1], ports: [{port: 443, protocol: TCP}]}},
	    {metadata: {name: s}, status: {loadBalancer: {ingress: [{ip: 192.0.2.9}]}},
	  spec: {clusterIPs: [10.96.0.2], ports: [{port: 80, nodePort: 30000, protocol: TCP}], %s}}],
	  slices: [{metadata: {labels: {kubernetes.io/service-name: s}}, ports: [{port: 8080}], endpoints: [%s]}]}`,
		service, endpoints), &c); err != nil {
		t.Fatal(err)
	}
	c.Node = c.Nodes[0]
	return c
}

var everything = Scope{Pods: true, Services: true, Relay: netip.MustParseAddrPort("169.254.96.10:4000")}

func TestWhereAConnectionGoes(t *testing.T) {
	const (
		here, there = "{addresses: [10.0.1.2], nodeName: here}", "{addresses: [10.0.2.2], nodeName: there}"
		draining    = "{addresses: [10.0.2.3], conditions: {ready: false, serving: true, terminating: true}}"
		clusterIP   = "ip-10.96.0.2-tcp-80"
	)
	for _, test := range [][4]string{
		{
			"", there + "," + here + "," + here + "," + draining, clusterIP,
			"jump mark-unless-pod; numgen random mod 2 0 to 10.0.1.2:8080; to 10.0.2.2:8080",
		},
		{"", draining, clusterIP, "jump mark-unless-pod; to 10.0.2.3:8080"},
		{
			"", "{addresses: [10.0.3.2], nodeName: made-up}, {addresses: ['1.1.1.1; flush ruleset']}, {addresses: " +
				"[10.0.2.4], conditions: {ready: false}}", clusterIP, "jump mark-unless-pod; goto refuse",
		},
		{"internalTrafficPolicy: Local", there + "," + here, clusterIP, "jump mark-unless-pod; to 10.0.1.2:8080"},
		{"internalTrafficPolicy: Local", there, "node-tcp-30000", masquerade + "; to 10.0.2.2:8080"},
		{"externalTrafficPolicy: Local", there + "," + here, "node-tcp-30000",
			"ip saddr { 10.0.1.0/24, 10.0.2.0/24 } goto node-tcp-30000-from-inside; " +
				"fib saddr type local goto node-tcp-30000-from-inside; to 10.0.1.2:8080"},
		{
			"loadBalancerSourceRanges: [10.1.0.0/16, ' 10.0.0.0/8', '::/0']", here, "ip-192.0.2.9-tcp-80",
			"ip saddr != { 10.0.0.0/8 } drop; " + masquerade + "; to 10.0.1.2:8080",
		},
		{"loadBalancerSourceRanges: ['::/0']", here, "ip-192.0.2.9-tcp-80", "drop; " + masquerade + "; to 10.0.1.2:8080"},
		{"externalIPs: [10.96.0.2]", here, clusterIP, "jump mark-unless-pod; to 10.0.1.2:8080"},
		{"", "", "ip-10.96.0.1-tcp-443", "jump mark-unless-pod; to 169.254.96.10:4000"},
	} {
		rules := clusterWith(t, test[0], test[1]).Plan(everything).Rules()
		got := strings.ReplaceAll(strings.Join(rules.chains[test[2]], "; "), "meta l4proto tcp dnat ", "")
		if got != test[3] {
			t.Errorf("%s with %s, at %s:\n got %s\nwant %s", test[0], test[1], test[2], got, test[3])
		}
	}
}

func TestTheServersStandInLeadsToTheRelay(t *testing.T) {
	c := clusterWith(t, "", "{addresses: [198.19.127.1]}")
	c.Slices[0].Namespace, c.Slices[0].Labels["kubernetes.io/service-name"] = "default", "kubernetes"
	chains := c.Plan(everything).Rules().chains
	for _, chain := range []string{"ip-10.96.0.1-tcp-443", "ip-198.19.127.1-tcp-8080"} {
		if got := strings.Join(chains[chain], "; "); !strings.HasSuffix(got, "to 169.254.96.10:4000") {
			t.Errorf("%s: got %q", chain, got)
		}
	}
}

func TestIPv6IsRefusedUnlessOthersRouteIt(t *testing.T) {
	dualStack, ipv6 := clusterWith(t, "", ""), clusterWith(t, "", "")
	if err := ipv6.CheckFamilies(everything); err != nil {
		t.Errorf("with IPv4: %v", err)
	}
	dualStack.Node.Spec.PodCIDRs = append(dualStack.Node.Spec.PodCIDRs, "fd00::/64")
	ipv6.Services[0].Spec.ClusterIP = "fd00:96::1"
	for cause, c := range map[string]Cluster{"fd00::/64": dualStack, "fd00:96::1": ipv6} {
		if err := c.CheckFamilies(everything); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal of %s", err, cause)
		}
		if err := c.CheckFamilies(Scope{}); err != nil {
			t.Errorf("with another CNI provider and proxy: %v", err)
		}
	}
}

func TestRoutesFollowTheScope(t *testing.T) {
	for scope, want := range map[Scope]string{
		everything:       "map[10.0.2.0/24:192.0.2.2 10.96.0.1/32:invalid IP 10.96.0.2/32:invalid IP]",
		{Pods: true}:     "map[10.0.2.0/24:192.0.2.2]",
		{Services: true}: "map[10.96.0.1/32:invalid IP 10.96.0.2/32:invalid IP]",
	} {
		routes := map[string]string{}
		for destination, gateway := range clusterWith(t, "", "").Plan(scope).Routes {
			routes[destination.String()] = gateway.String()
		}
		if got := fmt.Sprint(routes); got != want {
			t.Errorf("%+v: got %s, want %s", scope, got, want)
		}
	}
}

func TestAnUpdateKeepsTheSessionAffinityOfRemainingBackends(t *testing.T) {
	rules := func(endpoints string) Rules {
		return clusterWith(t, "sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}",
			endpoints).Plan(everything).Rules()
	}
	old := rules("{addresses: [10.0.1.2]}, {addresses: [10.0.1.3]}")
	before, _, _ := strings.Cut(rules("{addresses: [10.0.1.2]}").Script(old), "table ip setpoint {")
	if want := "flush table ip setpoint\ndelete set ip setpoint ip-10.96.0.2-tcp-80-clients-of-10.0.1.3-8080\n"; before != want {
		t.Errorf("the script begins with %q, want %q", before, want)
	}
}
