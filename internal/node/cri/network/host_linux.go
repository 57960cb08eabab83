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

// linkName names a bridge without ports, which holds Address and the routes to cluster IPs. Deleting it deletes those
// too.
const linkName = "setpoint0"

// Config configures a Host.
type Config struct {
	// Owner is the node's folder. It is stored as the interface's alias, to tell this agent's interface from another's.
	Owner  string
	NodeIP netip.Addr
	// ConfDir is the runtime's folder for CNI configuration. AddressesDir is where the host-local plugin records the
	// addresses in use.
	ConfDir, AddressesDir string
	// PodNetwork allows the default configuration, and ServiceProxy the rules for Services.
	PodNetwork, ServiceProxy bool
	// APIServer is the API server's HOST:PORT.
	APIServer string
	Log       *slog.Logger
}

// A Host manages the machine's network. It is not safe for concurrent use.
type Host struct {
	Config
	link    netlink.Link
	relay   netip.AddrPort
	close   func()
	plan    Plan
	applied Rules
	// warning and thirdPartyConfig are what was last logged, so that it is not logged again.
	warning, thirdPartyConfig string
}

// Open creates the agent's interface with Address, and starts the relay to the API server. What Open and Sync set up in
// the kernel stays after Close, so that Pods keep their network.
func Open(config Config) (h *Host, err error) {
	h = &Host{Config: config, close: func() {}}
	h.link, err = ensureLink(config.Owner)
	if err != nil || !config.ServiceProxy {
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

// PodCIDR returns the range from which Pods get their addresses, or the zero value if another CNI provider assigns
// them.
func (h *Host) PodCIDR() netip.Prefix { return h.plan.localCIDR }

// Close stops the relay to the API server, and ends its connections.
func (h *Host) Close() { h.close() }

// CheckFree fails if the machine's network belongs to an agent with another folder.
func CheckFree(owner string) error {
	if link, err := netlink.LinkByName(linkName); err == nil && cmp.Or(link.Attrs().Alias, owner) != owner {
		return fmt.Errorf("this machine is a node already, with the folder %s: use that as --node-dir, "+
			"or give it to 'setpoint node reset' first", link.Attrs().Alias)
	}
	return nil
}

func ensureLink(owner string) (netlink.Link, error) {
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: linkName, TxQLen: -1}}
	if err := netlink.LinkAdd(bridge); err != nil && !errors.Is(err, os.ErrExist) {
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

// Sync brings the rules, the routes and the CNI configuration in line with the cluster. With fullSync it also restores
// the interface and the rules, which other programs may have removed.
func (h *Host) Sync(ctx context.Context, cluster Cluster, fullSync bool) (err error) {
	if fullSync {
		if h.link, err = ensureLink(h.Owner); err != nil {
			return err
		}
	}
	uplink := interfaceWith(h.NodeIP)
	thirdParty := ThirdPartyConfig(h.ConfDir)
	if h.PodNetwork && thirdParty != "" && thirdParty != h.thirdPartyConfig {
		h.Log.Warn("Pods get their network from a CNI configuration that is not Setpoint's, "+
			"so Setpoint has no routes, masquerading or host ports for them: "+
			"remove the file, or create anew the Pods that ran before it", "file", thirdParty)
	}
	h.thirdPartyConfig = thirdParty
	scope := Scope{Pods: h.PodNetwork && thirdParty == "", Services: h.ServiceProxy, Relay: h.relay, Uplink: uplink.Index}
	if err := cluster.CheckFamilies(scope); err != nil {
		return err
	}
	plan := cluster.Plan(scope)
	if scope.Pods && !plan.localCIDR.IsValid() {
		return errors.New("the node has no spec.podCIDR, which the controller nodeipam gives out")
	}
	if err := errors.Join(enableForwarding(), h.apply(ctx, plan.Rules(), fullSync)); err != nil {
		return err
	}
	// These errors are only logged, so that one unreachable node does not make this one NotReady.
	err = errors.Join(syncRoutes(plan.Routes, h.link), deleteStaleFlows(h.plan, plan))
	if err != nil && err.Error() != h.warning {
		h.warning = err.Error()
		h.Log.Warn("Part of the network is not as it should be", "err", err)
	}
	h.plan = plan
	if !scope.Pods {
		return removeConfig(h.ConfDir)
	}
	return writeConfig(h.ConfDir, plan.localCIDR, cmp.Or(uplink.MTU, 1500), h.AddressesDir)
}

func (h *Host) apply(ctx context.Context, rules Rules, evenIfEqual bool) error {
	if rules.Equal(h.applied) && !evenIfEqual {
		return nil
	}
	err := runScript(ctx, rules.Script(h.applied))
	if err != nil { // somebody else has changed the table, so replace all of it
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
