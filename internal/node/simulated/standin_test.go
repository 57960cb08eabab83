package simulated_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var standingIn = clustertest.Options{Nodes: 1, Simulation: simulated.Settings{StandIn: true}}

const (
	server  = `{apiVersion: v1, kind: Pod, metadata: {name: server, labels: {app: server}}, spec: {` + web + `}}`
	service = `{apiVersion: v1, kind: Service, metadata: {name: server},
		spec: {selector: {app: server}, ports: [{port: 443}], publishNotReadyAddresses: true}}`
	realNode = `{apiVersion: v1, kind: Node, metadata: {name: real}, status: {nodeInfo: {kubeletVersion: v1.34.0}}}`
)

func createWebhook(c *clustertest.Cluster, kind, caBundle string) {
	c.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: server},
		webhooks: [{name: server.example.com, sideEffects: None, admissionReviewVersions: [v1],
			rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}],
			clientConfig: {caBundle: %q, service: {namespace: default, name: server, path: /%s}}}]}`,
		kind, caBundle, strings.ToLower(kind)))
}

// admitSecret returns the error or the warnings of a write that the webhooks match.
func admitSecret(t *testing.T, c *clustertest.Cluster) string {
	c.Settle()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "checked-"}}
	result := must(kubernetes.NewForConfig(c.Config())).CoreV1().RESTClient().Post().
		Namespace("default").Resource("secrets").Body(secret).Do(t.Context())
	if err := result.Error(); err != nil {
		return err.Error()
	}
	var warnings []string
	for _, warning := range result.Warnings() {
		warnings = append(warnings, warning.Text)
	}
	return strings.Join(warnings, "; ")
}

func expectIn(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: got %q, want %q in it", what, got, want)
	}
}

func TestAReadyPodStandsInForItsWebhook(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(service)
		createWebhook(c, "Validating", "")
		expectIn(t, "without a Pod", admitSecret(t, c), "no endpoints available")
		createWebhook(c, "Mutating", "Cg==")
		c.Create(server)
		const warning = "not checked by the admission webhook at server.default.svc:443/%s, which only simulated Pods serve"
		both := fmt.Sprintf(warning+"; "+warning, "mutating", "validating")
		expect(t, "with one", admitSecret(t, c), both)

		annotate[*corev1.Pod](c, "server", "ready=false")
		expectIn(t, "with one that is published but not ready", admitSecret(t, c), "failed calling webhook")
		annotate[*corev1.Pod](c, "server", "ready")
		node := c.Create(realNode)
		expectIn(t, "beside a real node", admitSecret(t, c), "failed calling webhook")
		c.Delete(node)
		expect(t, "once that is gone", admitSecret(t, c), both)
	})
}

func TestNothingIsStoodInForWhenThatIsOff(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 1}, func(t *testing.T, c *clustertest.Cluster) {
		grantSecrets(c, "default")
		c.Create(server)
		c.Create(service)
		createWebhook(c, "Validating", "")
		expectIn(t, "the webhook", admitSecret(t, c), "its Pods are on simulated nodes")
		createPod(c, "task", web, "restartPolicy: Never")
		createPod(c, "user", mounting("tls"))
		c.Advance(time.Minute)
		expect(t, "the bare Pod", describe(c, "task"), up)
		expect(t, "the Secret's Pod", describe(c, "user"), held)
	})
}

func TestAConversionIsNeverStoodInFor(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(server)
		c.Create(service)
		c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: toys.example.com},
			spec: {group: example.com, scope: Namespaced, names: {plural: toys, kind: Toy},
				conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1],
					clientConfig: {service: {namespace: default, name: server}}}},
				versions: [{name: v1, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}},
					{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
		c.Settle()
		_, err := c.TryCreate(`{apiVersion: example.com/v1, kind: Toy, metadata: {name: old}}`)
		expectIn(t, "the error", fmt.Sprint(err), "its Pods are on simulated nodes")
	})
}

func TestAReadyPodStandsInForItsAggregatedServer(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		get := func(path string) string {
			c.Settle()
			body, _ := must(kubernetes.NewForConfig(c.Config())).RESTClient().Get().AbsPath(path).DoRaw(t.Context())
			return string(body)
		}
		c.Create(server)
		c.Create(service)
		for _, group := range []string{"metrics.k8s.io", "meter.example.com"} {
			c.Create(fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.%s},
				spec: {group: %[1]s, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 1, caBundle: Cg==,
					service: {namespace: default, name: server}}}`, group))
		}
		const meter = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.meter.example.com"
		expectIn(t, "the condition", get(meter), `"reason":"Simulated"`)
		expectIn(t, "its resources", get("/apis/meter.example.com/v1beta1"), `"resources":[]`)
		expectIn(t, "one of them", get("/apis/meter.example.com/v1beta1/readings"), "only simulated Pods serve it")
		expectIn(t, "metrics", get("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods"), `"name":"server"`)
		_, served, err := must(kubernetes.NewForConfig(c.Config())).ServerGroupsAndResources()
		expect(t, "the error of discovery", err, nil)
		expectIn(t, "discovery", fmt.Sprint(served), "PodMetrics")

		c.Delete(c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`))
		c.Advance(10 * time.Second)
		expectIn(t, "a deleted namespace", get("/api/v1/namespaces/demo"), "NotFound")

		annotate[*corev1.Pod](c, "server", "ready=false")
		expectIn(t, "without a ready Pod", get(meter), `"reason":"MissingEndpoints"`)
	})
}

func TestABareTaskEnds(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, standingIn, func(t *testing.T, c *clustertest.Cluster) {
		createPod(c, "test", web, "restartPolicy: Never")
		createPod(c, "hook", web, "restartPolicy: OnFailure")
		createPod(c, "server", web)
		createPodWith(c, "shell", "run-for=forever", web, "restartPolicy: Never")
		createPodWith(c, "failing", "exit-code=3", web, "restartPolicy: Never")
		c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, spec: {restartPolicy: Never, %s}, metadata: {name: owned,
			ownerReferences: [{apiVersion: v1, kind: Service, name: server, uid: %s, controller: true}]}}`,
			web, c.Create(service).GetUID()))
		expect(t, "at first", describe(c, "test"), up)
		c.Advance(2 * time.Second)
		for name, want := range map[string]string{
			"test": "Succeeded web=Completed", "hook": "Succeeded web=Completed", "failing": "Failed web=Error(3)",
			"server": up, "shell": up, "owned": up,
		} {
			expect(t, name, describe(c, name), want)
		}
		expectEvents(t, c, "test", simulated.AssumedCompletion)

		node := c.Create(realNode)
		createPod(c, "beside", web, "restartPolicy: Never")
		c.Advance(10 * time.Second)
		expect(t, "beside a real node", describe(c, "beside"), up)

		c.Delete(node)
		clustertest.Edit(c, "owned", func(pod *corev1.Pod) { pod.OwnerReferences = nil })
		annotate[*corev1.Pod](c, "shell", "run-for")
		c.Advance(10 * time.Second)
		expect(t, "one that started before anything was stood in for", describe(c, "beside"), up)
		expect(t, "an orphan", describe(c, "owned"), up)
		expect(t, "one that is no longer kept", describe(c, "shell"), "Succeeded web=Completed")
	})
}
