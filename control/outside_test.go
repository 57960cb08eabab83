package control_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/setpointtest"
)

func TestAFinalizerOutlastsAFailedChangeThatMayYetLand(t *testing.T) {
	const finalizer = "example.com/socket"
	for name, tc := range map[string]struct {
		lease    types.NamespacedName
		restarts bool
	}{
		"in one process":   {},
		"across a restart": {restarts: true},
		"across leaders":   {types.NamespacedName{Namespace: "default", Name: "lamp"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
				var on, landed atomic.Bool
				sockets := control.Outside[int, bool]{
					Name: "sockets", Look: func(context.Context, int) (bool, error) { return on.Load(), nil },
				}
				timeOut := func(context.Context) error {
					time.AfterFunc(4*time.Second, func() { on.Store(true); landed.Store(true) })
					return errors.New("timed out")
				}
				var sent atomic.Bool
				op := operate(c, control.Options{Lease: tc.lease},
					lampController(func(v control.View, l *Lamp) (p control.Plan[*Lamp]) {
						switch isOn, err := sockets.See(v, 0); {
						case err != nil:
						case l.DeletionTimestamp == nil && !sent.Swap(true):
							p.Add(sockets.Change("switch on", timeOut))
						case l.DeletionTimestamp != nil && isOn:
							p.Add(sockets.Change("switch off", func(context.Context) error { on.Store(false); return nil }))
						case l.DeletionTimestamp != nil:
							p.Add(lamps.RemoveFinalizer(l, finalizer))
						}
						return p
					}, lamps.Read(control.Patch), sockets.Use()))
				c.Settle()
				c.ApplyYAML(`{apiVersion: example.com/v1, kind: Lamp, metadata: {name: a, finalizers: [` + finalizer + `]}}`)
				c.Advance(time.Second / 2)
				if tc.restarts {
					op.Restart()
				}
				c.Delete("lamp/a")
				c.Advance(time.Minute)
				c.WantGone("lamp/a")
				if !landed.Load() || on.Load() {
					t.Errorf("the change has landed: %t, and the socket is left on: %t", landed.Load(), on.Load())
				}
			})
		})
	}
}
