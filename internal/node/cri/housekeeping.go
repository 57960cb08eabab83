//go:build linux

package cri

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/logs"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
)

// A podSnapshot is what a podWorker saw in its last sync. It is immutable.
type podSnapshot struct {
	pod       *corev1.Pod
	instances []lifecycle.Instance
	stopping  bool
}

// housekeeping rotates the Pod's logs, has its tokens renewed, and evicts it if it exceeds a limit on ephemeral
// storage. It runs in housekeepingLoop's goroutine, so it reads only the snapshot, and changes the worker through post.
func (w *podWorker) housekeeping(ctx context.Context) {
	snapshot := w.snapshot.Load()
	if snapshot == nil {
		return
	}
	for _, instance := range snapshot.instances {
		if instance.State == lifecycle.Running {
			// Rotation fails for a container that has just exited. That is harmless, because its log no longer grows.
			_ = logs.Rotate(w.folder.Log(instance.Container, instance.Attempt), func() error {
				return w.runtime.ReopenContainerLog(ctx, instance.ID)
			})
		}
	}
	if w.sources.tokenIsDue() {
		w.sourcesChanged()
	}
	if snapshot.stopping {
		return
	}
	if failure := lifecycle.OverDiskLimit(snapshot.pod, lifecycle.DiskUsage{
		Volume: func(name string) int64 { return volumes.DiskUsage(nodedir.Child(w.folder.Volumes(), name)) },
		Container: func(name string) int64 {
			return volumes.DiskUsage(nodedir.Child(w.folder.Logs(), name)) + w.writableLayerBytes(name)
		},
	}); failure != nil {
		w.post(func() {
			w.state.Failure = failure
			// The Pod gets the shortest grace period, because it is filling a disk that others need.
			w.state.MarkDeleted(time.Now(), minGracePeriod)
		})
	}
}

// writableLayerBytes returns the size of a container's writable layer, as last measured.
func (w *podWorker) writableLayerBytes(container string) int64 {
	summary := w.meter.Summary()
	if summary == nil {
		return 0
	}
	for _, pod := range summary.Pods {
		for _, c := range pod.Containers {
			if pod.PodRef.UID == string(w.uid) && c.Name == container {
				return int64(*c.Rootfs.UsedBytes)
			}
		}
	}
	return 0
}

// housekeepingLoop periodically samples resource usage, and then does each Pod's housekeeping.
func (p *podWorkers) housekeepingLoop(ctx context.Context) {
	errLog := errorLog{log: p.log, message: "Cannot measure usage"}
	for delay := time.Duration(0); sleep(ctx, delay); delay = usage.Interval {
		errLog.record(ctx, unwrapGRPC(p.meter.Sample(ctx)))
		p.mu.Lock()
		workers := slices.Collect(maps.Values(p.workers))
		p.mu.Unlock()
		for _, w := range workers {
			w.housekeeping(ctx)
		}
	}
}
