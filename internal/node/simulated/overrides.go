package simulated

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// These annotations of a Node affect all its Pods. They are for Pods whose templates a test cannot annotate, such as an
// operator's.
const (
	// CrashingImages and UnpullableImages list images, with commas between.
	CrashingImages   = behaviour.Prefix + "crashing-images"
	UnpullableImages = behaviour.Prefix + "unpullable-images"
	// StartDelay is the least that each container waits before its first start.
	StartDelay = behaviour.Prefix + "start-delay"
	// UnsafeSysctls lists what the kubelet's flag of that name would.
	UnsafeSysctls = behaviour.Prefix + "allowed-unsafe-sysctls"
)

// nodeOverrides are a node's annotations that override the behaviour of its Pods.
type nodeOverrides struct {
	crashing, unpullable, unsafeSysctls []string
	startDelay                          time.Duration
}

func overridesOf(node *corev1.Node) nodeOverrides {
	list := func(annotation string) []string {
		return strings.FieldsFunc(node.Annotations[annotation], func(r rune) bool { return r == ',' || r == ' ' })
	}
	delay, _ := time.ParseDuration(node.Annotations[StartDelay]) // the nodeStatus controller warns of a bad value
	return nodeOverrides{list(CrashingImages), list(UnpullableImages), list(UnsafeSysctls), delay}
}

func (o nodeOverrides) behaviour(pod *corev1.Pod, c *corev1.Container) behaviour.Container {
	return o.override(behaviour.Of(pod, c.Name), c)
}

func (o nodeOverrides) override(behaves behaviour.Container, c *corev1.Container) behaviour.Container {
	if slices.Contains(o.crashing, c.Image) {
		behaves.Crash()
	}
	behaves.PullFails = behaves.PullFails || slices.Contains(o.unpullable, c.Image)
	behaves.StartDelay = max(behaves.StartDelay, o.startDelay)
	return behaves
}
