//go:build linux

package cri

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	// Below these thresholds the node reports a pressure condition, and so takes no more Pods.
	memoryPressureBytes = 100 << 20
	diskPressureBytes   = 1 << 30
	pidPressureCount    = 1000

	// A node that is not ready is checked more often. It reports NotReady only once that has lasted for notReadyDelay.
	statusInterval, unreadyInterval = 10 * time.Second, 100 * time.Millisecond
	notReadyDelay                   = 3 * time.Second
)

var errNodeDeleted = errors.New("the Node was deleted: start the agent again to register it anew, " +
	"or run 'setpoint node reset'")

// health is what networkLoop and leaseLoop publish to the other loops. Each field has one writer.
type health struct {
	// network holds the result of the last sync of the network.
	network atomic.Pointer[error]
	// podCIDR is the last value of network.Host.PodCIDR.
	podCIDR atomic.Pointer[netip.Prefix]
	// leaseFails is true if the last renewal of the Lease failed.
	leaseFails atomic.Bool
}

func newHealth() *health {
	h := &health{}
	h.network.Store(new(errors.New("it is being set up")))
	h.podCIDR.Store(&netip.Prefix{})
	return h
}

// checkReady returns why the node cannot start Pods, or nil.
func (a *Agent) checkReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	state, err := a.runtime.Status(ctx, false)
	if err != nil {
		return fmt.Errorf("the container runtime does not answer: %w", unwrapGRPC(err))
	}
	if err := *a.health.network.Load(); err != nil {
		return fmt.Errorf("the network is not ready: %w", err)
	}
	for _, c := range state.Status.Conditions {
		if !c.Status && (c.Type == runtimeapi.RuntimeReady || c.Type == runtimeapi.NetworkReady) {
			return fmt.Errorf("%s says %s=false: %s", a.runtime.name, c.Type, c.Message)
		}
	}
	return nil
}

// nodeStatusLoop writes the Node's status whenever it differs from the machine's. It is a heartbeat only while the
// Lease cannot be renewed.
func (a *Agent) nodeStatusLoop(ctx context.Context, self *corev1.Node, ready func()) {
	ready = sync.OnceFunc(ready)
	unready := errorLog{log: a.log, message: "The node is not ready"}
	writeErrors := errorLog{log: a.log, message: "Cannot report the node's status"}
	since := time.Now() // when the node stopped being ready, or zero while it is ready
	for delay := time.Duration(0); a.caches.statusTrigger.wait(ctx, delay); {
		notReady := a.checkReady(ctx)
		if notReady == nil {
			since = time.Time{}
		} else if since.IsZero() {
			since = time.Now()
		}
		// A restart of the agent or the runtime must not take the node's Pods out of their Services.
		delay = unreadyInterval
		if notReady != nil && time.Since(since) < notReadyDelay && a.isReady() {
			continue
		}
		err := a.writeStatus(ctx, self, notReady)
		failed := !apierrors.IsConflict(err) && writeErrors.record(ctx, err)
		switch {
		case apierrors.IsConflict(err): // the watch will bring the newer version
			delay = time.Second
		case notReady == nil && !failed:
			delay, unready.failing = statusInterval, false
			ready()
		case failed || time.Since(since) >= notReadyDelay:
			delay = time.Second
			unready.record(ctx, notReady)
		}
	}
}

// isReady reports whether the cached Node is Ready.
func (a *Agent) isReady() bool {
	node, found := a.caches.nodes.get(a.Name())
	return found && registration.IsReady(node)
}

func (a *Agent) writeStatus(ctx context.Context, self *corev1.Node, notReady error) error {
	old, found := a.caches.nodes.get(a.Name())
	if !found {
		return errNodeDeleted
	}
	node := old.DeepCopy()
	status := &node.Status
	status.Addresses = self.Status.Addresses
	status.DaemonEndpoints = self.Status.DaemonEndpoints
	status.NodeInfo = self.Status.NodeInfo
	status.Capacity, status.Allocatable = self.Status.Capacity, self.Status.Allocatable
	for _, condition := range a.conditions(notReady) {
		registration.SetCondition(status, condition, metav1.Now())
	}
	// Renewals of the Lease fail if its namespace is terminating or a webhook refuses them. The node lifecycle
	// controller also accepts a newer lastHeartbeatTime as a heartbeat.
	ready := registration.Condition(status, corev1.NodeReady)
	if a.health.leaseFails.Load() && time.Since(ready.LastHeartbeatTime.Time).Abs() >= statusInterval/2 {
		ready.LastHeartbeatTime = metav1.Now()
	}
	for key, value := range self.Annotations {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, key, value)
	}
	if objectwalk.Equal(status, &old.Status) && maps.Equal(node.Annotations, old.Annotations) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := a.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	if isReady := registration.IsReady(node); err == nil && isReady != registration.IsReady(old) {
		reason := map[bool]string{true: "NodeReady", false: "NodeNotReady"}[isReady]
		a.events.Event(node, corev1.EventTypeNormal, reason, "Node "+node.Name+" status is now: "+reason)
	}
	return err
}

func (a *Agent) conditions(notReady error) []corev1.NodeCondition {
	status := &corev1.NodeStatus{Conditions: registration.Healthy("the node")}
	flipIf := func(holds bool, condition corev1.NodeConditionType, reason, message string) {
		if c := registration.Condition(status, condition); holds {
			if c.Status == corev1.ConditionTrue {
				c.Status = corev1.ConditionFalse
			} else {
				c.Status = corev1.ConditionTrue
			}
			c.Reason, c.Message = reason, message
		}
	}
	_, memory, err := usage.Memory()
	flipIf(err == nil && memory < memoryPressureBytes, corev1.NodeMemoryPressure, "KubeletHasInsufficientMemory",
		"less than 100 MiB of memory is available")
	_, disk, err := diskSpace(a.dir.Path)
	flipIf(err == nil && disk < diskPressureBytes, corev1.NodeDiskPressure, "KubeletHasDiskPressure",
		"less than 1 GiB is free in "+a.dir.Path)
	processes, err := freePIDs()
	flipIf(err == nil && processes < pidPressureCount, corev1.NodePIDPressure, "KubeletHasInsufficientPID",
		"fewer than 1000 process IDs are free")
	flipIf(notReady != nil, corev1.NodeReady, "KubeletNotReady", fmt.Sprint(notReady))
	return status.Conditions
}
