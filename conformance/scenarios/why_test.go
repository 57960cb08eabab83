package scenarios_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// awaitExplanation waits until `setpoint why` names the cause, or none for "", and its text contains the given words.
// It runs as a user who may only read.
func awaitExplanation(t *testing.T, c *clustertest.API, name string, cause explain.Cause, words string) {
	t.Helper()
	config := c.RESTConfig()
	config.Impersonate.UserName = c.Namespace
	explainer, err := explain.New(config)
	must(t, err)
	served, err := explainer.Discover(t.Context())
	must(t, err)
	ref, err := served.Resolve(name, c.Namespace)
	must(t, err)
	var last string
	defer func() {
		if t.Failed() {
			t.Log("The last answer:\n" + last)
		}
	}()
	c.Poll(name+" to be explained by "+words, func() bool {
		report, err := explainer.Object(t.Context(), ref)
		if err != nil {
			last = err.Error()
			return false
		}
		last = report.Text()
		isNamed := slices.ContainsFunc(report.Findings[0].Culprits(), func(f *explain.Finding) bool { return f.Cause == cause })
		return (isNamed || cause == "" && report.State == explain.Settled) && len(report.Unseen) == 0 &&
			strings.Contains(last, words)
	})
}

func whyScenario(t *testing.T, play func(t *testing.T, c *clustertest.API)) {
	t.Helper()
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE},
			rules: [{apiGroups: ["*"], resources: ["*"], verbs: [get, list]}]}`)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE},
			subjects: [{kind: User, name: $NAMESPACE}]}`)
		play(t, c)
	})
}

// webWith is a Deployment "web" of one Pod, with more of the Pod's spec and of its container's.
func webWith(spec, container string) string {
	return strings.Replace(webDeployment("replicas: 1"), `image: "web:1"}]`, `image: "web:1", `+container+`}], `+spec, 1)
}

func TestWhyFollowsARolloutThroughAPause(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(webDeployment("replicas: 2"))
		awaitExplanation(t, c, "deploy/web", "", "is settled")
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) {
			d.Spec.Paused, d.Spec.Template.Spec.Containers[0].Image = true, "web:2"
		})
		awaitExplanation(t, c, "deploy/web", explain.Paused, "0 of 2 Pods up to date")
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) { d.Spec.Paused = false })
		awaitExplanation(t, c, "deploy/web", "", "is settled")
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: wep}, ports: [{port: 80}]}}`)
		awaitExplanation(t, c, "svc/web", explain.NoMatchingPods, "has app=web")
	})
}

func TestWhySaysByHowMuchAPodDoesNotFit(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "a")
		c.Create(webWith(onOwnNodes, "resources: {requests: {cpu: 6}}"))
		awaitExplanation(t, c, "deploy/web", explain.NoNodeFits, "nodes fit: it asks for 6 CPUs, the largest has 4")
	})
}

func TestWhyQuotesAdmission(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: 0}}}`)
		clustertest.Await(c, "none", func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) > 0 })
		c.Create(webWith("", ""))
		awaitExplanation(t, c, "deploy/web", explain.Quota, "resourcequota/none: it has no room")
		c.Create(`{apiVersion: batch/v1, kind: Job, metadata: {name: work},
			spec: {template: {spec: {serviceAccountName: robot, restartPolicy: Never,
			containers: [{name: work, image: work}]}}}}`)
		awaitExplanation(t, c, "job/work", explain.MissingServiceAccount, "serviceaccount/robot: it does not exist")
	})
}

func TestWhyFindsTheBrokenRevisionOfAStatefulSet(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(strings.Replace(webWith("schedulingGates: [{name: example.com/never}]", ""), "Deployment", "StatefulSet", 1))
		awaitExplanation(t, c, "sts/web", explain.SchedulingGate, "example.com/never")
		clustertest.Edit(c, "web", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.SchedulingGates = nil })
		awaitExplanation(t, c, "sts/web", explain.BrokenRevision, "kubectl delete pod/web-0")
	})
}

func TestWhyFindsTheBudgetThatBlocksADrain(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		node := ownNode(c, "a")
		c.Create(webWith(onOwnNodes, ""))
		c.Create(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web},
			spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}`)
		clustertest.Await(c, "web", deploymentRolledOut)
		clustertest.Edit(c, node, func(n *corev1.Node) { n.Spec.Unschedulable = true })
		awaitExplanation(t, c, "node/"+node, explain.DisruptionBudget, "a drain cannot evict 1 Pod")
	})
}

func TestWhyFindsWhatHoldsANamespace(t *testing.T) {
	whyScenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}`)
		must(t, c.Client.CoreV1().Namespaces().Delete(t.Context(), c.Namespace, metav1.DeleteOptions{}))
		awaitExplanation(t, c, "ns/"+c.Namespace, explain.Finalizer, "configmap/held: it was deleted")
		clustertest.Edit(c, "held", func(held *corev1.ConfigMap) { held.Finalizers = nil })
	})
}
