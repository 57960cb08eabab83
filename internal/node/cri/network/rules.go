package network

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const (
	table = "ip setpoint"
	// removeTable adds the table first, so that it does not fail if there is none.
	removeTable = "add table " + table + "\ndelete table " + table + "\n"

	// mark is the bit that marks a packet for masquerading. It is kube-proxy's, so CNI plugins avoid it.
	mark       = "0x4000"
	masquerade = "meta mark set meta mark | " + mark
)

// Rules are the content of the agent's table: the lines of each chain, and the names of the sets for session affinity.
type Rules struct {
	chains map[string][]string
	sets   map[string]bool
}

func (r Rules) add(chain, format string, args ...any) {
	r.chains[chain] = append(r.chains[chain], fmt.Sprintf(format, args...))
}

// addWithSet adds a rule whose format takes the items as an anonymous set. It adds nothing if there are none, because
// nftables has no syntax for an empty set.
func addWithSet[T any](r Rules, chain, format string, items []T) {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	if len(items) > 0 {
		r.add(chain, format, "{ "+strings.Join(texts, ", ")+" }")
	}
}

// Rules renders the plan.
func (p Plan) Rules() Rules {
	r := Rules{map[string][]string{"services": nil, "mark-unless-pod": nil}, map[string]bool{}}
	for _, hook := range []string{"prerouting", "output"} {
		r.add(hook, "type nat hook %s priority -100;", hook)
		r.add(hook, "jump services")
	}
	var byAddress, onNode []string
	hairpins := map[string]bool{}
	for _, f := range p.forwardings {
		if f.address.IsValid() {
			byAddress = append(byAddress, fmt.Sprintf("%s . %s . %d : goto %s", f.address, f.protocol, f.port, f.frontend))
		} else {
			onNode = append(onNode, fmt.Sprintf("%s . %d : goto %s", f.protocol, f.port, f.frontend))
		}
		for _, backend := range f.local {
			hairpins[fmt.Sprintf("%s . %[1]s", backend.Addr())] = true
		}
		p.addFrontend(r, f)
	}
	addWithSet(r, "services", "ip daddr . meta l4proto . th dport vmap %s", byAddress)
	addWithSet(r, "services",
		"ip daddr != { 127.0.0.0/8, "+Address.String()+" } fib daddr type local meta l4proto . th dport vmap %s", onNode)
	addWithSet(r, "services", "ip daddr %s goto refuse", p.clusterIPs())
	r.add("refuse", "meta l4proto tcp reject with tcp reset")
	r.add("refuse", "reject")
	addWithSet(r, "mark-unless-pod", "ip saddr %s return", p.podCIDRs)
	r.add("mark-unless-pod", masquerade)

	r.add("postrouting", "type nat hook postrouting priority 100;")
	r.add("postrouting", "meta mark & %s != 0 meta mark set meta mark ^ %[1]s masquerade fully-random", mark)
	// Masquerade hairpin traffic. Otherwise a Pod that reaches itself through a Service would reply directly, from an
	// address that it did not call.
	addWithSet(r, "postrouting", "ct status dnat ip saddr . ip daddr %s masquerade", slices.Sorted(maps.Keys(hairpins)))
	if p.localCIDR.IsValid() {
		addWithSet(r, "postrouting",
			"ip saddr "+p.localCIDR.String()+" ip daddr != 224.0.0.0/4 ip daddr != %s masquerade", p.podCIDRs)
	}
	// Linux accepts packets for any local address on any interface, so Address must be blocked on the uplink.
	if p.uplink != 0 {
		r.add("input", "type filter hook input priority 0;")
		r.add("input", "iif %d ip daddr %s ct state new drop", p.uplink, Address)
	}
	return r
}

func (p Plan) addFrontend(r Rules, f forwarding) {
	chain := f.String()
	if f.sources != nil {
		addWithSet(r, chain, "ip saddr != %s drop", f.sources)
		if len(f.sources) == 0 {
			r.add(chain, "drop")
		}
	}
	if f.preserveSourceIP {
		inside := chain + "-from-inside"
		addWithSet(r, chain, "ip saddr %s goto "+inside, p.podCIDRs)
		r.add(chain, "fib saddr type local goto %s", inside)
		addLoadBalancing(r, chain, f, f.local)
		chain = inside
	}
	if f.external && !f.preserveSourceIP {
		r.add(chain, masquerade)
	} else {
		r.add(chain, "jump mark-unless-pod")
	}
	addLoadBalancing(r, chain, f, f.backends)
}

// addLoadBalancing ends a chain with rules that send a connection to one of the backends, each with the same
// probability.
func addLoadBalancing(r Rules, chain string, f forwarding, backends []netip.AddrPort) {
	sendTo := make([]string, len(backends))
	for i, backend := range backends {
		sendTo[i] = fmt.Sprintf("meta l4proto %s dnat to %s", f.protocol, backend)
		if f.affinitySeconds > 0 {
			clients := fmt.Sprintf("%s-clients-of-%s-%d", f.affinityKey, backend.Addr(), backend.Port())
			r.sets[clients] = true
			sendTo[i] = fmt.Sprintf("update @%s { ip saddr timeout %ds } %s", clients, f.affinitySeconds, sendTo[i])
			r.add(chain, "ip saddr @%s %s", clients, sendTo[i])
		}
	}
	for i, send := range sendTo {
		if left := len(sendTo) - i; left > 1 {
			send = fmt.Sprintf("numgen random mod %d 0 %s", left, send)
		}
		r.add(chain, "%s", send)
	}
	if len(backends) == 0 {
		r.add(chain, "goto refuse")
	}
}

// Script returns the transaction that replaces the old rules with these, and keeps the session affinity of the backends
// that stay. If old is the zero value, it replaces the whole table.
func (r Rules) Script(old Rules) string {
	var script strings.Builder
	if old.chains == nil {
		script.WriteString(removeTable)
	} else {
		fmt.Fprintf(&script, "flush table %s\n", table)
	}
	for _, chain := range slices.Sorted(maps.Keys(old.chains)) {
		if _, stays := r.chains[chain]; !stays {
			fmt.Fprintf(&script, "delete chain %s %s\n", table, chain)
		}
	}
	for _, set := range slices.Sorted(maps.Keys(old.sets)) {
		if !r.sets[set] {
			fmt.Fprintf(&script, "delete set %s %s\n", table, set)
		}
	}
	fmt.Fprintf(&script, "table %s {\n", table)
	for _, set := range slices.Sorted(maps.Keys(r.sets)) {
		fmt.Fprintf(&script, "\tset %s { type ipv4_addr; flags dynamic, timeout; size 65535; }\n", set)
	}
	for _, chain := range slices.Sorted(maps.Keys(r.chains)) {
		fmt.Fprintf(&script, "\tchain %s {\n", chain)
		for _, rule := range r.chains[chain] {
			fmt.Fprintf(&script, "\t\t%s\n", rule)
		}
		script.WriteString("\t}\n")
	}
	return script.String() + "}\n"
}

// Equal reports whether both have the same rules.
func (r Rules) Equal(other Rules) bool { return maps.EqualFunc(r.chains, other.chains, slices.Equal) }
