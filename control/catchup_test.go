package control_test

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/replicaset"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A standby counts the Pods that it creates, and the times that it downloads them all.
type standby struct {
	network            faults.Chain
	creates, downloads atomic.Int64
	stop               func()
}

func standBy(t *testing.T, c *clustertest.Cluster) *standby {
	s, config := &standby{}, c.Config()
	config.Transport = s.network.Before(config.Transport, "")
	s.network.Add(func(r faults.Request) (*http.Response, error) {
		whole := !strings.Contains(r.Raw.Header.Get("Accept"), "Metadata")
		if r.Is("create", "pods") {
			s.creates.Add(1)
		} else if whole && (r.Is("list", "pods") || r.Is("watch", "pods") && r.Raw.URL.Query().Has("sendInitialEvents")) {
			s.downloads.Add(1)
		}
		return r.Send()
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		opts := control.Options{
			Lease: types.NamespacedName{Namespace: "default", Name: "lock"},
			Log:   slog.New(slog.NewTextHandler(t.Output(), nil)),
		}
		if err := control.Run(ctx, config, opts, replicaset.Controller); err != nil {
			t.Error(err)
		}
	})
	s.stop = func() { cancel(); running.Wait() }
	t.Cleanup(s.stop)
	c.Settle()
	return s
}

func TestANewLeaderCatchesUp(t *testing.T) {
	scale := func(c *clustertest.Cluster, replicas int32) {
		clustertest.Edit(c, "web", func(rs *appsv1.ReplicaSet) { rs.Spec.Replicas = &replicas })
		c.Settle()
	}
	for name, test := range map[string]struct {
		unseen    []int32 // the sizes that the standby's watch of Pods misses
		downloads int64
	}{
		"by metadata alone if its cache is current":    {nil, 1},
		"by a list if its watch is behind":             {[]int32{5}, 2},
		"and passes over Pods that have come and gone": {[]int32{0, 4, 0}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"serviceaccount"}},
				func(t *testing.T, c *clustertest.Cluster) {
					first, second := standBy(t, c), standBy(t, c)
					c.Create(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
					template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}}}`)
					c.Settle()
					release, size := second.network.Hold("pods"), int32(2)
					for _, size = range test.unseen {
						scale(c, size)
					}
					first.stop()
					c.Settle()
					before := clustertest.Get[*appsv1.ReplicaSet](c, "web").ResourceVersion
					release()
					c.Settle()
					if after := clustertest.Get[*appsv1.ReplicaSet](c, "web").ResourceVersion; after != before {
						t.Error("the late events changed the ReplicaSet's status")
					}
					scale(c, size+1)
					if pods := len(clustertest.List[*corev1.Pod](c, "")); pods != int(size)+1 ||
						second.creates.Load() != 1 || second.downloads.Load() != test.downloads {
						t.Errorf("%d Pods, of which the second made %d after %d downloads; want %d, 1 and %d", pods,
							second.creates.Load(), second.downloads.Load(), size+1, test.downloads)
					}
				})
		})
	}
}
