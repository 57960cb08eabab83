// Package behaviour reads from a Pod's annotations how each of its simulated containers behaves, and reports the
// annotations that are invalid.
package behaviour

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

const (
	// Prefix begins the name of every annotation that the simulation reads.
	Prefix = "simulate.setpoint.dev/"

	// Forever is the RunFor of a container that does not exit by itself.
	Forever time.Duration = math.MaxInt64

	// defaultRunFor is how long a container runs that should exit, if no annotation says when.
	defaultRunFor = time.Second
	// taskRunFor lets a client see the container run for at least a whole second.
	taskRunFor = 2 * time.Second
)

// A Container is how one container behaves.
type Container struct {
	StartDelay, StopDelay time.Duration
	// RunFor is the time from each start to an exit with ExitCode.
	RunFor   time.Duration
	ExitCode int32
	// Ready says whether it becomes ready after its probes' initial delay.
	Ready     bool
	PullFails bool
	// CPU and Memory are what it uses while it runs.
	CPU, Memory resource.Quantity
	// Logs is what each run prints.
	Logs string
}

// Crash makes the container fail as soon as it starts.
func (b *Container) Crash() { b.RunFor, b.ExitCode, b.Ready = 0, 1, false }

// Of returns the behaviour of a container of any type. An annotation with a bad value counts as absent.
func Of(pod *corev1.Pod, container string) Container { return of(pod, container, Forever) }

// OfTask is like Of, for a regular container that ends by itself although no Job owns its Pod.
func OfTask(pod *corev1.Pod, container string) Container { return of(pod, container, taskRunFor) }

func of(pod *corev1.Pod, container string, runFor time.Duration) Container {
	b := Container{
		RunFor: runFor, Ready: true,
		CPU: *resource.NewMilliQuantity(1, resource.DecimalSI), Memory: *resource.NewQuantity(8<<20, resource.BinarySI),
		Logs: "This container is simulated. Set the annotation " + Prefix + "logs to have it print something else.",
	}
	named := func(c corev1.Container) bool { return c.Name == container }
	regular := slices.ContainsFunc(pod.Spec.Containers, named)
	if i := slices.IndexFunc(pod.Spec.InitContainers, named); i >= 0 && !podstatus.IsSidecar(&pod.Spec.InitContainers[i]) {
		b.RunFor = 0
	} else if regular && ofJob(pod) {
		b.RunFor = defaultRunFor
	}
	if !Annotated(pod) {
		return b
	}
	for _, s := range settings {
		if value, given := pod.Annotations[Prefix+s.name+"."+container]; given && s.apply(&b, value) {
			continue
		}
		if value, given := pod.Annotations[Prefix+s.name]; given && regular {
			s.apply(&b, value)
		}
	}
	return b
}

// Default reports whether all of the Pod's containers start at once and then run without fault or end.
func Default(pod *corev1.Pod) bool { return !Annotated(pod) && !ofJob(pod) }

// IsBareTask reports whether a Pod has no controller and is not restarted, like a Helm test.
func IsBareTask(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy != corev1.RestartPolicyAlways && metav1.GetControllerOfNoCopy(pod) == nil && !ofJob(pod)
}

// ofJob reports whether the Pod belongs to a Job. Without an owner it goes by the label, which stays when a Job's Pods
// are orphaned.
func ofJob(pod *corev1.Pod) bool {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind == "Job" && owner.APIVersion == "batch/v1"
	}
	return pod.Labels[batchv1.JobNameLabel] != ""
}

// Annotated reports whether any annotation has the Prefix.
func Annotated(pod *corev1.Pod) bool {
	for key := range pod.Annotations {
		if strings.HasPrefix(key, Prefix) {
			return true
		}
	}
	return false
}

// Problems returns a sentence for each annotation that has the Prefix and no effect.
func Problems(pod *corev1.Pod) (problems []string) {
	for _, key := range slices.Sorted(maps.Keys(pod.Annotations)) {
		if problem := problemWith(pod, key); problem != "" {
			problems = append(problems, Ignored(key, problem))
		}
	}
	return problems
}

// Ignored returns the message for an annotation that has no effect.
func Ignored(key, why string) string {
	return fmt.Sprintf("The annotation %s is ignored: %s", key, why)
}

func problemWith(pod *corev1.Pod, key string) string {
	name, ours := strings.CutPrefix(key, Prefix)
	if !ours {
		return ""
	}
	name, container, addressed := strings.Cut(name, ".")
	i := slices.IndexFunc(settings, func(s setting) bool { return s.name == name })
	switch value := pod.Annotations[key]; {
	case i < 0:
		return "a Pod takes only " + settingNames()
	case addressed && !hasContainer(pod, container):
		return "the Pod has no container " + container
	case !settings[i].apply(&Container{}, value):
		return fmt.Sprintf("%.40q is not %s", value, settings[i].expected)
	}
	return ""
}

func hasContainer(pod *corev1.Pod, name string) bool {
	named := func(c corev1.Container) bool { return c.Name == name }
	return slices.ContainsFunc(pod.Spec.Containers, named) || slices.ContainsFunc(pod.Spec.InitContainers, named) ||
		slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == name })
}
