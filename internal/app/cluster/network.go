package cluster

import (
	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/controllers/ipam"
)

// tuning gives nodes a range in each of the families that the server has decided on, clear of the Services.
func (c *Cluster) tuning(opts Options) *builtin.Tuning {
	tuning := builtin.DefaultTuning()
	if opts.Tuning != nil {
		tuning = *opts.Tuning
	}
	services := c.server.ServiceRanges()
	tuning.NodeRanges = ipam.NodeOptions{Reserved: services.Prefixes()}
	for _, family := range services.Families() {
		tuning.NodeRanges.Ranges = append(tuning.NodeRanges.Ranges, ipam.DefaultRange(family))
	}
	return &tuning
}

// serviceNames lists what a Pod calls the server.
func (c *Cluster) serviceNames() []string {
	names := []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"}
	for _, ip := range c.server.ServiceIPs() {
		names = append(names, ip.String(), clusternet.ServerStandIn(clusternet.FamilyOf(ip)).String())
	}
	return names
}
