package control

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/setpoint/setpoint/internal/passes"
)

// A leader that cannot renew stops after renewDeadline, which is before a standby may take over.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// whileLeading runs a term each time that this process wins the Lease, until the context ends.
func whileLeading(ctx context.Context, config *rest.Config, lease types.NamespacedName, log *slog.Logger, measures *measures, term func(context.Context) error) error {
	if lease.Namespace == "" || lease.Name == "" {
		return fmt.Errorf("the Lease %q needs both a namespace and a name", lease)
	}
	client, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return err
	}
	hostname, _ := os.Hostname() // it only helps people tell the replicas apart
	lock := &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: lease.Namespace, Name: lease.Name}, Client: client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: hostname + "_" + string(uuid.NewUUID())},
	}
	defer func() { handOver(ctx, lock, log) }()
	measures.leading(lease.Name, false)
	decided := observeElection(ctx, lease)
	defer decided()
	for err == nil && ctx.Err() == nil {
		err = campaign(ctx, lock, func(leading context.Context) error {
			decided()
			log.Info("Leading", "lease", lease)
			measures.leading(lease.Name, true)
			defer measures.leading(lease.Name, false)
			return term(leading)
		})
		if err == nil && ctx.Err() == nil {
			log.Warn("Lost the Lease, and stopped the controllers", "lease", lease)
		}
	}
	return err
}

// observeElection has a test wait for as long as it can take to win the Lease of a replica that has crashed.
func observeElection(ctx context.Context, lease types.NamespacedName) (decided func()) {
	observer, key := passes.From(ctx), "the election on "+lease.String()
	if observer == nil {
		return func() {}
	}
	observer.Began(key)
	end := sync.OnceFunc(func() { observer.Ended(key, nil) })
	standingBy := time.AfterFunc(2*leaseDuration, end)
	return func() { standingBy.Stop(); end() }
}

// campaign returns after one term, or none if the context ends first.
func campaign(ctx context.Context, lock resourcelock.Interface, term func(context.Context) error) error {
	won := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(leading context.Context) { won <- leading }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	ctx, withdraw := context.WithCancel(ctx)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(ctx)
	}()
	defer func() { withdraw(); <-ended }()
	select {
	case leading := <-won:
		return term(leading)
	case <-ended:
		return nil
	}
}

// handOver frees the Lease if this process holds it. The elector can do that too, but does not wait
// until the controllers have stopped.
func handOver(ctx context.Context, lock resourcelock.Interface, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryPeriod)
	defer cancel()
	record, _, err := lock.Get(ctx)
	if err != nil || record.HolderIdentity != lock.Identity() {
		return
	}
	record.HolderIdentity, record.LeaseDurationSeconds = "", 1
	if err := lock.Update(ctx, *record); err != nil {
		log.Warn("Cannot hand the Lease over, so it has to run out", "err", err)
	}
}
