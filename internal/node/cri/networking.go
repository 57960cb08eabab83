//go:build linux

package cri

import (
	"context"
	"net/netip"
	"os"
	"time"

	"github.com/setpoint/setpoint/internal/node/cri/clusterdns"
	"github.com/setpoint/setpoint/internal/node/cri/network"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

const (
	dnsPort = 53
	// repairInterval is how long the rules can be missing after a firewall has flushed them.
	repairInterval = 30 * time.Second
)

// machineResolver is read each time, since a laptop's changes. Without the file, a C library asks loopback.
func machineResolver() translate.Resolver {
	text, _ := os.ReadFile("/etc/resolv.conf")
	resolver := translate.ParseResolver(text)
	if len(resolver.Servers) == 0 {
		resolver.Servers = []string{"127.0.0.1"}
	}
	return resolver
}

// keepNetwork has the rules, the routes and the names follow the cluster. There are no names if another server has the port.
func (a *Agent) keepNetwork(ctx context.Context, host *network.Host, names *clusterdns.Server) {
	var repaired time.Time
	for delay := time.Duration(0); a.known.forNetwork.await(ctx, delay); {
		began := time.Now()
		cluster := network.Cluster{Nodes: a.known.nodes.all(), Services: a.known.services.all(), Slices: a.known.slices.all(), Pods: a.known.pods.all()}
		err, found := errNodeDeleted, false
		if cluster.Node, found = a.known.nodes.get(a.Name()); found {
			thorough := time.Since(repaired) >= repairInterval
			if err = host.Sync(ctx, cluster, thorough); thorough && err == nil {
				repaired = began
			}
		}
		if names != nil { // second, so that a name does not lead to an address that leads nowhere
			names.Update(clusterdns.NewZone(cluster.Services, cluster.Slices), upstreams())
		}
		if old := a.health.network.Swap(&err); (*old == nil) != (err == nil) {
			a.known.forStatus.ring()
		}
		if old := a.health.podRange.Swap(new(host.PodRange())); *old != host.PodRange() {
			a.known.forPods.ring()
		}
		if delay = time.Until(repaired.Add(repairInterval)); err != nil {
			delay = time.Second
		}
		bell(nil).await(ctx, time.Since(began)) // at most half a core, however busy the cluster is
	}
}

func upstreams() (servers []netip.AddrPort) {
	for _, server := range machineResolver().Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, netip.AddrPortFrom(address, dnsPort))
		}
	}
	return servers
}
