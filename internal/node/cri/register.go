//go:build linux

package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/setpoint/setpoint/internal/base/backoff"
	"github.com/setpoint/setpoint/internal/base/version"
	"github.com/setpoint/setpoint/internal/node/cri/membership"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	maxPods = 110
	// Registration is retried with an exponential back-off between these bounds.
	initialRegistrationRetry = 100 * time.Millisecond
	maxRegistrationRetry     = 2 * time.Second
	// leaseWatchTime is long enough to see another agent renew the Lease.
	leaseWatchTime = registration.RenewInterval * 3 / 2
)

var errNameTaken = errors.New("its name is taken")

func isPermanentError(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err)
}

// register creates the Node, or takes over the existing one of that name. It retries until it succeeds or meets an
// error that a retry cannot cure.
func (a *Agent) register(ctx context.Context, self *corev1.Node, isPermanent func(error) bool) error {
	logged := false
	for attempt := 0; ; attempt++ {
		switch err := a.tryToRegister(ctx, self); {
		case err == nil:
			return nil
		case errors.Is(err, membership.ErrOtherCluster):
			return err
		case errors.Is(err, errNameTaken) || isPermanent(err):
			return fmt.Errorf("cannot register the node: %w", err)
		case !logged && ctx.Err() == nil:
			logged = true
			a.log.Warn("Waiting for the API server to take the node", "err", err)
		}
		if !sleep(ctx, backoff.Delay(initialRegistrationRetry, maxRegistrationRetry, attempt)) {
			return ctx.Err()
		}
	}
}

func (a *Agent) tryToRegister(ctx context.Context, self *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+leaseWatchTime)
	defer cancel()
	nodes := a.client.CoreV1().Nodes()
	// Check this permission now, because a reflector that lacks it would retry silently for ever.
	_, err := a.client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("the group system:nodes needs the ClusterRole system:node-proxier: %w", err)
	}
	if _, err := membership.Check(ctx, a.dir, a.client.CoreV1(), a.authorities); err != nil {
		return err
	}
	// A kubelet must not be newer than its server, and Setpoint's can be an older version of Kubernetes.
	served, err := a.client.Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Raw()
	var info apiversion.Info
	if err == nil && json.Unmarshal(served, &info) == nil && version.IsSetpoint(&info) {
		self.Status.NodeInfo.KubeletVersion = info.GitVersion
	}
	// Read first, so that a restart makes no needless write, which admission could refuse.
	node, err := nodes.Get(ctx, self.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = nodes.Create(ctx, self, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	if address := registration.Address(node, corev1.NodeInternalIP); node.Labels[registration.SimulatedLabel] == "true" {
		return fmt.Errorf("%w by a simulated node: give another with --node-name", errNameTaken)
	} else if address != a.machine.HostIP && registration.IsReady(node) && a.leaseIsRenewed(ctx) {
		return fmt.Errorf("%w by the machine at %s, which is running: give another with --node-name", errNameTaken, address)
	}
	if includes(node.Labels, self.Labels) && includes(node.Annotations, self.Annotations) {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{
		ObjectMeta: metav1.ObjectMeta{Labels: self.Labels, Annotations: self.Annotations},
	})
	if err == nil {
		_, err = nodes.Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func includes(all, some map[string]string) bool {
	return labels.SelectorFromValidatedSet(some).Matches(labels.Set(all))
}
