package autoscaler_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type autoscaler = *autoscalingv2.HorizontalPodAutoscaler

const (
	period = 15 * time.Second

	custom   = "/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/"
	external = "/apis/external.metrics.k8s.io/v1beta1/namespaces/default/"

	// byQueue calls for one replica for each item in the queue.
	byQueue = `{type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: 1}}}`
	byCPU   = `{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}`
)

// A fixture is a cluster with an adapter for custom and external metrics.
type fixture struct {
	*clustertest.Cluster
	t       *testing.T
	answers *sync.Map // by request URI, the items of a list, or nil to hang
}

// withoutPods runs only the autoscaler, which makes time cheap.
var withoutPods = clustertest.Options{Controllers: []string{"horizontalpodautoscaling"}}

func run(t *testing.T, opts clustertest.Options, test func(f fixture)) {
	t.Helper()
	t.Parallel()
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		f := fixture{c, t, &sync.Map{}}
		ca, _ := c.Serve("192.0.2.1:8443", f, "adapter.default.svc")
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: adapter}, spec: {ports: [{port: 443}]}}`)
		c.Create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice,
			metadata: {name: adapter, labels: {kubernetes.io/service-name: adapter}},
			addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{name: "", port: 8443}]}`)
		for _, api := range [][2]string{{"v1beta1", "custom"}, {"v1beta2", "custom"}, {"v1beta1", "external"}} {
			c.Create(fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService,
				metadata: {name: %s.%s.metrics.k8s.io},
				spec: {version: %[1]s, group: %[2]s.metrics.k8s.io, groupPriorityMinimum: 100, versionPriority: 1,
				service: {namespace: default, name: adapter}, caBundle: %s}}`, api[0], api[1],
				base64.StdEncoding.EncodeToString(ca)))
		}
		c.Settle()
		test(f)
	})
}

func (f fixture) ServeHTTP(response http.ResponseWriter, req *http.Request) {
	response.Header().Set("Content-Type", "application/json")
	switch items, found := f.answers.Load(strings.TrimSuffix(req.URL.Path+"?"+req.URL.RawQuery, "?")); {
	case strings.Count(req.URL.Path, "/") == 3:
		fmt.Fprintf(response, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":%q,"resources":[]}`,
			strings.TrimPrefix(req.URL.Path, "/apis/"))
	case !found:
		http.NotFound(response, req)
	case items == nil:
		select {
		case <-req.Context().Done():
		case <-time.After(2 * time.Minute):
		}
	default:
		fmt.Fprintf(response, `{"items":[%s]}`, items)
	}
}

func (f fixture) queue(length int) {
	f.answers.Store(external+"queue", fmt.Sprintf(`{"value":"%d"}`, length))
}

// deploy creates a Deployment whose Pods request 100m of CPU and use so much.
func (f fixture) deploy(name string, replicas int, cpu string) {
	f.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s},
		spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
		strategy: {rollingUpdate: {maxSurge: 100%%, maxUnavailable: 0}},
		template: {metadata: {labels: {app: %[1]s}, annotations: {simulate.setpoint.dev/cpu: %[3]s}},
		spec: {containers: [{name: app, image: i, resources: {requests: {cpu: 100m}}}]}}}}`, name, replicas, cpu))
	f.Advance(2 * time.Second)
}

// autoscale creates an autoscaler for the Deployment of its name. It leaves the clock just past its first decision.
func (f fixture) autoscale(name, spec string) {
	f.autoscaleTarget(name, `apiVersion: apps/v1, kind: Deployment, name: `+name, spec)
}

func (f fixture) autoscaleTarget(name, target, spec string) {
	f.Create(fmt.Sprintf(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: %s},
		spec: {scaleTargetRef: {%s}, maxReplicas: 100, %s}}`, name, target, spec))
	f.Settle()
}

func (f fixture) size(name string) int32 {
	return *clustertest.Get[*appsv1.Deployment](f, name).Spec.Replicas
}

// wantSizes checks the size of "web" now, and then after each further step.
func (f fixture) wantSizes(step time.Duration, want ...int32) {
	f.t.Helper()
	got := []int32{f.size("web")}
	for range want[1:] {
		f.Advance(step)
		got = append(got, f.size("web"))
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("got the sizes %v, want %v\n%+v", got, want, clustertest.Get[autoscaler](f, "web").Status)
	}
}

func (f fixture) wantSize(want int32) {
	f.t.Helper()
	f.wantSizes(0, want)
}

// wantCondition checks the start of "Type=Status Reason: message".
func (f fixture) wantCondition(name, want string) {
	f.t.Helper()
	var got []string
	for _, c := range clustertest.Get[autoscaler](f, name).Status.Conditions {
		got = append(got, fmt.Sprintf("%s=%s %s: %s", c.Type, c.Status, c.Reason, c.Message))
	}
	f.wantAmong(got, want)
}

func (f fixture) wantAmong(got []string, prefix string) {
	f.t.Helper()
	if !slices.ContainsFunc(got, func(s string) bool { return strings.HasPrefix(s, prefix) }) {
		f.t.Errorf("got %q, want %q among them", got, prefix)
	}
}

func (f fixture) restart() {
	f.StopControllers()
	f.StartControllers()
	f.Settle()
}
