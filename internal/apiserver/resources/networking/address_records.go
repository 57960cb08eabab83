package networking

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Each cluster IP has an IPAddress, which is written before the request that changed its Service is answered. The
// Services stay the only authority on who holds an address, so an IPAddress that a crash has left missing or stale does
// no harm until the next start mends it.
//
// No lock orders the writers. Each looks at what is stored again after each of its writes, so the last one leaves the
// IPAddress right.

const (
	recordTimeout = 10 * time.Second
	// concurrentRecords lets many repairs share a commit.
	concurrentRecords = 256
)

// IsForeignAddress reports whether an IPAddress reserves the address for something other than a Service.
func IsForeignAddress(env *registry.Env, ip netip.Addr) bool {
	if !env.Features.Enabled(features.MultiCIDRServiceAllocator) {
		return false
	}
	address, found := registry.Get[*networkingv1.IPAddress](env.Cache, "", ip.String())
	if !found {
		return false
	}
	_, ours := serviceOf(address)
	return !ours
}

// serviceOf returns the Service for which an API server made the IPAddress, if one did.
func serviceOf(address *networkingv1.IPAddress) (service types.NamespacedName, found bool) {
	parent := address.Spec.ParentRef
	if address.Labels[networkingv1.LabelManagedBy] != clusternet.AllocatorName ||
		parent == nil || parent.Group != "" || parent.Resource != "services" {
		return service, false
	}
	return types.NamespacedName{Namespace: parent.Namespace, Name: parent.Name}, true
}

// HoldsAddress reports whether the stored Service of that name has the cluster IP.
func HoldsAddress(env *registry.Env, service types.NamespacedName, ip netip.Addr) bool {
	svc, found := registry.Get[*corev1.Service](env.Cache, service.Namespace, service.Name)
	return found && slices.Contains(clusternet.ClusterIPs(&svc.Spec), ip)
}

// RecordAddresses brings the IPAddresses in line for addresses that a Service may have gained or lost. It only logs a
// failure, since the Service's own write stands.
func RecordAddresses(env *registry.Env, service types.NamespacedName, ips []netip.Addr) {
	if !env.Features.Enabled(features.MultiCIDRServiceAllocator) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), recordTimeout)
	defer cancel()
	for _, ip := range ips {
		if err := recordAddress(ctx, env, service, ip); err != nil {
			env.Log.Warn("An IPAddress stays out of date until its Service is written again", "service", service, "err", err)
		}
	}
}

func recordAddress(ctx context.Context, env *registry.Env, service types.NamespacedName, ip netip.Addr) error {
	s, ctx := registry.StorageOf[*networkingv1.IPAddress](env), request.WithNamespace(ctx, metav1.NamespaceNone)
	// The attempts are counted because a replica that has lost etcd may go on seeing the same.
	const attempts = 8
	for range attempts {
		var err error
		switch stored, found := registry.Get[*networkingv1.IPAddress](env.Cache, "", ip.String()); {
		case !found && HoldsAddress(env, service, ip):
			err = s.Ensure(ctx, addressOf(service, ip))
		case found && isStale(env, stored):
			_, _, err = s.Delete(ctx, stored.Name, rest.ValidateAllObjectFunc, metav1.NewPreconditionDeleteOptions(string(stored.UID)))
		default:
			return nil
		}
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return fmt.Errorf("the IPAddress %s keeps changing", ip)
}

// isStale is false for one that only waits for its finalizers.
func isStale(env *registry.Env, address *networkingv1.IPAddress) bool {
	service, ours := serviceOf(address)
	return ours && address.DeletionTimestamp == nil && !HoldsAddress(env, service, clusternet.ParseIP(address.Name))
}

func addressOf(service types.NamespacedName, ip netip.Addr) *networkingv1.IPAddress {
	return &networkingv1.IPAddress{
		ObjectMeta: metav1.ObjectMeta{Name: ip.String(), Labels: map[string]string{
			networkingv1.LabelIPAddressFamily: string(clusternet.FamilyOf(ip)), networkingv1.LabelManagedBy: clusternet.AllocatorName,
		}},
		Spec: networkingv1.IPAddressSpec{
			ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: service.Namespace, Name: service.Name},
		},
	}
}

// restoreDeletedAddresses brings back an IPAddress that is deleted while its Service holds the address.
func restoreDeletedAddresses(s *registry.Storage[*networkingv1.IPAddress]) registry.Routes {
	s.AfterDelete = func(deleted runtime.Object, options *metav1.DeleteOptions) {
		address := deleted.(*networkingv1.IPAddress)
		if service, ours := serviceOf(address); ours && len(options.DryRun) == 0 {
			RecordAddresses(s.Env, service, []netip.Addr{clusternet.ParseIP(address.Name)})
		}
	}
	return nil
}

// repairAddresses mends what a crash has left, or a start under which there were no IPAddresses.
func repairAddresses(ctx context.Context, s *registry.Storage[*networkingv1.IPAddress]) error {
	if !s.Env.Features.Enabled(features.MultiCIDRServiceAllocator) {
		return nil
	}
	claimed := map[netip.Addr]types.NamespacedName{}
	for _, address := range registry.List[*networkingv1.IPAddress](s.Env.Cache, "") {
		if service, ours := serviceOf(address); ours {
			claimed[clusternet.ParseIP(address.Name)] = service
		}
	}
	for _, svc := range registry.List[*corev1.Service](s.Env.Cache, "") {
		for _, ip := range clusternet.ClusterIPs(&svc.Spec) {
			claimed[ip] = types.NamespacedName{Namespace: svc.Namespace, Name: svc.Name}
		}
	}
	var repairs errgroup.Group
	repairs.SetLimit(concurrentRecords)
	for ip, service := range claimed {
		repairs.Go(func() error { return recordAddress(ctx, s.Env, service, ip) })
	}
	return repairs.Wait()
}
