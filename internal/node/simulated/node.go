package simulated

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures"
	declared "k8s.io/component-helpers/nodedeclaredfeatures/types"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// A nodeIndex is the N of node-N. It determines the node's name and addresses.
type nodeIndex int

// maxNodeIndex has the last /24 in 10.128.0.0/9, a range that is clear of the usual Service ranges.
const maxNodeIndex nodeIndex = 1<<15 - 1

func (n nodeIndex) name() string { return "node-" + strconv.Itoa(int(n)) }

func (n nodeIndex) podCIDR() string { return fmt.Sprintf("10.%d.%d.0/24", 128+n/256, n%256) }

// address is in the range that RFC 2544 sets aside for tests, so it is no real machine's.
func (n nodeIndex) address() string { return fmt.Sprintf("198.18.%d.%d", n/256, n%256) }

const (
	operatingSystem = "linux"
	// runtimeScheme begins the ID of every simulated container.
	runtimeScheme = "simulated://"
)

// isNumbered reports whether the node has a name and address that Register would give it, unlike a node that a user has
// made.
func isNumbered(node *corev1.Node) bool {
	n, err := strconv.Atoi(strings.TrimPrefix(node.Name, "node-"))
	return err == nil && nodeIndex(n).name() == node.Name && nodeIndex(n).address() == internalIP(node)
}

func (n nodeIndex) node(s Settings, now metav1.Time) *corev1.Node {
	cidrs := n.podCIDRs(s.families())
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: n.name(), Labels: map[string]string{Label: "true"}},
		Spec:       corev1.NodeSpec{PodCIDR: cidrs[0], PodCIDRs: cidrs},
	}
	setDefaults(node, n.address(), s.Features, now)
	s.addIPv6Address(node)
	return node
}

// setDefaults adds the labels and status that a kubelet reports, wherever the Node has none.
func setDefaults(node *corev1.Node, address string, set features.Set, now metav1.Time) {
	status, info := &node.Status, &node.Status.NodeInfo
	node.Labels = withDefaults(node.Labels, registration.Labels(node.Name,
		cmp.Or(node.Labels[corev1.LabelOSStable], info.OperatingSystem, operatingSystem),
		cmp.Or(node.Labels[corev1.LabelArchStable], info.Architecture, runtime.GOARCH)))
	node.Annotations = withDefaults(node.Annotations, map[string]string{volumestate.ManagedAnnotation: "true"})
	status.Capacity = withDefaults(status.Capacity, withDefaults(ofUsualResources(status.Allocatable), defaultCapacity()))
	status.Allocatable = withDefaults(status.Allocatable, status.Capacity)
	for _, wanted := range []corev1.NodeAddress{
		{Type: corev1.NodeInternalIP, Address: address}, {Type: corev1.NodeHostName, Address: node.Name},
	} {
		if !slices.ContainsFunc(status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == wanted.Type }) {
			status.Addresses = append(status.Addresses, wanted)
		}
	}
	info.OperatingSystem = cmp.Or(info.OperatingSystem, node.Labels[corev1.LabelOSStable])
	info.Architecture = cmp.Or(info.Architecture, node.Labels[corev1.LabelArchStable])
	info.OSImage = cmp.Or(info.OSImage, "Setpoint simulated node")
	info.KernelVersion = cmp.Or(info.KernelVersion, "simulated")
	info.ContainerRuntimeVersion = cmp.Or(info.ContainerRuntimeVersion, runtimeScheme+"1")
	setVersion(node, set)
	setDefaultConditions(status, now)
}

// setVersion reports the cluster's version and its features. A user's node keeps a version or features of its own.
func setVersion(node *corev1.Node, set features.Set) {
	status, current := &node.Status, set.GitVersion()
	_, build, _ := strings.Cut(current, "+")
	outdated := status.NodeInfo.KubeletVersion != current && strings.HasSuffix(status.NodeInfo.KubeletVersion, "+"+build)
	if outdated || status.NodeInfo.KubeletVersion == "" {
		status.NodeInfo.KubeletVersion = current
	}
	if outdated || isNumbered(node) {
		status.NodeInfo.KubeProxyVersion = ""
		if !set.Enabled(features.DisableNodeKubeProxyVersion) {
			status.NodeInfo.KubeProxyVersion = current
		}
		status.DeclaredFeatures = nil
	}
	if status.DeclaredFeatures == nil && set.Enabled(features.NodeDeclaredFeatures) {
		status.DeclaredFeatures = nodedeclaredfeatures.DefaultFramework.DiscoverNodeFeatures(&declared.NodeConfiguration{
			FeatureGates:    gates{set},
			RuntimeFeatures: declared.RuntimeFeatures{UserNamespacesHostNetwork: true, MountOptions: true},
		})
	}
	if status.Features == nil && set.Enabled(features.SupplementalGroupsPolicy) {
		status.Features = &corev1.NodeFeatures{SupplementalGroupsPolicy: new(true)}
	}
}

// gates gives the library a Set.
type gates struct{ set features.Set }

func (g gates) Enabled(name string) bool { return g.set.Enabled(features.Feature(name)) }

// setDefaultConditions sets the conditions that are missing or Unknown to healthy. True and False stay, so that a user
// can put a node under pressure.
func setDefaultConditions(status *corev1.NodeStatus, now metav1.Time) {
	for _, condition := range registration.Healthy("the simulated node") {
		if old := registration.Condition(status, condition.Type); old == nil || old.Status == corev1.ConditionUnknown {
			registration.SetCondition(status, condition, now)
		}
	}
}

func withDefaults[M ~map[K]V, K comparable, V any](given, defaults M) M {
	all := maps.Clone(defaults)
	maps.Copy(all, given)
	return all
}

func internalIP(node *corev1.Node) string { return registration.Address(node, corev1.NodeInternalIP) }
