package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/allocator"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A serviceRoute gives Services their cluster IPs and node ports.
type serviceRoute struct {
	*registry.Storage[*corev1.Service]
	ips              clusterIPRange
	hosts, nodePorts *allocator.Range
}

func newServiceRoute(s *registry.Storage[*corev1.Service]) *serviceRoute {
	stored := func(name types.NamespacedName) *corev1.ServiceSpec {
		if svc, found := registry.Get[*corev1.Service](s.Env.Cache, name.Namespace, name.Name); found {
			return &svc.Spec
		}
		return &corev1.ServiceSpec{}
	}
	ips, ports := clusterIPRange{s.Env.Ranges.ClusterIPs}, s.Env.Ranges.NodePorts
	staticHosts, staticPorts := max(staticBand(ips.size(), 16, 256)-serverHost, 0), staticBand(ports.Size, 32, 128)
	r := &serviceRoute{
		Storage: s,
		ips:     ips,
		// The server's own address is left out, so that its Service can always come back.
		hosts: &allocator.Range{First: serverHost + 1, Last: ips.size() - 2,
			Static: staticHosts, Holds: func(owner types.NamespacedName, n int) bool {
				host, _ := ips.hostOf(stored(owner).ClusterIP)
				return host == n
			}},
		nodePorts: &allocator.Range{First: ports.Base, Last: ports.Base + ports.Size - 1,
			Static: staticPorts, Holds: func(owner types.NamespacedName, n int) bool {
				spec := stored(owner)
				return int(spec.HealthCheckNodePort) == n ||
					mayHaveNodePorts(spec) && slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool {
						return int(port.NodePort) == n
					})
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

// ServicesClash reports whether two Services have the same cluster IP, or a node port in common.
func ServicesClash(a, b *corev1.Service) bool {
	if ip := a.Spec.ClusterIP; ip == b.Spec.ClusterIP && ip != "" && !isHeadless(&a.Spec) {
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
	if host, allocated := r.ips.hostOf(spec.ClusterIP); allocated {
		r.hosts.Restore(owner, host)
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
	ips              clusterIPRange
	ports            utilnet.PortRange
	hosts, nodePorts *allocator.Claim
	exhausted        error // set if a range had nothing left
}

func (a *allocation) end() {
	if a.hosts != nil {
		a.hosts.End()
		a.nodePorts.End()
	}
}

type allocationKey struct{}

// Update keeps the claims until the write has ended. The library finishes an update's hooks before
// it commits, and another Service could take the same number in between.
func (r *serviceRoute) Update(ctx context.Context, name string,
	update rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, allowCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	a := &allocation{}
	defer a.end()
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
		finish = func(context.Context, bool) { a.end() }
	}
	*a = allocation{
		owner: types.NamespacedName{
			Namespace: request.NamespaceValue(ctx), Name: svc.Name,
		}, creating: was == nil, dryRun: len(dryRun) > 0,
		ips: r.ips, ports: r.Env.Ranges.NodePorts,
	}
	was = cmp.Or(was, &corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName}) // which holds nothing
	a.hosts, a.nodePorts = r.hosts.Claim(a.owner, a.dryRun), r.nodePorts.Claim(a.owner, a.dryRun)
	var err error
	if errs := check.Once(r.Env.Features, func(at check.Field) { a.allocate(at, &svc.Spec, was) }); len(errs) > 0 {
		err = apierrors.NewInvalid(schema.GroupKind{Kind: "Service"}, svc.Name, errs)
	} else if a.exhausted != nil {
		err = apierrors.NewForbidden(r.DefaultQualifiedResource, svc.Name, a.exhausted)
	}
	if err != nil {
		a.end()
	}
	return finish, err
}

// allocate claims only what is new. The rest stays with the stored Service, on whose version the write depends.
func (a *allocation) allocate(at check.Field, spec, was *corev1.ServiceSpec) {
	at = at.Child("spec")
	keepAllocated(spec, was)
	followClusterIP(spec, was)
	if isExternalName(spec) || !at.Passes(func() { completeIPFamilies(at, spec, was) }) {
		return
	}
	if isExternalName(was) && !isHeadless(spec) && !a.allocateClusterIP(at.Child("clusterIPs"), spec) {
		return
	}
	if !mayHaveNodePorts(spec) || !a.allocateNodePorts(at.Child("ports"), spec, was) {
		return
	}
	if needsHealthCheck(spec) && !needsHealthCheck(was) {
		a.allocateNodePort(at.Child("healthCheckNodePort"), &spec.HealthCheckNodePort)
	}
}

func (a *allocation) allocateClusterIP(at check.Field, spec *corev1.ServiceSpec) bool {
	if spec.ClusterIP == "" {
		host, err := a.hosts.Next()
		if err != nil {
			a.exhausted = fmt.Errorf("failed to allocate a cluster IP from %s: %w", a.ips, err)
			return false
		}
		spec.ClusterIP, spec.ClusterIPs = a.ips.address(host), []string{a.ips.address(host)}
		return true
	}
	host, _ := a.ips.hostOf(spec.ClusterIP)
	if host == serverHost && a.owner == (types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: serverServiceName}) {
		return true
	}
	err := a.hosts.Take(host)
	failed := "failed to allocate IP " + spec.ClusterIP + ": provided IP is "
	if host == serverHost || errors.Is(err, allocator.ErrTaken) {
		return at.Must(a.dryRun, spec.ClusterIPs, failed+"already allocated") // upstream's dry run does not look
	}
	return at.Must(err == nil, spec.ClusterIPs, failed+"not in the valid range. The range of valid IPs is "+a.ips.String())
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
	if *port == 0 {
		next, err := a.nodePorts.Next()
		if err != nil {
			a.exhausted = fmt.Errorf("failed to allocate a node port from %s: %w", a.ports, err)
		}
		*port = int32(next) //nolint:gosec // a port
		return err == nil
	}
	err := a.nodePorts.Take(int(*port))
	if errors.Is(err, allocator.ErrOutOfRange) {
		return at.Must(a.dryRun, *port, // upstream's dry run does not look
			"provided port is not in the valid range. The range of valid ports is "+a.ports.String())
	}
	return at.Must(err == nil, *port, "provided port is already allocated")
}
