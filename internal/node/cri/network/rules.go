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
	// removeTable does not fail if there is none.
	removeTable = "add table " + table + "\ndelete table " + table + "\n"

	// mark is the bit of a packet that is to get the node's address. It is kube-proxy's, which CNI plugins keep clear of.
	mark       = "0x4000"
	masquerade = "meta mark set meta mark | " + mark
)

// Rules are the content of the table: the lines of each chain, and the sets in which the kernel notes clients.
type Rules struct {
	chains map[string][]string
	sets   map[string]bool
}

func (r Rules) add(chain, format string, args ...any) {
	r.chains[chain] = append(r.chains[chain], fmt.Sprintf(format, args...))
}

// among adds a rule whose format takes a set, unless that is empty, which nftables has no way to write.
func among[T any](r Rules, chain, format string, items []T) {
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
			byAddress = append(byAddress, fmt.Sprintf("%s . %s . %d : goto %s", f.address, f.protocol, f.port, f.door))
		} else {
			onNode = append(onNode, fmt.Sprintf("%s . %d : goto %s", f.protocol, f.port, f.door))
		}
		for _, backend := range f.local {
			hairpins[fmt.Sprintf("%s . %[1]s", backend.Addr())] = true
		}
		p.addDoor(r, f)
	}
	among(r, "services", "ip daddr . meta l4proto . th dport vmap %s", byAddress)
	among(r, "services", "ip daddr != { 127.0.0.0/8, "+Address.String()+" } fib daddr type local meta l4proto . th dport vmap %s", onNode)
	among(r, "services", "ip daddr %s goto refuse", p.clusterIPs())
	r.add("refuse", "meta l4proto tcp reject with tcp reset")
	r.add("refuse", "reject")
	among(r, "mark-unless-pod", "ip saddr %s return", p.pods)
	r.add("mark-unless-pod", masquerade)

	r.add("postrouting", "type nat hook postrouting priority 100;")
	r.add("postrouting", "meta mark & %s != 0 meta mark set meta mark ^ %[1]s masquerade fully-random", mark)
	// A Pod that is sent to itself would answer itself, from an address that it did not call.
	among(r, "postrouting", "ct status dnat ip saddr . ip daddr %s masquerade", slices.Sorted(maps.Keys(hairpins)))
	if p.own.IsValid() {
		among(r, "postrouting", "ip saddr "+p.own.String()+" ip daddr != 224.0.0.0/4 ip daddr != %s masquerade", p.pods)
	}
	if p.uplink != 0 { // Linux answers for any of its addresses on any interface
		r.add("input", "type filter hook input priority 0;")
		r.add("input", "iif %d ip daddr %s ct state new drop", p.uplink, Address)
	}
	return r
}

func (p Plan) addDoor(r Rules, f forwarding) {
	chain := f.String()
	if f.sources != nil {
		if among(r, chain, "ip saddr != %s drop", f.sources); len(f.sources) == 0 {
			r.add(chain, "drop")
		}
	}
	if f.keepsSource {
		inside := chain + "-from-inside"
		among(r, chain, "ip saddr %s goto "+inside, p.pods)
		r.add(chain, "fib saddr type local goto %s", inside)
		addChoice(r, chain, f, f.local)
		chain = inside
	}
	if f.external && !f.keepsSource {
		r.add(chain, masquerade)
	} else {
		r.add(chain, "jump mark-unless-pod")
	}
	addChoice(r, chain, f, f.backends)
}

// addChoice ends a chain by sending a connection to one of the backends, each with the same chance.
func addChoice(r Rules, chain string, f forwarding, backends []netip.AddrPort) {
	sendTo := make([]string, len(backends))
	for i, backend := range backends {
		sendTo[i] = fmt.Sprintf("meta l4proto %s dnat to %s", f.protocol, backend)
		if f.stickySeconds > 0 {
			clients := fmt.Sprintf("%s-clients-of-%s-%d", f.memory, backend.Addr(), backend.Port())
			r.sets[clients] = true
			sendTo[i] = fmt.Sprintf("update @%s { ip saddr timeout %ds } %s", clients, f.stickySeconds, sendTo[i])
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

// Script returns the transaction that replaces the old rules with these, and keeps what is in the sets that stay.
// If the old are the zero value, it replaces whatever is in the table.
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

// Equal reports whether there is nothing to replace.
func (r Rules) Equal(other Rules) bool { return maps.EqualFunc(r.chains, other.chains, slices.Equal) }
