// Package scheduler decides which waiting Pod is tried next, and carries out what package placement
// chooses for it: it binds the Pod, reserves its volumes and devices, evicts Pods for it, or reports why it fits nowhere.
//
// One goroutine owns all state and decides for one Pod after another. Only the writes are concurrent.
package scheduler

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/base/workerpool"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// concurrentAttempts bounds the requests in flight.
const concurrentAttempts = 64

var storageCapacities = control.Namespaced[*storagev1.CSIStorageCapacity](storagev1.SchemeGroupVersion, "csistoragecapacities")

// New returns a scheduler for the Pods whose schedulerName is that of one of its profiles.
func New(options Options, set features.Set) control.Loop {
	options = options.withDefaults(set)
	return control.Loop{
		Identity: control.Identity{Name: "scheduler", Component: corev1.DefaultSchedulerName, FieldManager: "kube-scheduler"},
		Uses:     uses(set),
		Run:      func(ctx context.Context, h *control.Handle) { run(ctx, h, options) },
	}
}

// uses does not depend on the profiles, so that one role serves any configuration.
func uses(set features.Set) []control.Access {
	all := []control.Access{
		kinds.CSIDrivers.Read(),
		kinds.CSINodes.Read(),
		storageCapacities.Read(),
		kinds.DeviceClasses.Read(),
		kinds.DeviceTaintRules.Read(),
		kinds.Namespaces.Read(),
		kinds.Nodes.Read(),
		kinds.PersistentVolumeClaims.Read(control.Update),
		kinds.PersistentVolumes.Read(control.Update),
		kinds.PodDisruptionBudgets.Read(),
		kinds.Pods.Read(control.Delete),
		kinds.Pods.Subresource("binding", control.Create),
		kinds.Pods.Subresource("status", control.Update),
		kinds.ReplicaSets.Read(),
		kinds.ReplicationControllers.Read(),
		kinds.ResourceClaims.Read(control.Update),
		kinds.ResourceClaims.Subresource("status", control.Update),
		kinds.ResourceClaims.Subresource(resourcev1.SubresourceBinding, control.Update),
		kinds.ResourceSlices.Read(),
		kinds.Services.Read(),
		kinds.StatefulSets.Read(),
		kinds.StorageClasses.Read(),
	}
	if set.Enabled(features.DRAExtendedResource) {
		all = append(all, kinds.ResourceClaims.Write(control.Create, control.Delete),
			kinds.Pods.Subresource("finalizers", control.Update))
	}
	if set.Enabled(features.SchedulerReadsAttachments) {
		all = append(all, kinds.VolumeAttachments.Read())
	}
	return all
}

func run(ctx context.Context, h *control.Handle, options Options) {
	updates := newInbox()
	s := newState(options, updates)
	defer s.stopTimers()
	defer s.followSelectors(h, updates)()
	defer follow(h, updates, kinds.DeviceClasses, s.deviceClassChanged)()
	defer follow(h, updates, kinds.DeviceTaintRules, s.taintRuleChanged)()
	defer follow(h, updates, kinds.ResourceClaims, s.resourceClaimChanged)()
	defer follow(h, updates, kinds.ResourceSlices, s.sliceChanged)()
	defer follow(h, updates, kinds.CSIDrivers, s.driverChanged)()
	defer follow(h, updates, kinds.CSINodes, s.attachLimitsChanged)()
	defer follow(h, updates, storageCapacities, s.capacityChanged)()
	defer follow(h, updates, kinds.Namespaces, s.namespaceChanged)()
	defer follow(h, updates, kinds.Nodes.Only(func(old, new *corev1.Node) bool {
		return placement.NodeChangeMatters(old, new) || placement.ImagesChanged(old, new)
	}), s.nodeChanged)()
	defer follow(h, updates, kinds.PersistentVolumeClaims, s.claimChanged)()
	defer follow(h, updates, kinds.PersistentVolumes, s.volumeChanged)()
	defer follow(h, updates, kinds.PodDisruptionBudgets, s.budgetChanged)()
	defer follow(h, updates, kinds.StorageClasses, s.classChanged)()
	if options.features.Enabled(features.SchedulerReadsAttachments) {
		defer follow(h, updates, kinds.VolumeAttachments.Only(func(old, new *storagev1.VolumeAttachment) bool {
			return old.UID != new.UID // the spec never changes
		}), s.attachmentChanged)()
	}
	defer follow(h, updates, kinds.Pods, s.podChanged)()

	writing := workerpool.New()
	defer writing.Close()
	inFlight := 0
	execute := func(a *attempt) {
		err := a.write(ctx, h)
		updates.post(func() { inFlight-- })
		if err == nil {
			return
		}
		updates.post(func() { s.failed(a, err) })
		select {
		case <-time.After(a.retryDelay):
			updates.post(func() { s.retry(a) })
		case <-ctx.Done():
		}
	}
	for updates.deliver(ctx) {
		for inFlight < concurrentAttempts {
			a := s.next()
			if a == nil {
				break
			}
			inFlight++
			writing.Go(func() { execute(a) })
		}
	}
}

// follow passes each change of a kind to the goroutine that owns the state.
func follow[T control.Object](
	h *control.Handle, updates *inbox, kind control.Kind[T], changed func(old, new T),
) (stop func()) {
	return kind.Observe(h, func(old, new T) { updates.post(func() { changed(old, new) }) })
}
