package cri

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Config configures the node agent.
type Config struct {
	Name   string
	Labels map[string]string
	// Dir is the node's folder.
	Dir string
	// RuntimeEndpoint, NodeIP, Listen and CNIConfDir are detected if they are zero.
	RuntimeEndpoint string
	NodeIP          netip.Addr
	Listen          string
	CNIConfDir      string
	// CgroupRoot is the cgroup under which the agent creates the parent cgroup of all containers.
	CgroupRoot string
	// PodNetwork allows a default CNI configuration, and ServiceProxy has the agent route Services.
	PodNetwork, ServiceProxy bool
	// ClusterDNS is the DNS server that Pods use. If it is zero, they use the agent's own.
	ClusterDNS netip.Addr
	Log        *slog.Logger
}

// Validate checks the settings, without looking at the machine.
func (c Config) Validate() error {
	// The name is also the value of the hostname label, by which PersistentVolumes and DaemonSets select the node.
	if problems := append(content.IsDNS1123Subdomain(c.Name), content.IsLabelValue(c.Name)...); len(problems) > 0 {
		return fmt.Errorf("%q cannot be a node's name, which has up to 63 lowercase letters, digits, "+
			"dashes and dots: give one with --node-name", c.Name)
	}
	switch {
	case c.NodeIP.IsValid() && (!c.NodeIP.Is4() || !c.NodeIP.IsGlobalUnicast()):
		return fmt.Errorf("--node-ip %s is not an IPv4 address that others can reach", c.NodeIP)
	case !strings.HasPrefix(c.CgroupRoot, "/"):
		return fmt.Errorf("--cgroup-root %q does not begin with /", c.CgroupRoot)
	}
	return metav1validation.ValidateLabels(c.Labels, field.NewPath("--node-labels")).ToAggregate()
}

// Removed describes what Reset has done.
type Removed struct {
	// WasNode is false if the folder was never a node's, and nothing was touched.
	WasNode       bool
	Pods, Volumes int
	// FolderStays says that volumes, or files that are not the agent's, are still in it.
	FolderStays bool
}
