//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// A volume is one that is in place.
type volume struct {
	path     string
	readOnly bool
	// own is false for a path of the machine's, whose owners and labels are left alone.
	own bool
}

// mount puts in place the volumes that a container uses. It fills anew those that the node fills, and leaves the others.
func (s *stepper) mount(ctx context.Context) (failures error) {
	w := s.worker
	if err := w.machine.Check(s.pod); err != nil {
		return err
	}
	before, after := ptr.Deref(w.volumes.Load(), nil), map[string]volume{}
	containers := podstatus.Enlist(s.pod, &podstatus.Observation{})
	for _, spec := range s.pod.Spec.Volumes {
		if !slices.ContainsFunc(containers, func(c podstatus.Container) bool {
			return slices.ContainsFunc(c.Spec.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == spec.Name })
		}) {
			continue
		}
		v, inPlace := before[spec.Name]
		var err error
		if projection := translate.Projection(&spec); projection != nil {
			v, err = s.fill(ctx, spec.Name, projection)
		} else if !inPlace {
			v, err = s.provide(ctx, &spec)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", spec.Name, err))
		}
		if err == nil || inPlace {
			after[spec.Name] = v
		}
	}
	w.volumes.Store(&after)
	return failures
}

// fill keeps every such volume in memory, since Secrets and tokens must not reach a disk.
func (s *stepper) fill(ctx context.Context, name string, projection *corev1.ProjectedVolumeSource) (volume, error) {
	w := s.worker
	v := volume{path: nodedir.Child(w.folder.Volumes(), name), readOnly: true, own: true}
	files, err := w.machine.Project(s.pod, projection, w.sources.of(ctx, s.pod))
	if err == nil {
		err = volumes.MakeInMemory(v.path, 0)
	}
	if err == nil {
		err = volumes.Fill(v.path, files, translate.NestedMounts(s.pod, name))
	}
	return v, err
}

func (s *stepper) provide(ctx context.Context, spec *corev1.Volume) (v volume, err error) {
	v = volume{path: nodedir.Child(s.worker.folder.Volumes(), spec.Name), own: true}
	switch {
	case spec.HostPath != nil:
		v, err = volume{path: spec.HostPath.Path}, volumes.CheckHostPath(spec.HostPath)
	case spec.EmptyDir == nil:
		v, err = s.provideClaim(ctx, spec)
	case spec.EmptyDir.Medium == corev1.StorageMediumMemory:
		err = volumes.MakeInMemory(v.path, s.memoryFor(spec.EmptyDir))
	default:
		err = volumes.MakeShared(v.path)
	}
	// Once a container has run, the modes are the Pod's own business.
	security := ptr.Deref(s.pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	if err == nil && v.own && !v.readOnly && security.FSGroup != nil && !exists(s.worker.folder.Hosts()) {
		err = volumes.GiveToGroup(v.path, int(*security.FSGroup), ptr.Deref(security.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch)
	}
	return v, err
}

// memoryFor returns the least of the volume's limit, the Pod's and the node's.
func (s *stepper) memoryFor(source *corev1.EmptyDirVolumeSource) int64 {
	size := s.worker.machine.Allocatable.Memory().Value()
	if source.SizeLimit != nil && !source.SizeLimit.IsZero() {
		size = min(size, source.SizeLimit.Value())
	}
	if !slices.ContainsFunc(s.pod.Spec.Containers, func(c corev1.Container) bool { return c.Resources.Limits.Memory().IsZero() }) {
		limits := resourcehelper.PodLimits(s.pod, resourcehelper.PodResourcesOptions{})
		size = min(size, limits.Memory().Value())
	}
	return size
}

func (s *stepper) provideClaim(ctx context.Context, spec *corev1.Volume) (v volume, _ error) {
	claim, bound, err := s.worker.sources.claim(ctx, s.pod.Namespace, volumestate.ClaimName(s.pod, spec))
	if err == nil && spec.Ephemeral != nil {
		err = ephemeral.VolumeIsForPod(s.pod, claim)
	}
	if err == nil {
		err = translate.CheckVolume(bound, volumestate.LocalDriver)
	}
	if err != nil {
		return v, err
	}
	// A Pod that was bound by hand would find an empty folder in place of its data.
	if node, found := s.worker.known.nodes.get(s.worker.Name()); !found || volumehelper.CheckNodeAffinity(bound, node.Labels) != nil {
		return v, fmt.Errorf("the PersistentVolume %s is on another node", bound.Name)
	}
	v = volume{own: true, readOnly: spec.PersistentVolumeClaim != nil && spec.PersistentVolumeClaim.ReadOnly}
	switch source := bound.Spec; {
	case source.HostPath != nil:
		v.path, v.own = source.HostPath.Path, false
		return v, volumes.CheckHostPath(source.HostPath)
	case source.Local != nil:
		if info, err := os.Stat(source.Local.Path); err != nil || !info.IsDir() {
			return v, fmt.Errorf("the path %s of the PersistentVolume %s is not a folder on this node", source.Local.Path, bound.Name)
		}
		v.path = source.Local.Path
		return v, nil
	default:
		v.path, v.readOnly = nodedir.Child(s.worker.dir.Claims(), source.CSI.VolumeHandle), v.readOnly || source.CSI.ReadOnly
		if source.CSI.VolumeAttributes[volumestate.FolderAttribute] != s.worker.dir.Record.Claims && !exists(v.path) {
			return v, fmt.Errorf("the data of the claim %s is not on this node, which has been reset since: delete the claim, or put the data back in %s", claim.Name, v.path)
		}
		return v, volumes.MakeShared(v.path)
	}
}
