package crtest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/setpoint/setpoint/internal/testonly/expectfail"
	"github.com/setpoint/setpoint/setpointtest"
	"github.com/setpoint/setpoint/setpointtest/crtest"
)

var bare = setpointtest.Options{Nodes: new(0)}

// reconcileSecret starts an operator that has one Secret to reconcile.
func reconcileSecret(c *setpointtest.Cluster, f func(context.Context) (reconcile.Result, error)) {
	crtest.Start(c, crtest.Options{Setup: func(mgr manager.Manager) error {
		return builder.ControllerManagedBy(mgr).For(&corev1.Secret{}).Complete(reconcile.Func(
			func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) { return f(ctx) }))
	}})
	c.ApplyYAML(`{apiVersion: v1, kind: Secret, metadata: {name: a}}`)
}

// These tests pin the log messages from which crtest learns of controller-runtime's reconciles.
func TestSettleWaitsForReconciles(t *testing.T) {
	t.Parallel()
	for name, last := range map[string]reconcile.Result{"success": {}, "a later requeue": {RequeueAfter: 24 * time.Hour}} {
		t.Run("twenty errors and "+name, func(t *testing.T) {
			bare.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
				var calls atomic.Int32
				reconcileSecret(c, func(ctx context.Context) (reconcile.Result, error) {
					log.FromContext(ctx).WithValues("name", "another").
						Info("Reconciling") // Operators often log this message too.
					if calls.Add(1) <= 20 {
						return reconcile.Result{}, errors.New("not yet")
					}
					<-time.After(5 * time.Minute)
					calls.Add(100)
					return last, nil
				})
				c.Settle()
				if calls.Load() != 121 {
					t.Errorf("Settle returned at %d", calls.Load())
				}
			})
		})
	}
}

func TestSettleWaitsForAShortRequeueAfterALongReconcile(t *testing.T) {
	t.Parallel()
	bare.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		var calls atomic.Int32
		reconcileSecret(c, func(context.Context) (reconcile.Result, error) {
			if calls.Add(1) > 1 {
				return reconcile.Result{}, nil
			}
			<-time.After(time.Minute)
			return reconcile.Result{RequeueAfter: 5 * time.Second}, nil
		})
		c.Settle()
		if calls.Load() != 2 {
			t.Errorf("Settle returned after %d reconciles", calls.Load())
		}
	})
}

func TestATestThatEndsOnALastingErrorFails(t *testing.T) {
	t.Parallel()
	expectfail.Test(t, func(t *testing.T) {
		bare.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
			reconcileSecret(c, func(context.Context) (reconcile.Result, error) {
				return reconcile.Result{}, errors.New("no licence")
			})
			c.Advance(time.Minute)
		})
	}, `secret default/a keeps failing: no licence`)
}

func TestAManagerStopsWhileItsCachesSync(t *testing.T) {
	t.Parallel()
	bare.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		op := crtest.Start(c, crtest.Options{Setup: func(mgr manager.Manager) error {
			_, err := mgr.GetCache().GetInformer(context.Background(), &corev1.Secret{})
			return err
		}})
		c.LagWatch("secrets") // The next manager's cache then never syncs.
		began := time.Now()
		op.Restart()
		op.Stop()
		if time.Since(began) > 10*time.Second {
			t.Errorf("stopping took %v", time.Since(began))
		}
	})
}

func TestAllowedErrorsSettle(t *testing.T) {
	t.Parallel()
	bare.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		reconcileSecret(c, func(context.Context) (reconcile.Result, error) {
			return reconcile.Result{}, errors.New("no licence")
		})
		c.AllowErrors("secret default/a .*licence")
		began := time.Now()
		c.Settle()
		if time.Since(began) != 10*time.Second {
			t.Errorf("Settle took %v", time.Since(began))
		}
	})
}

func TestWhatCannotSettleIsNamed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start func(*setpointtest.Cluster)
		want  string
	}{
		"a panic": {func(c *setpointtest.Cluster) {
			reconcileSecret(c, func(context.Context) (reconcile.Result, error) { panic("oops") })
		}, `secret default/a keeps failing: panic: oops`},
		"a requeue loop": {func(c *setpointtest.Cluster) {
			reconcileSecret(c, func(context.Context) (reconcile.Result, error) {
				return reconcile.Result{RequeueAfter: time.Nanosecond}, nil
			})
		}, `hot loop: secret default/a was reconciled 5000 times`},
		"a missing CRD": {func(c *setpointtest.Cluster) {
			crtest.Start(c, crtest.Options{Setup: widgets{}.setup})
		}, `operator has stopped by itself.*failed to wait for widget caches to sync`},
		"two controllers of one name": {func(c *setpointtest.Cluster) {
			c.Apply("testdata/config")
			crtest.Start(c, crtest.Options{
				Setup: func(mgr manager.Manager) error { return errors.Join(widgets{}.setup(mgr), widgets{}.setup(mgr)) },
			})
		}, `two controllers have this name`},
		"one of two keys, in a log of the operator's own": {func(c *setpointtest.Cluster) {
			crtest.Start(c, crtest.Options{
				Manager: manager.Options{LeaderElection: true},
				Setup: func(mgr manager.Manager) error {
					return builder.ControllerManagedBy(mgr).For(&corev1.Namespace{}).
						WithLogConstructor(func(req *reconcile.Request) logr.Logger {
							return mgr.GetLogger().WithValues("request", req)
						}).
						Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
							if req.Name == "default" {
								return reconcile.Result{}, reconcile.TerminalError(errors.New("never"))
							}
							return reconcile.Result{RequeueAfter: time.Minute}, nil
						}))
				},
			})
		}, `request=/default keeps failing`},
		"a failed setup": {func(c *setpointtest.Cluster) {
			crtest.Start(c, crtest.Options{Setup: func(manager.Manager) error { return errors.New("no flag") }})
		}, `in Setup: no flag`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectfail.Test(t, func(t *testing.T) {
				bare.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
					test.start(c)
					c.Settle()
				})
			}, test.want)
		})
	}
}

func TestInRealTime(t *testing.T) {
	t.Parallel()
	c := bare.Start(t)
	c.Apply("testdata/config")
	operator := widgets{cloud: &cloud{disks: map[string]string{}}}
	crtest.Start(c, crtest.Options{As: "widget-system/widgets", Setup: operator.setup})
	admin, err := client.NewWithWatch(c.Config(), client.Options{})
	if err != nil {
		t.Fatal(err)
	}
	changes, err := admin.Watch(t.Context(), &corev1.ConfigMapList{}, client.MatchingLabels{"widget": "a"})
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Stop()
	c.ApplyYAML(aWidget)
	<-changes.ResultChan()
	c.Settle()
	c.WantField("widget/a", ".status.secret", "a")
}
