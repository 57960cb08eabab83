//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
	"github.com/setpoint/setpoint/internal/node/cri/images"
	"github.com/setpoint/setpoint/internal/node/cri/network"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
)

// Reset removes everything that the agent of a folder has created. It removes the folder's record last, so a reset that
// fails can be repeated.
func Reset(ctx context.Context, folder string, keepVolumes bool) (removed Removed, err error) {
	if err := checkPrivileges(); err != nil || !nodedir.Exists(folder) {
		return removed, err
	}
	dir, err := nodedir.Open(folder)
	if err != nil {
		return removed, err
	}
	defer dir.Close()
	removed.WasNode = true
	if record := dir.Record; record.RuntimeEndpoint != "" {
		// Remove the Pods first, because the runtime needs the CNI configuration to tear down their network.
		if removed.Pods, err = removePodsAndPrivateImages(ctx, dir); err != nil {
			return removed, err
		}
		if err := network.Reset(ctx, dir.Path, record.CNIConfDir); err != nil {
			return removed, err
		}
		removeCgroup(ctx, record.CgroupParent)
	}
	paths := []string{dir.Pods(), dir.Addresses(), dir.Credential(), dir.PrivateImages()}
	paths = append(paths, atomicfile.TempPath(dir.Credential()), atomicfile.TempPath(dir.PrivateImages()))
	if !keepVolumes {
		claims, _ := os.ReadDir(dir.Claims()) // there may be no such folder
		paths, removed.Volumes, dir.Record.Claims = append(paths, dir.Claims()), len(claims), ""
	}
	for _, path := range paths {
		if err := volumes.Remove(path); err != nil {
			return removed, err
		}
	}
	removed.FolderStays = !dir.RemoveIfEmpty()
	if removed.FolderStays {
		dir.Record = nodedir.Record{Format: dir.Record.Format, Claims: dir.Record.Claims}
		return removed, dir.Save()
	}
	return removed, nil
}

// removePodsAndPrivateImages removes the node's Pods, and the images that they pulled with a Secret.
func removePodsAndPrivateImages(ctx context.Context, dir *nodedir.Dir) (pods int, err error) {
	runtime, err := connectRuntime(ctx, dir.Record.RuntimeEndpoint)
	if err != nil {
		return 0, fmt.Errorf("the node's containers cannot be removed: %w", err)
	}
	defer func() { err = errors.Join(err, runtime.close()) }()
	if pods, err = removeSandboxes(ctx, runtime, dir.Path); err != nil {
		return pods, err
	}
	store, err := images.Open(ctx, runtime.images, dir.PrivateImages())
	if err != nil {
		return pods, err
	}
	return pods, store.RemovePrivate(ctx)
}

func removeSandboxes(ctx context.Context, runtime *containerRuntime, owner string) (pods int, _ error) {
	sandboxes, _, err := runtime.list(ctx, map[string]string{translate.OwnerLabel: owner})
	var removing errgroup.Group
	removing.SetLimit(8)
	uids := map[string]bool{}
	for _, sandbox := range sandboxes {
		uids[sandbox.Labels[translate.UIDLabel]] = true
		removing.Go(func() error {
			if err := ignoreNotFound(runtime.StopPodSandbox(ctx, sandbox.Id)); err != nil {
				return fmt.Errorf("cannot stop the Pod %s/%s: %w", sandbox.Metadata.Namespace, sandbox.Metadata.Name, err)
			}
			return ignoreNotFound(runtime.RemovePodSandbox(ctx, sandbox.Id))
		})
	}
	return len(uids), errors.Join(unwrapGRPC(err), removing.Wait())
}
