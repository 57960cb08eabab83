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

// The bounds of termination messages: one, all of a Pod's, and one that is taken from a log.
const (
	longestMessage, longestMessages = 4 << 10, 12 << 10
	longestLogTail, logTailLines    = 2 << 10, 80
)

var states = map[runtimeapi.ContainerState]lifecycle.State{
	runtimeapi.ContainerState_CONTAINER_CREATED: lifecycle.Created, runtimeapi.ContainerState_CONTAINER_RUNNING: lifecycle.Running,
	runtimeapi.ContainerState_CONTAINER_EXITED: lifecycle.Exited, runtimeapi.ContainerState_CONTAINER_UNKNOWN: lifecycle.Unknown,
}

// An observer asks the runtime what it has of one Pod. It asks for details only of what has changed.
type observer struct {
	runtime *containerRuntime
	owner   string
	uid     types.UID
	folder  nodedir.Pod

	sandboxes []lifecycle.Sandbox
	runs      []lifecycle.Run
}

func (o *observer) observe(ctx context.Context, pod *corev1.Pod) (sandboxes []lifecycle.Sandbox, runs []lifecycle.Run, err error) {
	listedSandboxes, listedRuns, err := o.runtime.list(ctx, map[string]string{translate.OwnerLabel: o.owner, translate.UIDLabel: string(o.uid)})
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
	for _, listed := range listedRuns {
		run, err := o.run(ctx, listed, pod)
		if err != nil {
			return nil, nil, err
		}
		runs = append(runs, run)
	}
	// By attempt and not by time, since a clock can be set back.
	slices.SortFunc(sandboxes, func(a, b lifecycle.Sandbox) int { return cmp.Compare(b.Attempt, a.Attempt) })
	slices.SortFunc(runs, func(a, b lifecycle.Run) int {
		return cmp.Or(cmp.Compare(b.Attempt, a.Attempt), cmp.Compare(a.Container, b.Container))
	})
	o.sandboxes, o.runs = sandboxes, runs
	return sandboxes, runs, nil
}

func (o *observer) sandbox(ctx context.Context, listed *runtimeapi.PodSandbox, onHost bool) (lifecycle.Sandbox, error) {
	sandbox := lifecycle.Sandbox{ID: listed.Id, Attempt: int32(listed.Metadata.Attempt), Ready: listed.State == runtimeapi.PodSandboxState_SANDBOX_READY}
	if !sandbox.Ready || onHost {
		return sandbox, nil
	}
	if i := slices.IndexFunc(o.sandboxes, func(known lifecycle.Sandbox) bool { return known.ID == sandbox.ID && known.IP != "" }); i >= 0 {
		return o.sandboxes[i], nil
	}
	details, err := o.runtime.PodSandboxStatus(ctx, sandbox.ID, false)
	sandbox.IP = details.GetStatus().GetNetwork().GetIp()
	sandbox.Ready = sandbox.IP != ""
	return sandbox, err
}

func (o *observer) run(ctx context.Context, listed *runtimeapi.Container, pod *corev1.Pod) (lifecycle.Run, error) {
	if i := slices.IndexFunc(o.runs, func(known lifecycle.Run) bool { return known.ID == listed.Id && known.State == states[listed.State] }); i >= 0 {
		return o.runs[i], nil
	}
	details, err := o.runtime.ContainerStatus(ctx, listed.Id, false)
	if err != nil {
		return lifecycle.Run{}, err
	}
	is := details.Status
	run := lifecycle.Run{
		ID: is.Id, Container: is.Metadata.Name, Sandbox: listed.PodSandboxId, Attempt: int32(is.Metadata.Attempt), State: states[is.State],
		StartedAt: time.Unix(0, cmp.Or(is.StartedAt, is.CreatedAt)), FinishedAt: time.Unix(0, cmp.Or(is.FinishedAt, time.Now().UnixNano())),
		ExitCode: is.ExitCode, Reason: is.Reason, Image: is.Annotations[translate.ImageAnnotation], ImageID: is.ImageRef,
	}
	if c, known := podstatus.Named(pod, run.Container); known && run.State == lifecycle.Exited {
		count := len(pod.Spec.InitContainers) + len(pod.Spec.Containers)
		run.Message = excerpt(cmp.Or(o.lastWords(ctx, run, c.Spec), is.Message), min(longestMessage, longestMessages/count))
	}
	return run, json.Unmarshal([]byte(cmp.Or(is.Annotations[translate.ResourcesAnnotation], "{}")), &run.Resources)
}

// lastWords returns a run's termination message. The container had the file as a mount, so it cannot have made it a link.
func (o *observer) lastWords(ctx context.Context, run lifecycle.Run, spec *corev1.Container) string {
	var words bytes.Buffer
	if file, err := os.Open(o.folder.Message(run.Container, run.Attempt)); err == nil {
		_, _ = io.CopyN(&words, file, longestMessage) // less is fine
		_ = file.Close()
	}
	if words.Len() > 0 || run.ExitCode == 0 || spec.TerminationMessagePolicy != corev1.TerminationMessageFallbackToLogsOnError {
		return words.String()
	}
	var tail strings.Builder
	_ = logs.Read(ctx, o.folder.Log(run.Container, run.Attempt), logs.Options{Tail: new(int64(logTailLines))}, &tail)
	return tail.String()[max(tail.Len()-longestLogTail, 0):]
}
