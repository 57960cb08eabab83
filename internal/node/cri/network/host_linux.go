package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
)

// linkName is that of a bridge without ports. It holds Address and the routes to cluster IPs, and goes with them.
const linkName = "setpoint0"

// Config says how a Host is to be kept.
type Config struct {
	// Owner tells this agent's interface from another's.
	Owner  string
	NodeIP netip.Addr
	// ConfDir is the runtime's for CNI, and AddressesDir where the default configuration notes what it has given out.
	ConfDir, AddressesDir string
	// PodNetwork allows the default configuration, and ServiceProxy the rules for Services.
	PodNetwork, ServiceProxy bool
	// APIServer is its HOST:PORT.
	APIServer string
	Log       *slog.Logger
}

// A Host is the machine's network. One goroutine at a time may use it.
type Host struct {
	Config
	link    netlink.Link
	relay   netip.AddrPort
	close   func()
	plan    Plan
	applied Rules
	// warning is the last, which is not repeated. Nor is the one about foreignConfig.
	warning, foreignConfig string
}

// Open gives the machine Address. What Open and Sync make stays after Close, so that Pods go on talking.
func Open(config Config) (h *Host, err error) {
	h = &Host{Config: config, close: func() {}}
	if h.link, err = ensureLink(config.Owner); err != nil || !config.ServiceProxy {
		return h, err
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(Address, 0).String())
	if err != nil {
		return nil, err
	}
	h.relay = netip.MustParseAddrPort(listener.Addr().String())
	ctx, cancel := context.WithCancel(context.Background())
	var relaying sync.WaitGroup
	relaying.Go(func() { relay(ctx, listener, config.APIServer) })
	h.close = func() { cancel(); _ = listener.Close(); relaying.Wait() }
	return h, nil
}

// PodRange is that from which Pods get their addresses, or the zero value if that is another CNI's business.
func (h *Host) PodRange() netip.Prefix { return h.plan.own }

// Close ends the connections that pass through this process.
func (h *Host) Close() { h.close() }

// CheckFree fails if the machine's network is another agent's.
func CheckFree(owner string) error {
	if link, err := netlink.LinkByName(linkName); err == nil && cmp.Or(link.Attrs().Alias, owner) != owner {
		return fmt.Errorf("this machine is a node already, with the folder %s: use that as --node-dir, or give it to 'setpoint node reset' first", link.Attrs().Alias)
	}
	return nil
}

func ensureLink(owner string) (netlink.Link, error) {
	if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: linkName, TxQLen: -1}}); err != nil && !errors.Is(err, os.ErrExist) {
		return nil, fmt.Errorf("cannot create the interface %s: %w", linkName, err)
	}
	link, err := netlink.LinkByName(linkName)
	if err != nil {
		return nil, err
	}
	return link, errors.Join(
		netlink.LinkSetAlias(link, owner), netlink.LinkSetUp(link),
		netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(Address, Address.BitLen()))}))
}

// Sync makes the machine follow the cluster. With thorough it also repairs what others may have removed.
func (h *Host) Sync(ctx context.Context, cluster Cluster, thorough bool) (err error) {
	if thorough {
		if h.link, err = ensureLink(h.Owner); err != nil {
			return err
		}
	}
	uplink := interfaceWith(h.NodeIP)
	foreign := ForeignConfig(h.ConfDir)
	if h.PodNetwork && foreign != "" && foreign != h.foreignConfig {
		h.Log.Warn("Pods get their network from a CNI configuration that is not Setpoint's, so Setpoint has no routes, masquerading "+
			"or host ports for them: remove the file, or create anew the Pods that ran before it", "file", foreign)
	}
	h.foreignConfig = foreign
	duties := Duties{Pods: h.PodNetwork && foreign == "", Services: h.ServiceProxy, Relay: h.relay, Uplink: uplink.Index}
	plan := cluster.Plan(duties)
	if duties.Pods && !plan.own.IsValid() {
		return errors.New("the node has no spec.podCIDR, which the controller nodeipam gives out")
	}
	if err := errors.Join(enableForwarding(), h.apply(ctx, plan.Rules(), thorough)); err != nil {
		return err
	}
	// One node that is out of reach is no reason to give up the others.
	if err := errors.Join(syncRoutes(plan.Routes, h.link), forgetStaleFlows(h.plan, plan)); err != nil && err.Error() != h.warning {
		h.warning = err.Error()
		h.Log.Warn("Part of the network is not as it should be", "err", err)
	}
	if h.plan = plan; !duties.Pods {
		return removeConfig(h.ConfDir)
	}
	return writeConfig(h.ConfDir, plan.own, cmp.Or(uplink.MTU, 1500), h.AddressesDir)
}

func (h *Host) apply(ctx context.Context, rules Rules, evenIfEqual bool) error {
	if rules.Equal(h.applied) && !evenIfEqual {
		return nil
	}
	err := runScript(ctx, rules.Script(h.applied))
	if err != nil { // the table is not as it was left
		err = runScript(ctx, rules.Script(Rules{}))
	}
	if err == nil {
		h.applied = rules
	}
	return err
}

func enableForwarding() error {
	const setting = "/proc/sys/net/ipv4/ip_forward"
	if value, _ := os.ReadFile(setting); string(value) == "1\n" {
		return nil
	}
	return os.WriteFile(setting, []byte("1"), 0)
}

// Reset removes the owner's configuration, rules, routes and interface. Forwarding stays on, since others may need it by now.
func Reset(ctx context.Context, owner, confDir string) error {
	if CheckFree(owner) != nil {
		return nil
	}
	err := errors.Join(removeConfig(confDir), runScript(ctx, removeTable), syncRoutes(nil, nil))
	if link, missing := netlink.LinkByName(linkName); missing == nil && err == nil {
		return netlink.LinkDel(link)
	}
	return err
}
