package controllertest

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// RunWithClientGo runs test with all controllers on the client-go feed, whose watches can be made to lag.
func RunWithClientGo(t *testing.T, nodes int, test func(*testing.T, *clustertest.Cluster)) {
	clustertest.RunWith(t, clustertest.ClientGo, clustertest.Options{Nodes: nodes}, test)
}

// Workload returns the manifest of an apps/v1 workload named "app". A spec that is not empty must end with a comma.
func Workload(kind, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: app}, spec: {%s selector: {matchLabels: {app: app}},
		template: {metadata: {labels: {app: app}}, spec: {containers: [{name: app, image: v1}]}}}}`, kind, spec)
}

// AtMostPods fails the test if there are ever more active Pods than limit.
func AtMostPods(c *clustertest.Cluster, limit int) {
	clustertest.Always(c, "", func(pods []*corev1.Pod) error {
		active := 0
		for _, pod := range pods {
			if podstate.Active(pod) {
				active++
			}
		}
		if active > limit {
			return fmt.Errorf("%d Pods, of at most %d", active, limit)
		}
		return nil
	})
}

// DelayCreate makes the nth create of a resource from now on fail for its sender, and be stored three seconds later.
// Other creates are dropped while loseOthers returns true.
func DelayCreate(c *clustertest.Cluster, resource string, nth int64, loseOthers func() bool) {
	var creates atomic.Int64
	c.Intercept(func(r faults.Request) (*http.Response, error) {
		switch {
		case !r.Is("create", resource):
		case creates.Add(1) == nth:
			time.AfterFunc(3*time.Second, func() {
				if response, err := r.Send(); err == nil {
					_ = response.Body.Close()
				}
			})
			return nil, faults.ErrLost
		case loseOthers():
			return nil, faults.ErrLost
		}
		return r.Send()
	})
}
