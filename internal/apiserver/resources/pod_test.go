package resources_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestDefaults(t *testing.T) {
	tests := []struct{ manifest, want string }{
		{container(``), `"imagePullPolicy":"Always"`},
		{pod(`initContainers: [{name: b, image: "localhost:5000/i:1"}]`), `"imagePullPolicy":"IfNotPresent"`},
		{container(``), `"emptyDir":{}`},
		{container(``), `"qosClass":"BestEffort"`},
		{container(`resources: {limits: {cpu: 0.0001}}`), `"requests":{"cpu":"1m"}`},
		{container(`resources: {limits: {cpu: 1, memory: 1Gi}}`), `"qosClass":"Guaranteed"`},
		{pod(`resources: {limits: {cpu: 1}}`), `"qosClass":"Burstable"`},
		{pod(`schedulingGates: [{name: g}]`), `"reason":"SchedulingGated"`},
		{deployment(`selector: {matchLabels: {app: a}}`), `"dnsPolicy":"ClusterFirst"`},
		{object("Node", `spec: {podCIDR: 10.0.0.0/24}`), `"podCIDRs":["10.0.0.0/24"]`},
		{object("Secret", `stringData: {k: x}`), `"data":{"k":"eA=="}`},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			if stored, err := c.Create(test.manifest).MarshalJSON(); err != nil || !strings.Contains(string(stored), test.want) {
				t.Errorf("%s\nwas stored without %s: %s (%v)", test.manifest, test.want, stored, err)
			}
		}
	})
}

func TestPodUpdates(t *testing.T) {
	request := func(name corev1.ResourceName, amount string) func(*corev1.Pod) {
		return func(p *corev1.Pod) { p.Spec.Containers[0].Resources.Requests[name] = resource.MustParse(amount) }
	}
	debug := func(p *corev1.Pod) {
		p.Spec.EphemeralContainers = []corev1.EphemeralContainer{
			{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "i"}},
		}
	}
	steps := []struct {
		name, subresource string
		edit              func(*corev1.Pod)
		want              string
	}{
		{"new image", "", func(p *corev1.Pod) { p.Spec.Containers[0].Image = "j" }, ""},
		{"new command", "", func(p *corev1.Pod) { p.Spec.Containers[0].Command = []string{"x"} }, "spec"},
		{"set deadline", "", func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(5)) }, ""},
		{"raise deadline", "", func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = new(int64(6)) }, "spec.activeDeadlineSeconds"},
		{"narrow while gated", "", func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"a": "b"} }, ""},
		{"widen while gated", "", func(p *corev1.Pod) { p.Spec.NodeSelector = nil }, "spec.nodeSelector"},
		{"other gate", "", func(p *corev1.Pod) { p.Spec.SchedulingGates[0].Name = "h" }, "spec.schedulingGates[0].name"},
		{"remove gate", "", func(p *corev1.Pod) { p.Spec.SchedulingGates = nil }, ""},
		{"narrow afterwards", "", func(p *corev1.Pod) { p.Spec.NodeSelector["c"] = "d" }, "spec"},
		{"resize directly", "", request("cpu", "2"), "spec"},
		{"resize", "resize", request("cpu", "2"), ""},
		{"resize to another class", "resize", request("cpu", "0"), "spec"},
		{"resize the disk", "resize", request("ephemeral-storage", "1Gi"), "spec"},
		{"debug directly", "", debug, "spec"},
		{"debug", "ephemeralcontainers", debug, ""},
		{"remove debugger", "ephemeralcontainers", func(p *corev1.Pod) { p.Spec.EphemeralContainers = nil }, "spec.ephemeralContainers"},
		{"bad address", "status", func(p *corev1.Pod) { p.Status.PodIP = "x" }, "status.podIPs[0]"},
		{"other class", "status", func(p *corev1.Pod) { p.Status.QOSClass = corev1.PodQOSGuaranteed }, "status.qosClass"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(
			object("Pod",
				`spec: {schedulingGates: [{name: g}], containers: [{name: a, image: i, resources: {requests: {cpu: 1}}}]}`)).GetName()
		generation := int64(1)
		for _, step := range steps {
			if _, err := clustertest.TryEdit(c, name, step.subresource, step.edit); refused(err) != step.want {
				t.Errorf("%s: refused %q, want %q", step.name, refused(err), step.want)
			} else if err == nil {
				generation++
			}
			if got := clustertest.Get[*corev1.Pod](c, name).Generation; got != generation {
				t.Fatalf("%s: generation %d, want %d", step.name, got, generation)
			}
		}
	})
}

func TestBinding(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(pod(`schedulingGates: [{name: g}]`)).GetName()
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: name}, Target: corev1.ObjectReference{Name: "one"}}
		bind := func() error {
			return c.Client.CoreV1().Pods("default").Bind(t.Context(), binding, metav1.CreateOptions{})
		}
		if err := bind(); !apierrors.IsConflict(err) {
			t.Errorf("binding a gated Pod: %v, want a conflict", err)
		}
		clustertest.Edit(c, name, func(p *corev1.Pod) { p.Spec.SchedulingGates = nil })
		if err := c.Client.CoreV1().RESTClient().Post().Namespace("default").Resource("bindings").Body(binding).Do(t.Context()).Error(); err != nil {
			t.Fatal(err)
		}
		bound := clustertest.Get[*corev1.Pod](c, name)
		if conditions := bound.Status.Conditions; bound.Spec.NodeName != "one" ||
			len(conditions) != 1 || conditions[0].Status != corev1.ConditionTrue {
			t.Errorf("bound to %q with conditions %v", bound.Spec.NodeName, conditions)
		}
		if err := bind(); !apierrors.IsConflict(err) {
			t.Errorf("binding twice: %v, want a conflict", err)
		}
	})
}

func TestPodTable(t *testing.T) {
	const initialized = `"initContainerStatuses": [{"name": "b", "state": {"terminated": {}}}], `
	tests := []struct{ status, want string }{
		{`{"phase": "Pending"}`, "[0/1 Pending 0]"},
		{`{"phase": "Failed", "reason": "Evicted"}`, "[0/1 Evicted 0]"},
		{`{"initContainerStatuses": [{"name": "b", "state": {"running": {}}}]}`, "[0/1 Init:0/1 0]"},
		{`{"initContainerStatuses": [{"name": "b", "restartCount": 2, "state": {"terminated": {"exitCode": 3}}}]}`,
			"[0/1 Init:ExitCode:3 2]"},
		{`{` + initialized +
			`"phase": "Running", "containerStatuses": [{"name": "a", "ready": true, "state": {"running": {}}}]}`, "[1/1 Running 0]"},
		{`{` + initialized + `"containerStatuses": [{"name": "a", "state": {"waiting": {"reason": "ErrImagePull"}}}]}`,
			"[0/1 ErrImagePull 0]"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			name := c.Create(pod(`initContainers: [{name: b, image: i}]`)).GetName()
			clustertest.EditStatus(c, name, func(p *corev1.Pod) {
				if err := json.Unmarshal([]byte(test.status), &p.Status); err != nil {
					t.Fatal(err)
				}
			})
			var table metav1.Table
			body, err := c.Client.CoreV1().RESTClient().Get().Namespace("default").Resource("pods").Param(
				"fieldSelector", "spec.hostNetwork=false,metadata.name="+name).
				SetHeader("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").DoRaw(t.Context())
			if err != nil || json.Unmarshal(body, &table) != nil || len(table.Rows) != 1 {
				t.Fatalf("got %s (%v), want a table of one row", body, err)
			}
			if got := fmt.Sprint(table.Rows[0].Cells[1:4]); got != test.want {
				t.Errorf("%s\nshows as %s, want %s", test.status, got, test.want)
			}
		}
	})
}
