package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/clusternet"
)

// Advertised returns the endpoint of the Service default/kubernetes. That is the server's address if an endpoint of the
// Service's family can have it, and otherwise a stand-in with the server's port.
func (e *Env) Advertised() netip.AddrPort {
	const httpsPort = 443
	family := e.Ranges.Families()[0]
	if svc, found := Get[*corev1.Service](e.Cache, metav1.NamespaceDefault, "kubernetes"); found && len(svc.Spec.IPFamilies) > 0 {
		family = svc.Spec.IPFamilies[0] // it may be from before the ranges changed
	}
	host, portText, _ := net.SplitHostPort(e.Address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	address := clusternet.ParseIP(host)
	if !address.IsGlobalUnicast() || clusternet.FamilyOf(address) != family {
		address = clusternet.ServerStandIn(family)
	}
	return netip.AddrPortFrom(address, cmp.Or(uint16(port), httpsPort))
}

// Advertise keeps an object that tells where the server is in step with this start. Among replicas only the one that
// leads does that: see [Env.Advertise]. The object must be essential to its kind.
func (s *Storage[T]) Advertise(ctx context.Context, obj T) error {
	if s.Env.Shared && !s.Env.leads() || !s.Env.namespaceIsActive(obj.GetNamespace()) {
		return nil
	}
	if err := s.advertise(request.WithNamespace(ctx, obj.GetNamespace()), obj); err != nil {
		return fmt.Errorf("writing the %s %s: %w", kindName[T](), obj.GetName(), err)
	}
	return nil
}

// Advertise makes this replica the one that the endpoints of the Service default/kubernetes point to, until the
// context ends.
func (e *Env) Advertise(ctx context.Context) (err error) {
	e.term.Store(&ctx)
	for _, hook := range e.startHooks {
		if len(hook.essential) > 0 {
			err = errors.Join(err, hook.run(ctx))
		}
	}
	return err
}

func (e *Env) leads() bool {
	term := e.term.Load()
	return term != nil && (*term).Err() == nil
}

func (s *Storage[T]) advertise(ctx context.Context, obj T) error {
	write := func() error {
		_, _, err := s.Update(ctx, obj.GetName(), rest.DefaultUpdatedObjectInfo(obj), nil, nil, true, &metav1.UpdateOptions{})
		return err
	}
	remove := func() error {
		_, _, err := s.Delete(ctx, obj.GetName(), rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
		return err
	}
	s.Env.Scheme.Default(obj)
	_, stored := Get[T](s.Env.Cache, obj.GetNamespace(), obj.GetName())
	err := write()
	if stored && apierrors.IsInvalid(err) { // somebody else's, which differs in a field that cannot change
		return cmp.Or(remove(), write())
	}
	return err
}
