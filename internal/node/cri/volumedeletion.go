//go:build linux

package cri

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
)

// volumeDeletionLoop deletes the data of local PersistentVolumes. The provisioner asks for that by an annotation on the
// Node, and the agent answers by changing the annotation's value.
func (a *Agent) volumeDeletionLoop(ctx context.Context) {
	errLog := errorLog{log: a.log, message: "Cannot erase a volume"}
	for delay := time.Duration(0); a.caches.volumeTrigger.wait(ctx, delay); {
		var err error
		if node, found := a.caches.nodes.get(a.Name()); found {
			for key, value := range node.Annotations {
				if name, asks := strings.CutPrefix(key, volumestate.ErasePrefix); asks && value == volumestate.EraseWanted {
					err = errors.Join(err, a.deleteVolume(ctx, name))
				}
			}
		}
		delay = time.Hour
		if errLog.record(ctx, err) {
			delay = statusInterval
		}
	}
}

func (a *Agent) deleteVolume(ctx context.Context, name string) error {
	if err := volumes.Remove(nodedir.Child(a.dir.Claims(), name)); err != nil {
		return err
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{volumestate.ErasePrefix + name: volumestate.EraseDone}},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err = a.client.CoreV1().Nodes().Patch(ctx, a.Name(), types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
