package clusterdns_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/node/cri/clusterdns"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, zone clusterdns.Zone, upstreams ...netip.AddrPort) netip.AddrPort {
	t.Helper()
	return start(t, zone, upstreams...).Address()
}

func start(t *testing.T, zone clusterdns.Zone, upstreams ...netip.AddrPort) *clusterdns.Server {
	t.Helper()
	anyPort := netip.MustParseAddrPort("127.0.0.1:0")
	server, err := clusterdns.Listen(anyPort)
	for tries := 0; err != nil && tries < 10; tries++ { // the port that was free for TCP can be taken for UDP
		server, err = clusterdns.Listen(anyPort)
	}
	must(t, err)
	server.Update(zone, upstreams)
	ctx, cancel := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(ctx) })
	t.Cleanup(func() { cancel(); serving.Wait() })
	return server
}

func ask(t *testing.T, network string, server netip.AddrPort, question string) *dns.Msg {
	t.Helper()
	recordType, name, _ := strings.Cut(question, " ")
	name = strings.Replace(name, "~", ".ns.svc.cluster.local", 1) + "."
	query := new(dns.Msg).SetQuestion(name, dns.StringToType[recordType])
	reply, _, err := (&dns.Client{Net: network, Timeout: time.Minute}).Exchange(query, server.String())
	must(t, err)
	return reply
}

func TestAnUpstreamWithoutEDNSIsRetriedAndCached(t *testing.T) {
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	record, err := dns.NewRR("example.test. 600 A 192.0.2.7")
	must(t, err)
	var answered atomic.Int32
	var serving sync.WaitGroup
	serving.Go(func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcodeFormatError(query)
			if query.IsEdns0() == nil {
				answered.Add(1)
				reply.SetReply(query).Answer = []dns.RR{record}
			}
			_ = w.WriteMsg(reply)
		}))
	})
	defer serving.Wait()
	defer packets.Close()
	upstream := netip.MustParseAddrPort(packets.LocalAddr().String())
	server := start(t, nil, upstream)
	for _, name := range []string{"example.test", "EXAMPLE.test"} {
		if reply := ask(t, "udp", server.Address(), "A "+name); len(reply.Answer) != 1 ||
			reply.Answer[0].Header().Name != name+"." {
			t.Errorf("%s: got %v", name, reply)
		}
		server.Update(nil, []netip.AddrPort{upstream}) // as at any change of a Service
	}
	if answered.Load() != 1 {
		t.Errorf("the upstream has answered %d times", answered.Load())
	}
	server.Update(nil, nil)
	if reply := ask(t, "udp", server.Address(), "A example.test"); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("with other upstreams: got %v", reply)
	}
}

func TestAnswers(t *testing.T) {
	var services []*corev1.Service
	var endpoints []*discoveryv1.EndpointSlice
	must(t, yaml.UnmarshalStrict([]byte(`[
	  {metadata: {name: web, namespace: ns}, spec: {clusterIPs: [10.96.0.5], ports: [{name: http, port: 80, protocol: TCP}]}},
	  {metadata: {name: db, namespace: ns}, spec: {clusterIP: None}}, {metadata: {name: many, namespace: ns}, spec: `+
		`{clusterIP: None}},
	  {metadata: {name: out, namespace: ns}, spec: {type: ExternalName, externalName: example.test}},
	  {metadata: {name: ring, namespace: ns}, spec: {type: ExternalName, externalName: ring.ns.svc.cluster.local}}]`),
		&services))
	must(t, yaml.UnmarshalStrict([]byte(`[{metadata: {namespace: ns, labels: {kubernetes.io/service-name: db}},
	  ports: [{name: sql, port: 5432}],
	  endpoints: [{addresses: [10.0.0.1], hostname: db-0}, {addresses: [10.0.0.2]},
	  {addresses: [10.0.0.3], hostname: db-2, conditions: {ready: false}}]},
	  {metadata: {namespace: ns, labels: {kubernetes.io/service-name: many}}}]`), &endpoints))
	for i := range 100 {
		endpoints[1].Endpoints = append(endpoints[1].Endpoints,
			discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.0.1.", i)}})
	}
	outside, err := dns.NewRR("example.test. 60 A 192.0.2.7")
	must(t, err)
	server := serve(t, clusterdns.NewZone(services, endpoints), serve(t, clusterdns.Zone{}),
		serve(t, clusterdns.Zone{"example.test.": {outside}}))

	for question, want := range map[string]string{
		"A WEB~":                          "10.96.0.5",
		"AAAA web~":                       "NOERROR",
		"A none~":                         "NXDOMAIN",
		"A ns.svc.cluster.local":          "NOERROR",
		"SRV _http._tcp.web~":             "0 100 80 web~.",
		"A db~":                           "10.0.0.1, 10.0.0.2",
		"A db-0.db~":                      "10.0.0.1",
		"A 10-0-0-2.db~":                  "10.0.0.2",
		"A db-2.db~":                      "NXDOMAIN",
		"SRV db~":                         "0 100 5432 10-0-0-2.db~., 0 100 5432 db-0.db~.",
		"PTR 1.0.0.10.in-addr.arpa":       "db-0.db~.",
		"PTR 5.0.96.10.in-addr.arpa":      "web~.",
		"A 10-1-2-3.ns.pod.cluster.local": "10.1.2.3",
		"TXT dns-version.cluster.local":   `"1.1.0"`,
		"A example.test":                  "192.0.2.7",
		"A out~":                          "192.0.2.7, example.test.",
		"A unknown.test":                  "SERVFAIL",
		"A ring~":                         "SERVFAIL",
	} {
		reply := ask(t, "udp", server, question)
		var data []string
		for _, record := range reply.Answer {
			data = append(data, strings.Replace(strings.TrimPrefix(record.String(), record.Header().String()),
				".ns.svc.cluster.local", "~", 1))
		}
		slices.Sort(data)
		if len(data) == 0 || reply.Rcode != dns.RcodeSuccess {
			data = []string{dns.RcodeToString[reply.Rcode]}
		}
		if got := strings.Join(data, ", "); got != want {
			t.Errorf("%s: got %s, want %s", question, got, want)
		}
	}
	if short, whole := ask(t, "udp", server, "A many~"), ask(t, "tcp", server, "A many~"); !short.Truncated ||
		len(whole.Answer) != 100 {
		t.Errorf("of 100 records, UDP says truncated=%t and TCP gives %d", short.Truncated, len(whole.Answer))
	}
}
