//go:build linux

package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/logs"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// Limits on termination messages: for one container, for all of a Pod's together, and for one that is taken from a log.
const (
	maxMessageBytes, maxPodMessageBytes = 4 << 10, 12 << 10
	maxLogTailBytes, logTailLines       = 2 << 10, 80
)

var states = map[runtimeapi.ContainerState]lifecycle.State{
	runtimeapi.ContainerState_CONTAINER_CREATED: lifecycle.Created,
	runtimeapi.ContainerState_CONTAINER_RUNNING: lifecycle.Running,
	runtimeapi.ContainerState_CONTAINER_EXITED:  lifecycle.Exited,
	runtimeapi.ContainerState_CONTAINER_UNKNOWN: lifecycle.Unknown,
}

// An observer reads one Pod's sandboxes and containers from the runtime. It caches their statuses, and asks again only
// for those whose state has changed. Only the podWorker's goroutine uses it.
type observer struct {
	runtime *containerRuntime
	owner   string
	uid     types.UID
	folder  nodedir.Pod

	sandboxes []lifecycle.Sandbox
	instances []lifecycle.Instance
}

func (o *observer) observe(
	ctx context.Context, pod *corev1.Pod,
) (sandboxes []lifecycle.Sandbox, instances []lifecycle.Instance, err error) {
	listedSandboxes, listedContainers, err := o.runtime.list(ctx, map[string]string{
		translate.OwnerLabel: o.owner, translate.UIDLabel: string(o.uid),
	})
	if err != nil {
		return nil, nil, err
	}
	for _, listed := range listedSandboxes {
		sandbox, err := o.sandbox(ctx, listed, pod.Spec.HostNetwork)
		if err != nil {
			return nil, nil, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	for _, listed := range listedContainers {
		instance, err := o.instance(ctx, listed, pod)
		if err != nil {
			return nil, nil, err
		}
		instances = append(instances, instance)
	}
	// Sort newest first, by attempt and not by time, because the clock can be set back.
	slices.SortFunc(sandboxes, func(a, b lifecycle.Sandbox) int { return cmp.Compare(b.Attempt, a.Attempt) })
	slices.SortFunc(instances, func(a, b lifecycle.Instance) int {
		return cmp.Or(cmp.Compare(b.Attempt, a.Attempt), cmp.Compare(a.Container, b.Container))
	})
	o.sandboxes, o.instances = sandboxes, instances
	return sandboxes, instances, nil
}

func (o *observer) sandbox(ctx context.Context, listed *runtimeapi.PodSandbox, onHost bool) (lifecycle.Sandbox, error) {
	sandbox := lifecycle.Sandbox{
		ID:      listed.Id,
		Attempt: int32(listed.Metadata.Attempt),
		Ready:   listed.State == runtimeapi.PodSandboxState_SANDBOX_READY,
	}
	if !sandbox.Ready || onHost {
		return sandbox, nil
	}
	if i := slices.IndexFunc(o.sandboxes, func(known lifecycle.Sandbox) bool {
		return known.ID == sandbox.ID && known.IP != ""
	}); i >= 0 {
		return o.sandboxes[i], nil
	}
	details, err := o.runtime.PodSandboxStatus(ctx, sandbox.ID, false)
	sandbox.IP = details.GetStatus().GetNetwork().GetIp()
	sandbox.Ready = sandbox.IP != ""
	return sandbox, err
}

func (o *observer) instance(ctx context.Context, listed *runtimeapi.Container, pod *corev1.Pod) (lifecycle.Instance, error) {
	if i := slices.IndexFunc(o.instances, func(known lifecycle.Instance) bool {
		return known.ID == listed.Id && known.State == states[listed.State]
	}); i >= 0 {
		return o.instances[i], nil
	}
	details, err := o.runtime.ContainerStatus(ctx, listed.Id, false)
	if err != nil {
		return lifecycle.Instance{}, err
	}
	status := details.Status
	instance := lifecycle.Instance{
		ID:         status.Id,
		Container:  status.Metadata.Name,
		Sandbox:    listed.PodSandboxId,
		Attempt:    int32(status.Metadata.Attempt),
		State:      states[status.State],
		StartedAt:  time.Unix(0, cmp.Or(status.StartedAt, status.CreatedAt)),
		FinishedAt: time.Unix(0, cmp.Or(status.FinishedAt, time.Now().UnixNano())),
		ExitCode:   status.ExitCode,
		Reason:     status.Reason,
		Image:      status.Annotations[translate.ImageAnnotation],
		ImageID:    status.ImageRef,
	}
	if c, known := podstatus.FindContainer(pod, instance.Container); known && instance.State == lifecycle.Exited {
		count := len(pod.Spec.InitContainers) + len(pod.Spec.Containers)
		instance.Message = truncateUTF8(cmp.Or(o.terminationMessage(ctx, instance, c.Spec), status.Message),
			min(maxMessageBytes, maxPodMessageBytes/count))
	}
	resources := cmp.Or(status.Annotations[translate.ResourcesAnnotation], "{}")
	err = json.Unmarshal([]byte(resources), &instance.Resources)
	return instance, err
}

// terminationMessage returns the termination message of a container instance. The file is safe to open: it was
// bind-mounted into the container, which therefore cannot have replaced it with a symbolic link.
func (o *observer) terminationMessage(ctx context.Context, instance lifecycle.Instance, spec *corev1.Container) string {
	var message bytes.Buffer
	if file, err := os.Open(o.folder.Message(instance.Container, instance.Attempt)); err == nil {
		_, _ = io.CopyN(&message, file, maxMessageBytes) // a shorter file is no error
		_ = file.Close()
	}
	if message.Len() > 0 || instance.ExitCode == 0 ||
		spec.TerminationMessagePolicy != corev1.TerminationMessageFallbackToLogsOnError {
		return message.String()
	}
	var tail strings.Builder
	_ = logs.Read(ctx, o.folder.Log(instance.Container, instance.Attempt),
		logs.Options{Tail: new(int64(logTailLines))}, &tail)
	return tail.String()[max(tail.Len()-maxLogTailBytes, 0):]
}
