//go:build linux

package cri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/node/admit"
	"github.com/setpoint/setpoint/internal/node/cri/nodedir"
	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/cri/volumes"
)

// A volume is a Pod's volume that has been set up on the node.
type volume struct {
	path     string
	readOnly bool
	// managed is false for a hostPath, whose ownership and SELinux labels must be left alone.
	managed bool
}

// mount sets up the volumes that some container mounts. It rewrites the projected volumes, and leaves alone any other
// that is already set up.
func (s *stepRunner) mount(ctx context.Context) (failures error) {
	w := s.worker
	if err := w.machine.Check(s.pod); err != nil {
		return err
	}
	before, after := ptr.Deref(w.volumes.Load(), nil), map[string]volume{}
	for _, spec := range s.pod.Spec.Volumes {
		if mounted, _ := admit.UseOf(s.pod, spec.Name); !mounted {
			continue
		}
		v, isSetUp := before[spec.Name]
		var err error
		if projection := translate.Projection(&spec); projection != nil {
			v, err = s.setUpProjected(ctx, spec.Name, projection)
		} else if !isSetUp {
			v, err = s.setUp(ctx, &spec)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", spec.Name, err))
		}
		if err == nil || isSetUp {
			after[spec.Name] = v
		}
	}
	w.volumes.Store(&after)
	return failures
}

// setUpProjected writes a ConfigMap, Secret, downward API or projected volume. All are kept in memory, because Secrets
// and tokens must not reach a disk.
func (s *stepRunner) setUpProjected(
	ctx context.Context, name string, projection *corev1.ProjectedVolumeSource,
) (volume, error) {
	w := s.worker
	v := volume{path: nodedir.Child(w.folder.Volumes(), name), readOnly: true, managed: true}
	files, err := w.machine.Project(s.pod, projection, w.sources.of(ctx, s.pod))
	if err == nil {
		err = volumes.MakeInMemory(v.path, 0)
	}
	if err == nil {
		err = volumes.WriteAtomically(v.path, files, translate.NestedMounts(s.pod, name))
	}
	return v, err
}

func (s *stepRunner) setUp(ctx context.Context, spec *corev1.Volume) (v volume, err error) {
	v = volume{path: nodedir.Child(s.worker.folder.Volumes(), spec.Name), managed: true}
	switch {
	case spec.HostPath != nil:
		v, err = volume{path: spec.HostPath.Path}, volumes.CheckHostPath(spec.HostPath)
	case spec.EmptyDir == nil:
		v, err = s.setUpClaim(ctx, spec)
	case spec.EmptyDir.Medium == corev1.StorageMediumMemory:
		err = volumes.MakeInMemory(v.path, s.tmpfsSize(spec.EmptyDir))
	default:
		err = volumes.MakeShared(v.path)
	}
	// fsGroup is applied only until the first container starts, which writes the hosts file. After that the Pod may
	// have set modes of its own.
	security := ptr.Deref(s.pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	if err == nil && v.managed && !v.readOnly && security.FSGroup != nil && !exists(s.worker.folder.Hosts()) {
		err = volumes.ApplyFSGroup(v.path, int(*security.FSGroup),
			ptr.Deref(security.FSGroupChangePolicy, "") == corev1.FSGroupChangeOnRootMismatch)
	}
	return v, err
}

// tmpfsSize returns the smallest of the volume's size limit, the Pod's memory limit and the node's allocatable memory.
func (s *stepRunner) tmpfsSize(source *corev1.EmptyDirVolumeSource) int64 {
	size := s.worker.machine.Allocatable.Memory().Value()
	if source.SizeLimit != nil && !source.SizeLimit.IsZero() {
		size = min(size, source.SizeLimit.Value())
	}
	if !slices.ContainsFunc(s.pod.Spec.Containers, func(c corev1.Container) bool {
		return c.Resources.Limits.Memory().IsZero()
	}) {
		limits := resourcehelper.PodLimits(s.pod, resourcehelper.PodResourcesOptions{})
		size = min(size, limits.Memory().Value())
	}
	return size
}

func (s *stepRunner) setUpClaim(ctx context.Context, spec *corev1.Volume) (v volume, _ error) {
	claim, bound, err := s.worker.sources.claim(ctx, s.pod, spec)
	if err != nil {
		return v, err
	}
	node, found := s.worker.caches.nodes.get(s.worker.Name())
	if !found {
		return v, errNodeDeleted
	}
	if err := cmp.Or(admit.CheckVolume(node, claim, bound), translate.CheckVolume(bound, volumestate.LocalDriver)); err != nil {
		return v, err
	}
	v = volume{managed: true, readOnly: spec.PersistentVolumeClaim != nil && spec.PersistentVolumeClaim.ReadOnly}
	switch source := bound.Spec; {
	case source.HostPath != nil:
		v.path, v.managed = source.HostPath.Path, false
		return v, volumes.CheckHostPath(source.HostPath)
	case source.Local != nil:
		if info, err := os.Stat(source.Local.Path); err != nil || !info.IsDir() {
			return v, fmt.Errorf("the path %s of the PersistentVolume %s is not a folder on this node",
				source.Local.Path, bound.Name)
		}
		v.path = source.Local.Path
		return v, nil
	default:
		v.path, v.readOnly = nodedir.Child(s.worker.dir.Claims(), source.CSI.VolumeHandle), v.readOnly || source.CSI.ReadOnly
		if source.CSI.VolumeAttributes[volumestate.FolderAttribute] != s.worker.dir.Record.Claims && !exists(v.path) {
			return v, fmt.Errorf("the data of the claim %s is not on this node, which has been reset since: "+
				"delete the claim, or put the data back in %s", claim.Name, v.path)
		}
		return v, volumes.MakeShared(v.path)
	}
}
