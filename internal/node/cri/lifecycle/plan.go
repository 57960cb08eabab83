package lifecycle

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// An Action is what a Step does.
type Action string

// The actions.
const (
	// Mount checks that the node supports the spec, and sets up or refreshes the volumes.
	Mount         Action = "mount"
	CreateSandbox Action = "create sandbox"
	// Start pulls the image, creates and starts an instance, and calls its postStart hook.
	Start   Action = "start"
	Resize  Action = "resize"
	PreStop Action = "call preStop"
	Stop    Action = "stop"
	Remove  Action = "remove"
	// StopSandbox also releases the Pod's IP.
	StopSandbox   Action = "stop sandbox"
	RemoveSandbox Action = "remove sandbox"
	Unmount       Action = "unmount"
	// RemovePodDir removes the Pod's folder, with its logs.
	RemovePodDir Action = "erase"
)

// A Task identifies a step. At most one step of a Task is in flight.
type Task struct {
	Action Action
	// Target is the ID of an instance or a sandbox. For Start it is the container's name, and for steps on the whole
	// Pod it is empty.
	Target string
}

// A Step changes the machine. The steps of a plan are unordered, and any subset is safe.
type Step struct {
	Task
	// Container names the container that the step is about, if any. Attempt is that of the instance or sandbox that it
	// creates or removes.
	Container string
	Attempt   int32
	// Sandbox is the one to Start in.
	Sandbox Sandbox
	// Image and Resources are what the instance should have.
	Image     string
	Resources corev1.ResourceRequirements
	// KillAt is the end of the grace period of a PreStop or Stop. KillMessage is the message of the Killing event.
	// Restart has the container start again whatever its restart policy.
	KillAt      time.Time
	KillMessage string
	Restart     bool
}

// An Event describes a state of the Pod. It is recorded once, however many plans in a row have it.
type Event struct{ Type, FieldPath, Reason, Message string }

// A Plan is what to do now.
type Plan struct {
	Steps  []Step
	Status corev1.PodStatus
	Events []Event
	// WakeAt is when to plan again even if nothing changes, or zero for never.
	WakeAt time.Time
	// ToProbe are the instances whose probes should run, against PodIP.
	ToProbe []Instance
	PodIP   string
	// Lost are the IDs of instances that were reported as running, and that the runtime no longer has.
	Lost []string
	// Terminating is true if the Pod is stopping for good, so that starts in flight should be cancelled.
	Terminating bool
	// Terminated is true once the Pod has stopped and only its logs are left. CleanedUp is true once those are gone
	// too.
	Terminated, CleanedUp bool
}
