package explain_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type cluster struct {
	*clustertest.Cluster
	t *testing.T
	// explainer may get and list everything, and do nothing else.
	explainer *explain.Explainer
}

func run(t *testing.T, test func(t *testing.T, c *cluster)) {
	t.Helper()
	runWith(t, clustertest.Options{Nodes: 3}, test)
}

func runWith(t *testing.T, opts clustertest.Options, test func(t *testing.T, c *cluster)) {
	t.Helper()
	t.Parallel()
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, running *clustertest.Cluster) {
		c := &cluster{Cluster: running, t: t}
		c.explainer = c.explainerWith(c.grant("reader", "ClusterRole",
			`{verbs: [get, list], apiGroups: ["*"], resources: ["*"]}`))
		test(t, c)
	})
}

// grant gives a new user one rule, in a Role or a ClusterRole.
func (c *cluster) grant(user, kind, rule string) *rest.Config {
	c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {name: %s}, rules: [%s]}`,
		kind, user, rule))
	c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %sBinding, metadata: {name: %s},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[1]s, name: %[2]s},
		subjects: [{kind: User, name: %[2]s}]}`, kind, user))
	c.Settle()
	return c.InProcess(user, "system:authenticated")
}

func (c *cluster) explainerWith(config *rest.Config) *explain.Explainer {
	return must(explain.New(config))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (c *cluster) ref(name string) control.Ref {
	return must(must(c.explainer.Discover(c.t.Context())).Resolve(name, "default"))
}

func (c *cluster) why(name string) *explain.Report {
	return must(c.explainer.Object(c.t.Context(), c.ref(name)))
}

func (c *cluster) survey(namespace string) *explain.Report {
	return must(c.explainer.Namespace(c.t.Context(), namespace))
}

// wantText takes a pattern in which only "…" is special: it stands for any text.
func wantText(t *testing.T, got, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?s)" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*")).MatchString(got) {
		t.Errorf("want %q in:\n%s", pattern, got)
	}
}

// A template holds fragments of a Pod in YAML's flow style.
type template struct{ simulate, spec, container string }

func (p template) of(app string) string {
	var annotations []string
	for each := range strings.SplitSeq(p.simulate, ", ") {
		if each != "" {
			annotations = append(annotations, "simulate.setpoint.dev/"+each)
		}
	}
	return fmt.Sprintf(
		`metadata: {name: %s, labels: {app: %[1]s}, annotations: {%s}}, spec: {containers: [{name: app, image: "app:1", %s}], %s}`,
		app, strings.Join(annotations, ", "), p.container, p.spec)
}

func pod(name string, p template) string { return `{apiVersion: v1, kind: Pod, ` + p.of(name) + `}` }

func workload(kind, name, spec string, p template) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s},
		spec: {selector: {matchLabels: {app: %[2]s}}, template: {%s}, %s}}`, kind, name, p.of(name), spec)
}

func web(p template) string { return workload("Deployment", "web", "replicas: 3", p) }

func job(spec string, p template) string {
	p.spec += "restartPolicy: Never"
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {template: {` + p.of("work") + `}, ` + spec + `}}`
}

func service(spec string) string {
	return `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {` + spec + `}}`
}

const autoscaler = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
	spec: {minReplicas: 3, maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`

func budget(name string, minAvailable int) string {
	return fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s},
		spec: {minAvailable: %d, selector: {matchLabels: {app: web}}}}`, name, minAvailable)
}

func (c *cluster) editWeb(edit func(*appsv1.DeploymentSpec)) {
	clustertest.Edit(c, "web", func(d *appsv1.Deployment) { edit(&d.Spec) })
}

func (c *cluster) cordon(name string) {
	clustertest.Edit(c, name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
}

func (c *cluster) silence(name string) {
	clustertest.Edit(c, name, func(node *corev1.Node) {
		node.Annotations = map[string]string{"simulate.setpoint.dev/silent": "true"}
	})
}

func (c *cluster) defineWidgets() {
	c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
		spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
			versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	c.AwaitServed("example.com/v1")
}

func widget(status string) string {
	return `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {size: 1}, status: {` + status + `}}`
}
