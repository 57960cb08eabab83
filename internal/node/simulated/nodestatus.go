package simulated

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// nodeStatus completes the labels and status of a simulated node that a user has made, has allocatable follow
// capacity, and makes a node Ready again after it was marked unreachable.
func (s Settings) nodeStatus() control.Runner {
	return control.Controller[*corev1.Node]{
		Identity: identity("simulated-reporter"),
		For:      kinds.Nodes,
		Uses:     []control.Access{kinds.Nodes.Read(control.Update)},
		When:     IsResponsive,
		Plan:     s.planNodeStatus,
	}
}

func (s Settings) planNodeStatus(v control.View, node *corev1.Node) (p control.Plan[*corev1.Node]) {
	for _, problem := range annotationProblems(node) {
		p.Warn(badAnnotation, problem)
	}
	full := node.DeepCopy()
	setDefaults(full, hostAddress(v, node), s.Features, metav1.NewTime(v.Now().Truncate(time.Second)))
	s.addIPv6Address(full)
	followCapacity(full)
	switch managed := full.Annotations[volumestate.ManagedAnnotation]; {
	case !maps.Equal(full.Labels, node.Labels) || node.Annotations[volumestate.ManagedAnnotation] != managed:
		p.Add(kinds.Nodes.Update(node, func(node *corev1.Node) {
			node.Labels = full.Labels
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, volumestate.ManagedAnnotation, managed)
		}))
		p.Why = "it lacks a kubelet's labels or annotations"
	case !equality.Semantic.DeepEqual(&full.Status, &node.Status) || !maps.Equal(full.Annotations, node.Annotations):
		write := kinds.Nodes.UpdateSubresource(node, "status", func(node *corev1.Node) {
			node.Status, node.Annotations = full.Status, full.Annotations
		})
		if registration.IsReady(full) && !registration.IsReady(node) {
			write = write.OnSuccess(control.Normal("NodeReady", "Node "+node.Name+" status is now: NodeReady"))
		}
		p.Add(write)
		p.Why = "part of its status is missing or unknown"
	}
	return p
}

var nodeAnnotations = []string{Silent, StartDelay, CrashingImages, UnpullableImages, UnsafeSysctls, Devices}

func annotationProblems(node *corev1.Node) (problems []string) {
	for key, value := range node.Annotations {
		switch {
		case key == Silent && value != "false":
			problems = append(problems, behaviour.Ignored(key, fmt.Sprintf(`%.40q is not "true" or "false"`, value)))
		case key == StartDelay:
			if _, err := time.ParseDuration(value); err != nil {
				problems = append(problems, behaviour.Ignored(key, fmt.Sprintf("%.40q is not a duration such as 30s", value)))
			}
		case !slices.Contains(nodeAnnotations, key) && strings.HasPrefix(key, behaviour.Prefix):
			names := strings.ReplaceAll(strings.Join(nodeAnnotations, ", "), behaviour.Prefix, "")
			problems = append(problems, behaviour.Ignored(key, "a Node takes only "+names))
		}
	}
	slices.Sort(problems)
	return problems
}

var nodesByAddress = kinds.Nodes.Index(func(node *corev1.Node) []string { return []string{internalIP(node)} })

// userNodeAddresses is the size of 198.19.0.0/18, in which each address has a fallbackCIDR of its own.
const userNodeAddresses = 1 << 14

// hostAddress returns the node's address, or a free one. The search starts at a hash of the name, so that nodes that
// are reconciled concurrently seldom pick the same.
func hostAddress(v control.View, node *corev1.Node) string {
	address := internalIP(node)
	if address != "" {
		return address
	}
	start := crc32.ChecksumIEEE([]byte(node.Name))
	for i := range uint32(userNodeAddresses) {
		n := (start + i) % userNodeAddresses
		address = fmt.Sprintf("198.19.%d.%d", n/256, n%256)
		if len(nodesByAddress.Get(v, address)) == 0 {
			break
		}
	}
	return address
}
