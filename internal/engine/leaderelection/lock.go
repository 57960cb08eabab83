package leaderelection

import (
	"context"
	"log/slog"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"
)

// A lock is the Lease as one candidate has seen it. It is used by one goroutine at a time, apart from watch, which
// reads only the fields that never change.
type lock struct {
	Timing
	leases         coordinationv1client.LeaseInterface
	name, identity string
	log            *slog.Logger

	seen *coordinationv1.Lease
	// expires counts from when the last renewal was seen, since the holder's clock may differ from ours.
	expires time.Time
}

type heldError struct{ by string }

func (e heldError) Error() string { return "the Lease is held by " + e.by }

func isLostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (l *lock) holder() string {
	if l.seen == nil {
		return ""
	}
	return ptr.Deref(l.seen.Spec.HolderIdentity, "")
}

func (l *lock) observe(lease *coordinationv1.Lease) {
	if l.seen == nil || !equality.Semantic.DeepEqual(l.seen.Spec, lease.Spec) {
		l.expires = time.Now().Add(time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second)
	}
	l.seen = lease
}

// claim takes or renews the Lease.
func (l *lock) claim(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.RenewDeadline/2) // one request that hangs must leave time for another
	defer cancel()
	if l.holder() == l.identity {
		if err := l.write(ctx, l.seen, l.LeaseDuration); !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return err
		}
	}
	lease, err := l.leases.Get(ctx, l.name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err): // deleting a Lease does not stop its holder, so what was seen still counts
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.name}}
	case err != nil:
		return err
	default:
		l.observe(lease)
	}
	if holder := l.holder(); holder != "" && holder != l.identity && time.Now().Before(l.expires) {
		return heldError{holder}
	}
	return l.write(ctx, lease, l.LeaseDuration)
}

// write holds the Lease for so long, or frees it for 0, provided that it is still as it was read.
func (l *lock) write(ctx context.Context, read *coordinationv1.Lease, duration time.Duration) (err error) {
	lease, now := read.DeepCopy(), metav1.NowMicro()
	spec := &lease.Spec
	if ptr.Deref(spec.HolderIdentity, "") != l.identity {
		spec.AcquireTime, spec.LeaseTransitions = &now, new(ptr.Deref(spec.LeaseTransitions, -1)+1)
	}
	spec.HolderIdentity, spec.RenewTime = &l.identity, &now
	spec.LeaseDurationSeconds = new(max(1, int32((duration+time.Second-1)/time.Second)))
	if duration == 0 {
		spec.HolderIdentity = new("")
	}
	if lease.ResourceVersion == "" {
		lease, err = l.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		l.observe(lease)
	}
	return err
}

// watch wakes a standby as soon as the Lease changes. The election is just as safe without it.
func (l *lock) watch(ctx context.Context, changed chan<- struct{}) {
	named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", l.name).String()}
	for {
		changes, err := l.leases.Watch(ctx, named)
		if apierrors.IsForbidden(err) {
			return
		}
		if err == nil {
			for range changes.ResultChan() {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}
		if !pause(ctx, l.RetryPeriod, nil) {
			return
		}
	}
}

// handOver frees the Lease if it is ours: at once, or after the time in which an unanswered write may still land.
func (l *lock) handOver(ctx context.Context, keepFor time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), l.RetryPeriod)
	defer cancel()
	for {
		lease, err := l.leases.Get(ctx, l.name, metav1.GetOptions{})
		if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != l.identity {
			return
		}
		switch err := l.write(ctx, lease, keepFor); {
		case apierrors.IsConflict(err): // with a renewal that was broken off, and landed all the same
			continue
		case err != nil:
			l.log.Warn("Cannot hand the Lease over, so it has to run out", "err", err)
		case keepFor > 0:
			l.log.Info("Shortened the Lease: a write got no answer, and may yet land", "for", keepFor.Round(time.Millisecond))
		default:
			l.log.Info("Handed the Lease over")
		}
		return
	}
}
