package registry

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
)

// Advertised returns the server's address, and whether it is one that an endpoint of an IPv4 Service can have.
func (e *Env) Advertised() (address netip.AddrPort, routable bool) {
	address, err := netip.ParseAddrPort(e.Address)
	return address, err == nil && address.Addr().Is4() && address.Addr().IsGlobalUnicast()
}

// Advertise keeps an object that tells where the server is in step with this start: it is written if
// the server has a routable address, and otherwise removed if an earlier start left it. Among
// replicas that waits for [Env.Advertise].
func (s *Storage[T]) Advertise(ctx context.Context, obj T) error {
	if !s.Env.Shared {
		return s.advertise(ctx, obj)
	}
	s.Env.advertisements = append(s.Env.advertisements, func(ctx context.Context) error { return s.advertise(ctx, clone(obj)) })
	return nil
}

// Advertise makes this replica the one that the objects tell of.
func (e *Env) Advertise(ctx context.Context) (err error) {
	for _, advertise := range e.advertisements {
		err = errors.Join(err, advertise(ctx))
	}
	return err
}

func (s *Storage[T]) advertise(ctx context.Context, obj T) (err error) {
	ctx = request.WithNamespace(ctx, obj.GetNamespace())
	_, stored := Get[T](s.Env.Cache, obj.GetNamespace(), obj.GetName())
	if _, routable := s.Env.Advertised(); routable {
		s.Env.Scheme.Default(obj)
		_, _, err = s.Update(ctx, obj.GetName(), rest.DefaultUpdatedObjectInfo(obj), nil, nil, true, &metav1.UpdateOptions{})
	} else if stored {
		_, _, err = s.Delete(ctx, obj.GetName(), rest.ValidateAllObjectFunc, &metav1.DeleteOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the %s %s: %w", kindName[T](), obj.GetName(), err)
	}
	return nil
}
