// Package lifecycle decides the next steps for one Pod on a node with a container runtime, and what the node
// reports of it. It is pure: package cri observes, and takes the steps.
//
// Nearly all that it goes by is in the runtime or the API, so an agent that starts again adopts what runs.
package lifecycle

import (
	"net/netip"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A World is what the agent knows of a Pod, beside its spec.
type World struct {
	Now time.Time
	// Runtime is the name with which the IDs of containers begin in a status.
	Runtime, HostIP string
	// NodeUnready says that the cluster takes the node not to be ready.
	NodeUnready bool
	// PodRange, unless it is zero, has the only addresses to which the cluster routes.
	PodRange netip.Prefix
	// Sandboxes and Runs are the runtime's, newest first.
	Sandboxes []Sandbox
	Runs      []Run
	// ResizePending is why the spec has other resources than the user now asks for.
	ResizePending *podstatus.Failure
	*Memory
}

// A Sandbox holds the namespaces that a Pod's containers share.
type Sandbox struct {
	ID      string
	Attempt int32
	Ready   bool
	// IP is empty on the host's network.
	IP string
}

// A State is how far a Run has come.
type State int

// The states.
const (
	Created State = iota
	Running
	Exited
	// Unknown is what a runtime says after losing track of a process.
	Unknown
)

// A Run is one life of one of the Pod's containers.
type Run struct {
	ID, Container, Sandbox string
	// Attempt counts the earlier runs.
	Attempt               int32
	State                 State
	StartedAt, FinishedAt time.Time
	ExitCode              int32
	Reason, Message       string
	// Image is as the spec named it, and Resources are those that it began with.
	Image, ImageID string
	Resources      corev1.ResourceRequirements
}

func (r Run) alive() bool { return r.State == Running || r.State == Unknown }

// An Action is what a Step does.
type Action string

// The actions.
const (
	// Mount checks that the node can honour the spec, and puts the volumes in place or brings them up to date.
	Mount         Action = "mount"
	CreateSandbox Action = "create sandbox"
	// Start pulls the image, creates and starts a run, and calls its postStart hook.
	Start   Action = "start"
	Resize  Action = "resize"
	PreStop Action = "call preStop"
	Stop    Action = "stop"
	Remove  Action = "remove"
	// StopSandbox also frees its address.
	StopSandbox   Action = "stop sandbox"
	RemoveSandbox Action = "remove sandbox"
	Unmount       Action = "unmount"
	// Erase removes the last of the Pod's files.
	Erase Action = "erase"
)

// A Task is what at most one step at a time works on.
type Task struct {
	Action Action
	// Target is the ID of a run or a sandbox, the name of the container to Start, or else empty.
	Target string
}

// A Step changes the machine. The steps of a plan are unordered, and any subset is safe.
type Step struct {
	Task
	// Container is the one that it is about, if any, and Attempt that of what it creates or removes.
	Container string
	Attempt   int32
	// Sandbox is the one to Start in.
	Sandbox Sandbox
	// Image and Resources are what a run is to have.
	Image     string
	Resources corev1.ResourceRequirements
	// KillAt ends the grace of a run that stops. Why is for the event, and Restart overrides the restart policy.
	KillAt  time.Time
	Why     string
	Restart bool
}

// A Notice is an event about a state, to be told once for as long as that lasts.
type Notice struct{ Type, FieldPath, Reason, Message string }

// A Plan is what to do now.
type Plan struct {
	Steps   []Step
	Status  corev1.PodStatus
	Notices []Notice
	// WakeAt is when time alone changes the plan, or zero.
	WakeAt time.Time
	// Probed are the runs whose probes are to be tried, and PodIP is where.
	Probed []Run
	PodIP  string
	// Missed are the IDs of runs that were reported as running, and that the runtime no longer has.
	Missed []string
	// Stopping says that the Pod is ending for good, so that whatever is still starting should give up.
	Stopping bool
	// Idle says that it has ended and holds nothing but its logs, and Erased that not even those are left.
	Idle, Erased bool
}
