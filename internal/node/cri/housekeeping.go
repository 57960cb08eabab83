//go:build linux

package cri

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/logs"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
)

// A household is what a worker last saw.
type household struct {
	pod      *corev1.Pod
	runs     []lifecycle.Run
	stopping bool
}

// keepHouse renews tokens, rotates logs and holds the Pod to its limits on disk. It runs beside the worker's loop.
func (w *worker) keepHouse(ctx context.Context) {
	house := w.house.Load()
	if house == nil {
		return
	}
	for _, run := range house.runs {
		if run.State == lifecycle.Running {
			// It fails for a container that has exited since, whose log grows no more.
			_ = logs.Rotate(w.folder.Log(run.Container, run.Attempt), func() error { return w.runtime.ReopenContainerLog(ctx, run.ID) })
		}
	}
	if w.sources.tokenIsDue() {
		w.outdate()
	}
	if house.stopping {
		return
	}
	if failure := lifecycle.OverDiskLimit(house.pod, lifecycle.DiskUsage{
		Volume: func(name string) int64 { return volumes.DiskUsage(nodedir.Child(w.folder.Volumes(), name)) },
		Container: func(name string) int64 {
			return volumes.DiskUsage(nodedir.Child(w.folder.Logs(), name)) + w.writtenBy(name)
		},
	}); failure != nil {
		w.post(func() {
			w.memory.Failure = failure
			w.memory.Deleted(time.Now(), leastGrace) // it is filling a disk that others need
		})
	}
}

// writtenBy returns the size of a container's writable layer, as last measured.
func (w *worker) writtenBy(container string) int64 {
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

// eraseVolumes deletes the folders of the local provisioner's volumes when that asks, and tells it so.
func (a *Agent) eraseVolumes(ctx context.Context) {
	trouble := complaint{log: a.log, about: "Cannot erase a volume"}
	for delay := time.Duration(0); a.known.forVolumes.await(ctx, delay); {
		var err error
		if node, found := a.known.nodes.get(a.Name()); found {
			for key, value := range node.Annotations {
				if name, asks := strings.CutPrefix(key, volumestate.ErasePrefix); asks && value == volumestate.EraseWanted {
					err = errors.Join(err, a.erase(ctx, name))
				}
			}
		}
		if delay = time.Hour; trouble.note(ctx, err) {
			delay = statusInterval
		}
	}
}

func (a *Agent) erase(ctx context.Context, name string) error {
	if err := volumes.Remove(nodedir.Child(a.dir.Claims(), name)); err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{volumestate.ErasePrefix + name: volumestate.EraseDone}}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = a.client.CoreV1().Nodes().Patch(ctx, a.Name(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
