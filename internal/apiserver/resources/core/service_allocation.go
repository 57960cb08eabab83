package core

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/allocator"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/apiserver/resources/networking"
)

// A serviceRoute gives Services their cluster IPs and node ports.
type serviceRoute struct {
	*registry.Storage[*corev1.Service]
	ips       *allocator.Pool[netip.Addr]
	nodePorts *allocator.Pool[int]
}

func newServiceRoute(s *registry.Storage[*corev1.Service]) *serviceRoute {
	r := &serviceRoute{
		Storage: s,
		ips: &allocator.Pool[netip.Addr]{
			Holds: func(owner types.NamespacedName, ip netip.Addr) bool { return networking.HoldsAddress(s.Env, owner, ip) },
			// The server's own address is kept for its Service, so that it can always come back.
			Barred: func(ip netip.Addr) bool {
				return ip == s.Env.Ranges.ServerIP() || networking.IsForeignAddress(s.Env, ip)
			},
		},
		nodePorts: &allocator.Pool[int]{Holds: func(owner types.NamespacedName, n int) bool {
			svc, found := registry.Get[*corev1.Service](s.Env.Cache, owner.Namespace, owner.Name)
			return found && (int(svc.Spec.HealthCheckNodePort) == n || mayHaveNodePorts(&svc.Spec) &&
				slices.ContainsFunc(svc.Spec.Ports, func(port corev1.ServicePort) bool { return int(port.NodePort) == n }))
		}},
	}
	r.restoreAll()
	s.BeginCreate = func(ctx context.Context, obj runtime.Object,
		options *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
		return r.begin(ctx, obj.(*corev1.Service), nil, options.DryRun)
	}
	s.BeginUpdate = func(ctx context.Context, obj, old runtime.Object,
		options *metav1.UpdateOptions) (genericregistry.FinishFunc, error) {
		return r.begin(ctx, obj.(*corev1.Service), old.(*corev1.Service).Spec.DeepCopy(), options.DryRun)
	}
	return r
}

func (r *serviceRoute) restoreAll() {
	for _, svc := range registry.List[*corev1.Service](r.Env.Cache, "") {
		r.restore(svc)
	}
}

// ServicesClash reports whether two Services have a cluster IP or a node port in common.
func ServicesClash(a, b *corev1.Service) bool {
	if sets.New(clusternet.ClusterIPs(&a.Spec)...).HasAny(clusternet.ClusterIPs(&b.Spec)...) {
		return true
	}
	return mayHaveNodePorts(&a.Spec) && mayHaveNodePorts(&b.Spec) &&
		heldPorts(&a.Spec).HasAny(heldPorts(&b.Spec).UnsortedList()...)
}

func heldPorts(spec *corev1.ServiceSpec) sets.Set[int32] {
	return nodePortsOf(spec).Insert(spec.HealthCheckNodePort).Delete(0)
}

func (r *serviceRoute) restore(svc *corev1.Service) {
	owner, spec := types.NamespacedName{Namespace: svc.Namespace, Name: svc.Name}, &svc.Spec
	for _, ip := range clusternet.ClusterIPs(spec) {
		r.ips.Restore(owner, ip)
	}
	if mayHaveNodePorts(spec) {
		for port := range heldPorts(spec) {
			r.nodePorts.Restore(owner, int(port))
		}
	}
}

// An allocation is what one attempt to write a Service has claimed.
type allocation struct {
	owner            types.NamespacedName
	creating, dryRun bool
	env              *registry.Env
	ips              *allocator.Claim[netip.Addr]
	nodePorts        *allocator.Claim[int]
	touched          []netip.Addr // those that the Service has before the write or after it
	exhausted        error        // set if a range had nothing left
}

func (a *allocation) end() {
	if a.ips != nil {
		a.ips.End()
		a.nodePorts.End()
	}
}

// finish follows the last attempt, whatever came of it.
func (a *allocation) finish() {
	a.end()
	if len(a.touched) > 0 && !a.dryRun {
		networking.RecordAddresses(a.env, a.owner, a.touched)
	}
}

// Watch passes the Decorator by, which could not change the events that all watchers share. Nor can upstream's.
func (r *serviceRoute) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	undecorated := *r.Store
	undecorated.Decorator = nil
	return undecorated.Watch(ctx, options)
}

type allocationKey struct{}

// Update keeps the claims until the write has ended. The library finishes an update's hooks before
// it commits, and another Service could take the same number in between.
func (r *serviceRoute) Update(ctx context.Context, name string,
	update rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, allowCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	a := &allocation{}
	defer a.finish()
	return r.Storage.Update(context.WithValue(ctx, allocationKey{}, a),
		name, update, admitCreate, admitUpdate, allowCreate, options)
}

// begin allocates for one attempt to write. For a new Service, was is nil.
func (r *serviceRoute) begin(
	ctx context.Context, svc *corev1.Service, was *corev1.ServiceSpec, dryRun []string,
) (genericregistry.FinishFunc, error) {
	if r.Env.Shared { // other replicas allocate too
		r.restoreAll()
	}
	a, updating := ctx.Value(allocationKey{}).(*allocation)
	finish := func(context.Context, bool) {}
	if updating {
		a.end() // of an attempt that lost to another write
	} else {
		a = &allocation{}
		finish = func(context.Context, bool) { a.finish() }
	}
	*a = allocation{
		owner: types.NamespacedName{
			Namespace: request.NamespaceValue(ctx), Name: svc.Name,
		}, creating: was == nil, dryRun: len(dryRun) > 0,
		env: r.Env,
	}
	was = cmp.Or(was, &corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName}) // which holds nothing
	a.ips, a.nodePorts = r.ips.Claim(a.owner, a.dryRun), r.nodePorts.Claim(a.owner, a.dryRun)
	var err error
	if errs := check.Once(r.Env.Features, func(at check.Field) { a.allocate(at, &svc.Spec, was) }); len(errs) > 0 {
		err = apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, svc.Name, errs)
	} else if a.exhausted != nil {
		err = apierrors.NewForbidden(r.DefaultQualifiedResource, svc.Name, a.exhausted)
	}
	if err != nil {
		a.end()
	}
	a.touched = slices.Concat(clusternet.ClusterIPs(was), clusternet.ClusterIPs(&svc.Spec))
	return finish, err
}

// allocate claims only what is new. The rest stays with the stored Service, on whose version the write depends.
func (a *allocation) allocate(at check.Field, spec, was *corev1.ServiceSpec) {
	at = at.Child("spec")
	keepAllocated(spec, was)
	followClusterIP(spec, was)
	if isExternalName(spec) || !at.Passes(func() { completeIPFamilies(at, spec, was, a.env.Ranges.Families()) }) {
		return
	}
	if !isHeadless(spec) && !isHeadless(was) && !a.allocateClusterIPs(at.Child("clusterIPs"), spec, len(was.ClusterIPs)) {
		return
	}
	if !mayHaveNodePorts(spec) || !a.allocateNodePorts(at.Child("ports"), spec, was) {
		return
	}
	if needsHealthCheck(spec) && !needsHealthCheck(was) {
		a.allocateNodePort(at.Child("healthCheckNodePort"), &spec.HealthCheckNodePort)
	}
}

// allocateClusterIPs finds an address for each family but the first few, whose addresses the Service holds already.
func (a *allocation) allocateClusterIPs(at check.Field, spec *corev1.ServiceSpec, held int) bool {
	for i := held; i < len(spec.IPFamilies); i++ {
		prefixes := slices.DeleteFunc(networking.ClusterIPRanges(a.env), func(prefix netip.Prefix) bool {
			return clusternet.FamilyOf(prefix.Addr()) != spec.IPFamilies[i]
		})
		if i < len(spec.ClusterIPs) {
			if !a.takeClusterIP(at, spec.ClusterIPs, i, prefixes) {
				return false
			}
			continue
		}
		var ranges []allocator.Range[netip.Addr]
		for _, prefix := range prefixes {
			ranges = append(ranges, hostsOf(prefix))
		}
		ip, found := a.ips.Next(ranges...)
		if !found {
			a.exhausted = fmt.Errorf("failed to allocate a cluster IP from %s: range is full", prefixes)
			return false
		}
		spec.ClusterIPs = append(slices.Clip(spec.ClusterIPs), ip.String())
		spec.ClusterIP = spec.ClusterIPs[0]
	}
	return true
}

func (a *allocation) takeClusterIP(at check.Field, asked []string, i int, prefixes []netip.Prefix) bool {
	ip, failed := clusternet.ParseIP(asked[i]), "failed to allocate IP "+asked[i]+": provided IP is "
	// The server's own Service starts before the ServiceCIDR of a new range does, and no other can take its address.
	if a.owner == serverServiceKey[0] && ip == a.env.Ranges.ServerIP() && !isServerIPTaken(a.env) {
		return true
	}
	inRange := slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return isHostOf(prefix, ip) })
	return at.Must(inRange, asked, fmt.Sprint(failed, "not in the valid range. The ranges of valid IPs are ", prefixes)) &&
		at.Must(a.ips.Take(ip) || a.dryRun, asked, failed+"already allocated") // upstream's dry run does not look
}

func (a *allocation) allocateNodePorts(at check.Field, spec, was *corev1.ServiceSpec) bool {
	held := map[int32]int32{} // the port of each node port
	for _, port := range was.Ports {
		if port.NodePort != 0 && mayHaveNodePorts(was) {
			held[port.NodePort] = port.Port
		}
	}
	// Ports that differ only in protocol share a node port, unless they ask otherwise.
	shared := map[int32]int32{}
	for _, port := range spec.Ports {
		shared[port.Port] = cmp.Or(shared[port.Port], port.NodePort)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		if port.NodePort == 0 && !getsNodePorts(spec) {
			continue
		}
		port.NodePort = cmp.Or(port.NodePort, shared[port.Port])
		// Upstream lets ports of different numbers share one only through an update.
		holder, isHeld := held[port.NodePort]
		if (!isHeld || a.creating && holder != port.Port) && !a.allocateNodePort(at.Index(i).Child("nodePort"), &port.NodePort) {
			return false
		}
		held[port.NodePort] = port.Port
		shared[port.Port] = cmp.Or(shared[port.Port], port.NodePort)
	}
	return true
}

func (a *allocation) allocateNodePort(at check.Field, port *int32) bool {
	ports := a.env.Ranges.NodePorts
	if *port == 0 {
		next, found := a.nodePorts.Next(portsOf(ports))
		if !found {
			a.exhausted = fmt.Errorf("failed to allocate a node port from %s: range is full", ports)
		}
		*port = int32(next)
		return found
	}
	if !ports.Contains(int(*port)) {
		return at.Must(a.dryRun, *port, // upstream's dry run does not look
			"provided port is not in the valid range. The range of valid ports is "+ports.String())
	}
	return at.Must(a.nodePorts.Take(int(*port)), *port, "provided port is already allocated")
}
