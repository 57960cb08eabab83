package simulated

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
)

// These annotations of a Node reach Pods whose templates are somebody else's.
const (
	// CrashingImages and UnpullableImages list images, with commas between.
	CrashingImages   = behaviour.Prefix + "crashing-images"
	UnpullableImages = behaviour.Prefix + "unpullable-images"
	// StartDelay is the least that each container waits before its first start.
	StartDelay = behaviour.Prefix + "start-delay"
)

// quirks are what a node adds to the behaviour of its Pods.
type quirks struct {
	crashing, unpullable []string
	startDelay           time.Duration
}

func quirksOf(node *corev1.Node) quirks {
	list := func(annotation string) []string {
		return strings.FieldsFunc(node.Annotations[annotation], func(r rune) bool { return r == ',' || r == ' ' })
	}
	delay, _ := time.ParseDuration(node.Annotations[StartDelay]) // the reporter tells of a bad one
	return quirks{list(CrashingImages), list(UnpullableImages), delay}
}

func (q quirks) behaviour(pod *corev1.Pod, c *corev1.Container) behaviour.Container {
	acts := behaviour.Of(pod, c.Name)
	if slices.Contains(q.crashing, c.Image) {
		acts.Crash()
	}
	acts.PullFails = acts.PullFails || slices.Contains(q.unpullable, c.Image)
	acts.StartDelay = max(acts.StartDelay, q.startDelay)
	return acts
}
