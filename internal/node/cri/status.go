//go:build linux

package cri

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"strconv"
	"strings"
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
	// With less than this left, the node takes no more Pods.
	scarceMemory    = 100 << 20
	scarceDisk      = 1 << 30
	scarceProcesses = 1000

	// A node that is not ready looks again sooner. It says so once that has lasted.
	statusInterval, unreadyInterval = 10 * time.Second, 100 * time.Millisecond
	unreadyPatience                 = 3 * time.Second
)

var errNodeDeleted = errors.New("the Node was deleted: start the agent again to register it anew, or run 'setpoint node reset'")

// A complaint logs a trouble when it begins, and not each time that it is met.
type complaint struct {
	log     *slog.Logger
	about   string
	ongoing bool
}

// note reports whether there is an error.
func (c *complaint) note(ctx context.Context, err error) bool {
	if err != nil && !c.ongoing && ctx.Err() == nil {
		c.log.Warn(c.about, "err", err)
	}
	c.ongoing = err != nil
	return c.ongoing
}

// health is what the loops of the network and the Lease tell the others.
type health struct {
	// network holds the error of the last try to set it up.
	network atomic.Pointer[error]
	// podRange is network.Host's.
	podRange atomic.Pointer[netip.Prefix]
	// leaseFails says that the last try to renew the Lease did.
	leaseFails atomic.Bool
}

func newHealth() *health {
	h := &health{}
	h.network.Store(new(errors.New("it is being set up")))
	h.podRange.Store(&netip.Prefix{})
	return h
}

// obstacle returns why the node cannot start Pods, or nil.
func (a *Agent) obstacle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	state, err := a.runtime.Status(ctx, false)
	if err != nil {
		return fmt.Errorf("the container runtime does not answer: %w", plainly(err))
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

// keepStatus writes the Node's status whenever it differs from the machine's. The Lease is the heartbeat, unless it fails.
func (a *Agent) keepStatus(ctx context.Context, self *corev1.Node, ready func()) {
	ready = sync.OnceFunc(ready)
	unready, unwritten := complaint{log: a.log, about: "The node is not ready"}, complaint{log: a.log, about: "Cannot report the node's status"}
	since := time.Now() // of the trouble, or zero
	for delay := time.Duration(0); a.known.forStatus.await(ctx, delay); {
		obstacle := a.obstacle(ctx)
		if since = cmp.Or(since, time.Now()); obstacle == nil {
			since = time.Time{}
		}
		// A restart of the agent or the runtime must not take the node's Pods out of their Services.
		if delay = unreadyInterval; obstacle != nil && time.Since(since) < unreadyPatience && a.isReady() {
			continue
		}
		err := a.report(ctx, self, obstacle)
		failed := !apierrors.IsConflict(err) && unwritten.note(ctx, err)
		switch {
		case apierrors.IsConflict(err): // the newer version is on its way
			delay = time.Second
		case obstacle == nil && !failed:
			delay, unready.ongoing = statusInterval, false
			ready()
		case failed || time.Since(since) >= unreadyPatience:
			delay = time.Second
			unready.note(ctx, obstacle)
		}
	}
}

// isReady reports whether the cluster takes the node to be.
func (a *Agent) isReady() bool {
	node, found := a.known.nodes.get(a.Name())
	return found && registration.IsReady(node)
}

func (a *Agent) report(ctx context.Context, self *corev1.Node, obstacle error) error {
	old, found := a.known.nodes.get(a.Name())
	if !found {
		return errNodeDeleted
	}
	node := old.DeepCopy()
	status := &node.Status
	status.Addresses, status.DaemonEndpoints, status.NodeInfo = self.Status.Addresses, self.Status.DaemonEndpoints, self.Status.NodeInfo
	status.Capacity, status.Allocatable = self.Status.Capacity, self.Status.Allocatable
	for _, condition := range a.conditions(obstacle) {
		registration.SetCondition(status, condition, metav1.Now())
	}
	// The Lease's namespace can be terminating, or a webhook can refuse it. A newer heartbeat here also counts as life.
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
	if is := registration.IsReady(node); err == nil && is != registration.IsReady(old) {
		reason := map[bool]string{true: "NodeReady", false: "NodeNotReady"}[is]
		a.events.Event(node, corev1.EventTypeNormal, reason, "Node "+node.Name+" status is now: "+reason)
	}
	return err
}

func (a *Agent) conditions(obstacle error) []corev1.NodeCondition {
	status := &corev1.NodeStatus{Conditions: registration.Healthy("the node")}
	flipIf := func(holds bool, condition corev1.NodeConditionType, reason, message string) {
		if c := registration.Condition(status, condition); holds {
			c.Status = map[corev1.ConditionStatus]corev1.ConditionStatus{corev1.ConditionTrue: corev1.ConditionFalse, corev1.ConditionFalse: corev1.ConditionTrue}[c.Status]
			c.Reason, c.Message = reason, message
		}
	}
	_, memory, err := usage.Memory()
	flipIf(err == nil && memory < scarceMemory, corev1.NodeMemoryPressure, "KubeletHasInsufficientMemory", "less than 100 MiB of memory is available")
	_, disk, err := diskSpace(a.dir.Path)
	flipIf(err == nil && disk < scarceDisk, corev1.NodeDiskPressure, "KubeletHasDiskPressure", "less than 1 GiB is free in "+a.dir.Path)
	processes, err := spareProcessIDs()
	flipIf(err == nil && processes < scarceProcesses, corev1.NodePIDPressure, "KubeletHasInsufficientPID", "fewer than 1000 process IDs are free")
	flipIf(obstacle != nil, corev1.NodeReady, "KubeletNotReady", fmt.Sprint(obstacle))
	return status.Conditions
}

func spareProcessIDs() (int, error) {
	most, err := strconv.Atoi(firstLine("/proc/sys/kernel/pid_max"))
	_, after, _ := strings.Cut(firstLine("/proc/loadavg"), "/") // "… RUNNING/ALL LAST"
	var used int
	_, scanErr := fmt.Sscan(after, &used)
	return most - used, errors.Join(err, scanErr)
}
