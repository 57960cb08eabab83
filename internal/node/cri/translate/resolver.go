package translate

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A C library reads at most this many nameservers and search domains.
const maxServers, maxSearches = 3, 32

// A Resolver is the content of a resolv.conf.
type Resolver struct{ Servers, Searches, Options []string }

// ParseResolver parses a resolv.conf. It skips the lines that it does not know, as a C library does.
func ParseResolver(text []byte) (r Resolver) {
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			r.Servers = append(r.Servers, words[1])
		case "search":
			r.Searches = slices.DeleteFunc(words[1:], func(domain string) bool { return domain == "." })
		case "options":
			r.Options = append(r.Options, words[1:]...)
		}
	}
	return r
}

func (m Machine) resolverOf(pod *corev1.Pod, machine Resolver) *runtimeapi.DNSConfig {
	var r Resolver
	switch policy := pod.Spec.DNSPolicy; {
	case policy == corev1.DNSNone:
	case policy == corev1.DNSClusterFirstWithHostNet, policy == corev1.DNSClusterFirst && !pod.Spec.HostNetwork:
		searches := []string{pod.Namespace + ".svc." + ClusterDomain, "svc." + ClusterDomain, ClusterDomain}
		r = Resolver{[]string{m.ClusterDNS.String()}, append(searches, machine.Searches...), []string{"ndots:5"}}
	default:
		r = Resolver{slices.Clone(machine.Servers), slices.Clone(machine.Searches), slices.Clone(machine.Options)}
		for i, server := range r.Servers {
			// A Pod cannot reach the machine's loopback address, so the agent forwards its queries.
			if address, err := netip.ParseAddr(server); err == nil && address.IsLoopback() && !pod.Spec.HostNetwork {
				r.Servers[i] = m.Forwarder.String()
			}
		}
	}
	if own := pod.Spec.DNSConfig; own != nil {
		r.Servers, r.Searches = append(r.Servers, own.Nameservers...), append(r.Searches, own.Searches...)
		for _, option := range own.Options {
			r.Options = slices.DeleteFunc(r.Options, func(old string) bool {
				return strings.Split(old, ":")[0] == option.Name
			})
			r.Options = append(r.Options, option.Name)
			if option.Value != nil {
				r.Options[len(r.Options)-1] += ":" + *option.Value
			}
		}
	}
	return &runtimeapi.DNSConfig{
		Servers: firstDistinct(r.Servers, maxServers), Searches: firstDistinct(r.Searches, maxSearches), Options: r.Options,
	}
}

func firstDistinct(all []string, limit int) (first []string) {
	for _, item := range all {
		if len(first) < limit && !slices.Contains(first, item) {
			first = append(first, item)
		}
	}
	return first
}
