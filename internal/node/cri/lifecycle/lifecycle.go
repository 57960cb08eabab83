// Package lifecycle decides the next steps for one Pod on a node with a container runtime, and the status that the node
// reports for it. It is pure: package cri observes the runtime and executes the steps.
//
// Nearly all its input comes from the runtime or the API, so an agent that restarts adopts the running containers with
// no special case.
package lifecycle

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// An Input is what the agent knows of a Pod, beside the Pod object.
type Input struct {
	Now time.Time
	// Runtime is the scheme of container IDs in a status, such as "containerd".
	Runtime, HostIP string
	// NodeUnready is true if the Node's Ready condition is not True.
	NodeUnready bool
	// PodCIDR, unless it is zero, is the range that a sandbox's address must be in.
	PodCIDR netip.Prefix
	// Sandboxes and Instances are those in the runtime, newest first.
	Sandboxes []Sandbox
	Instances []Instance
	// ResizePending is why the Pod has not been allocated the resources that it now asks for, or nil.
	ResizePending *podstatus.Failure
	*WorkerState
}

// A Sandbox holds the namespaces that a Pod's containers share.
type Sandbox struct {
	ID      string
	Attempt int32
	Ready   bool
	// IP is empty on the host's network.
	IP string
}

// A State is the CRI state of an Instance.
type State int

// The states.
const (
	Created State = iota
	Running
	Exited
	// Unknown is what a runtime says after losing track of a process.
	Unknown
)

// An Instance is one container in the runtime. Each restart of a container of the spec creates a new one.
type Instance struct {
	ID, Container, Sandbox string
	// Attempt counts the earlier instances, and so is the restart count.
	Attempt               int32
	State                 State
	StartedAt, FinishedAt time.Time
	ExitCode              int32
	Reason, Message       string
	// Image is the name that the spec gave, and Resources are those that the instance was created with.
	Image, ImageID string
	Resources      corev1.ResourceRequirements
}

func (r Instance) alive() bool { return r.State == Running || r.State == Unknown }
