package translate

import (
	"strings"
	"testing"
)

func TestTheNamesOfAPod(t *testing.T) {
	for _, test := range []struct{ spec, kernel, hosts string }{
		{"", "p", "p"},
		{"hostname: h, subdomain: s", "h", "h.s.ns.svc.cluster.local\th"},
		{"subdomain: s, setHostnameAsFQDN: true", "p.s.ns.svc.cluster.local", "p.s.ns.svc.cluster.local\tp"},
		{"hostnameOverride: db.example.com", "db.example.com", "db.example.com"},
		{"hostnameOverride: db, hostname: h, subdomain: s", "db", "db"},
		{"hostnameOverride: " + strings.Repeat("a.", 31) + "aa", strings.Repeat("a.", 31) + "aa", strings.Repeat("a.", 31) + "aa"},
	} {
		pod := podWith(t, test.spec, "")
		sandbox, err := machine.Sandbox(pod, 0, "/logs", Resolver{})
		expect(t, test.spec, sandbox.GetHostname(), err, test.kernel)
		_, names, _ := strings.Cut(string(Hosts(pod, "10.0.0.2", nil)), "10.0.0.2\t")
		expect(t, test.spec+" in /etc/hosts", names, nil, test.hosts+"\n")
	}
}
