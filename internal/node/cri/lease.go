//go:build linux

package cri

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/node/registration"
)

// leaseLoop renews the node's Lease, which is its heartbeat.
func (a *Agent) leaseLoop(ctx context.Context) {
	errLog := errorLog{log: a.log, message: "Cannot renew the node's Lease"}
	for delay := time.Duration(0); sleep(ctx, delay); {
		delay = registration.RenewInterval
		if errLog.record(ctx, a.renewLease(ctx)) {
			delay = time.Second
		}
		a.health.leaseFails.Store(errLog.failing)
	}
}

func (a *Agent) renewLease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, found := a.caches.nodes.get(a.Name())
	if !found {
		return errNodeDeleted
	}
	leases := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, registration.NewLease(node, time.Now()), metav1.CreateOptions{})
	} else if err == nil {
		registration.Renew(lease, node, time.Now())
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}

// leaseIsRenewed reports whether somebody else is renewing the node's Lease. That tells a second machine of the same
// name from this machine with a new address. It waits for a change, and does not compare renewTime, because the two
// clocks may differ.
func (a *Agent) leaseIsRenewed(ctx context.Context) bool {
	version := func() string {
		lease, _ := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, a.Name(), metav1.GetOptions{})
		return lease.ResourceVersion // empty after an error
	}
	first := version()
	for end := time.Now().Add(leaseWatchTime); time.Now().Before(end) && sleep(ctx, time.Second); {
		if next := version(); next != first && next != "" {
			return true
		}
	}
	return false
}
