package simulated_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned/typed/metrics/v1beta1"

	"github.com/setpoint/setpoint/internal/node/metrics"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const metricsPath = "/apis/metrics.k8s.io/v1beta1"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func amounts(usage corev1.ResourceList) string {
	return usage.Cpu().String() + "/" + usage.Memory().String()
}

func TestUsageFollowsTheAnnotations(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		config := c.Config()
		config.ContentType = runtime.ContentTypeProtobuf
		client := metricsclient.NewForConfigOrDie(config)
		pods := func(options metav1.ListOptions) string {
			var words []string
			for _, pod := range must(client.PodMetricses("").List(t.Context(), options)).Items {
				for _, container := range pod.Containers {
					words = append(words, pod.Name+"."+container.Name+"="+amounts(container.Usage))
				}
			}
			return strings.Join(words, " ")
		}
		createPodWith(c, "busy", "cpu=250m memory=64Mi cpu.b=1", web, sidecars)
		createPodWith(c, "idle", "", web, setup)
		createPodWith(c, "waiting", "cpu=9 pull=fail", web)
		clustertest.Edit(c, "idle", func(p *corev1.Pod) { p.Labels = map[string]string{"app": "idle"} })

		expect(t, "all", pods(metav1.ListOptions{}), "busy.a=1m/8Mi busy.b=1/8Mi busy.web=250m/64Mi idle.web=1m/8Mi")
		expect(t, "by label", pods(metav1.ListOptions{LabelSelector: "app=idle"}), "idle.web=1m/8Mi")
		annotate[*corev1.Pod](c, "idle", "cpu=2")
		expect(t, "by field", pods(metav1.ListOptions{FieldSelector: "metadata.name!=busy"}), "idle.web=2/8Mi")
		expect(t, "node", amounts(must(client.NodeMetricses().Get(t.Context(), "node-1", metav1.GetOptions{})).Usage),
			"3251m/88Mi")

		for _, refused := range []struct {
			verb, path string
			is         func(error) bool
		}{
			{"GET", "/namespaces/default/pods/waiting", apierrors.IsNotFound},
			{"GET", "/namespaces/other/pods/busy", apierrors.IsNotFound},
			{"GET", "/pods/busy", apierrors.IsNotFound},
			{"GET", "/services", apierrors.IsNotFound},
			{"GET", "/pods?fieldSelector=spec.nodeName=a", apierrors.IsBadRequest},
			{"GET", "/pods?watch=true", apierrors.IsMethodNotSupported},
			{"DELETE", "/nodes/node-1", apierrors.IsMethodNotSupported},
		} {
			err := client.RESTClient().Verb(refused.verb).RequestURI(metricsPath + refused.path).Do(t.Context()).Error()
			expect(t, fmt.Sprint(refused.path, ": ", err), refused.is(err), true)
		}
		err := c.As("nobody").CoreV1().RESTClient().Get().AbsPath(metricsPath, "nodes").Do(t.Context()).Error()
		expect(t, "forbidden without a role", apierrors.IsForbidden(err), true)

		alone := httptest.NewRecorder()
		metrics.Handler(metrics.Live(c.Client.CoreV1()), nil).ServeHTTP(alone,
			httptest.NewRequest(http.MethodGet, metricsPath+"/pods", nil))
		served := must(c.Client.CoreV1().RESTClient().Get().AbsPath(metricsPath, "pods").SetHeader("Accept",
			"application/json").DoRaw(t.Context()))
		expect(t, "over a client", alone.Body.String(), string(served))

		annotate[*corev1.Node](c, "node-1", "silent=true")
		expect(t, "on a silent node", pods(metav1.ListOptions{}), "")
	})
}

func TestMetricsAreServedUntilAnAPIServiceTakesOver(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{}, func(t *testing.T, c *clustertest.Cluster) {
		state := func() string {
			_, lists, _ := c.Client.Discovery().ServerGroupsAndResources()
			listed := slices.ContainsFunc(lists, func(l *metav1.APIResourceList) bool {
				return l.GroupVersion == metrics.Version.String() && len(l.APIResources) == 2
			})
			var code int
			c.Client.CoreV1().RESTClient().Get().AbsPath(metricsPath, "nodes").Do(t.Context()).StatusCode(&code)
			return fmt.Sprint(listed, " ", code)
		}
		expect(t, "without nodes", state(), "false 404")
		register(t, c, 1)
		expect(t, "with a node", state(), "true 200")

		c.Delete(c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: brief}}`))
		clustertest.AwaitGone[*corev1.Namespace](c, "brief")

		service := c.Create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.metrics.k8s.io},
  spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
		  service: {namespace: kube-system, name: absent}}}`)
		c.Settle()
		expect(t, "with a server that is down", state(), "false 503")
		c.Delete(service)
		expect(t, "without it", state(), "true 200")
	})
}
