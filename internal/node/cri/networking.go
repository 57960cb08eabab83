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
	// fullSyncInterval is how long the rules can be missing after a firewall has flushed them.
	fullSyncInterval = 30 * time.Second
)

// hostResolver reads /etc/resolv.conf. It is not cached, because it changes when a laptop moves. Without a nameserver
// it uses loopback, as a C library does.
func hostResolver() translate.Resolver {
	text, _ := os.ReadFile("/etc/resolv.conf")
	resolver := translate.ParseResolver(text)
	if len(resolver.Servers) == 0 {
		resolver.Servers = []string{"127.0.0.1"}
	}
	return resolver
}

// networkLoop keeps the nftables rules, the routes and the DNS records in sync with the cluster. dnsServer is nil if
// another program has the DNS port.
func (a *Agent) networkLoop(ctx context.Context, host *network.Host, dnsServer *clusterdns.Server) {
	var lastFullSync time.Time
	for delay := time.Duration(0); a.caches.networkTrigger.wait(ctx, delay); {
		began := time.Now()
		cluster := network.Cluster{
			Nodes:    a.caches.nodes.list(),
			Services: a.caches.services.list(),
			Slices:   a.caches.slices.list(),
			Pods:     a.caches.pods.list(),
		}
		err := errNodeDeleted
		if node, found := a.caches.nodes.get(a.Name()); found {
			cluster.Node = node
			fullSync := time.Since(lastFullSync) >= fullSyncInterval
			err = host.Sync(ctx, cluster, fullSync)
			if fullSync && err == nil {
				lastFullSync = began
			}
		}
		// DNS comes after the rules, so that no name resolves to an address that is not routed yet.
		if dnsServer != nil {
			dnsServer.Update(clusterdns.NewZone(cluster.Services, cluster.Slices), upstreams())
		}
		if old := a.health.network.Swap(&err); (*old == nil) != (err == nil) {
			a.caches.statusTrigger.fire()
		}
		if old := a.health.podCIDR.Swap(new(host.PodCIDR())); *old != host.PodCIDR() {
			a.caches.podTrigger.fire()
		}
		delay = time.Until(lastFullSync.Add(fullSyncInterval))
		if err != nil {
			delay = time.Second
		}
		// Pausing for as long as the sync took keeps this loop under half a core, however busy the cluster is.
		sleep(ctx, time.Since(began))
	}
}

func upstreams() (servers []netip.AddrPort) {
	for _, server := range hostResolver().Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, netip.AddrPortFrom(address, dnsPort))
		}
	}
	return servers
}
