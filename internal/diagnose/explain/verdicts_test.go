package explain_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	anyFields      = "type: object, x-kubernetes-preserve-unknown-fields: true"
	withConditions = "type: object, properties: {conditions: {type: array, items: {" + anyFields + "}}}"
	printed        = "additionalPrinterColumns: [{name: Ready, type: string, jsonPath: .status.conditions}]"
	edgeClass      = `{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge}, spec: {controller: example.com/edge}}`
	servesHTTP     = "ports: [{name: http, containerPort: 8080}]"
	toHTTP         = "selector: {app: web}, ports: [{port: 443, targetPort: http}]"
)

// define adds a kind to the group that is named after it. An empty status leaves that out of the schema.
func (c *cluster) define(kind, status, more string) {
	if status != "" {
		status = "status: {" + status + "}"
	}
	c.Create(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.%[1]s.test},
		spec: {group: %[1]s.test, scope: Namespaced, names: {kind: %[2]s, plural: %[1]ss}, versions: [{name: v1, served: true,
			storage: true, subresources: {status: {}},
			schema: {openAPIV3Schema: {type: object, properties: {spec: {%[3]s}, %[4]s}}}, %[5]s}]}}`,
		strings.ToLower(kind), kind, anyFields, status, more))
	c.AwaitServed(strings.ToLower(kind) + ".test/v1")
}

func custom(kind, name, spec string) string {
	return fmt.Sprintf(`{apiVersion: %s.test/v1, kind: %s, metadata: {name: %s}, spec: {%s}}`, strings.ToLower(kind), kind, name, spec)
}

// operate runs the Deployment operator, with the right to watch and write everything in some API groups.
func (c *cluster) operate(groups string) {
	c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator}}`)
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: operator},
		rules: [{apiGroups: [` + groups + `], resources: ["*"], verbs: [watch, update]},
			{apiGroups: [""], resources: [secrets, pods], verbs: [create, patch]}]}`)
	c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: operator},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator},
		subjects: [{kind: ServiceAccount, namespace: default, name: operator}]}`)
	c.Create(workload("Deployment", "operator", "", template{spec: "serviceAccountName: operator", container: "ports: [{containerPort: 9443}]"}))
}

func ingress(name, backend, spec string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: %s},
		spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {%s}}}]}}], %s}}`, name, backend, spec)
}

func webhookAt(name, service, more string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: %s},
		webhooks: [{name: %[1]s.example.test, sideEffects: None, admissionReviewVersions: [v1],
			clientConfig: {service: {namespace: default, %s}},
			rules: [{apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs]}], %s}]}`,
		name, service, more)
}

// wantVerdicts takes, for each object, its state and its causes and then a pattern for its text, as in "Stuck Quota: full".
func (c *cluster) wantVerdicts(verdicts map[string]string) {
	c.t.Helper()
	for name, verdict := range verdicts {
		report := c.why(name)
		got := string(report.State)
		if report.Findings[0].Simulated {
			got += " simulated"
		}
		for _, culprit := range report.Findings[0].Culprits() {
			got += " " + string(culprit.Cause)
		}
		want, pattern, _ := strings.Cut(verdict, ": ")
		if got != want {
			c.t.Errorf("%s: got %q, want %q:\n%s", name, got, want, report.Text())
		}
		wantText(c.t, report.Text(), pattern)
	}
}

func resizeTo(cpus string) func(*cluster) {
	return func(c *cluster) {
		must(clustertest.TryEdit(c, "web", "resize", func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse(cpus)
		}))
	}
}

func init() {
	causeCases = append(causeCases, []causeCase{
		{
			name: "an Ingress's Service", create: []string{edgeClass, ingress("web", "name: wep, port: {number: 80}", "ingressClassName: edge")},
			ask: "ing/web", cause: explain.MissingService, text: "service/wep: it does not exist…correct its name in the Ingress",
		},
		{
			name: "an Ingress's class",
			create: []string{
				web(template{container: servesHTTP}), service(toHTTP), ingress("web", "name: web, port: {number: 443}", "ingressClassName: edge"),
			},
			ask: "ing/web", cause: explain.MissingIngressClass, text: "ingressclass/edge: it does not exist",
		},
		{
			name: "a Service without a selector", create: []string{service("ports: [{port: 80}]")},
			ask: "svc/web", cause: explain.NoEndpoints, text: "no EndpointSlice has a ready endpoint for its port 80",
		},
		{
			name: "a custom resource without an operator",
			then: func(c *cluster) { c.define("Base", withConditions, ""); c.Create(custom("Base", "a", "")) },
			ask:  "base/a", cause: explain.NoStatus, text: "no controller has seen it, and no Pod runs that may write one",
		},
		{
			name: "a custom resource's phase",
			then: func(c *cluster) { c.defineWidgets(); c.Create(widget("phase: Failed, message: no licence")) },
			ask:  "widget/a", cause: explain.Phase, text: "widget/a has failed: it is Failed: no licence",
		},
		{
			name: "a deferred resize",
			create: []string{
				pod("web", template{spec: onNode1, container: cpuRequested}),
				pod("large", template{spec: onNode1, container: "resources: {requests: {cpu: 30}}"}),
			},
			then: resizeTo("8"), ask: "pod/web", cause: explain.Resize, text: "its resize is deferred…Make room on its node",
		},
		{
			name: "a claim that does not grow",
			create: []string{
				`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gold}, provisioner: disk.test, allowVolumeExpansion: true}`,
				`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {storageClassName: gold,
					accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: disk.test, volumeHandle: h}}}`,
				noSuchClass,
			},
			then: func(c *cluster) {
				clustertest.Edit(c, "data", func(claim *corev1.PersistentVolumeClaim) {
					claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("5Gi")
				})
			},
			ask: "pvc/data", cause: explain.UnchangedVolume, text: "it has 1Gi of the 5Gi that it asks for, and no driver has begun",
		},
	}...)
}

func TestAStatusIsJudgedByItsConventions(t *testing.T) {
	run(t, func(_ *testing.T, c *cluster) {
		c.defineWidgets()
		holds := func(conditionType, status string) string {
			return fmt.Sprintf(`conditions: [{type: %s, status: %q, lastTransitionTime: "1970-01-01T00:00:00Z"}]`, conditionType, status)
		}
		ready, verdicts := holds("Ready", "True"), map[string]string{}
		for status, verdict := range map[string]string{
			"parents: [{parentRef: {name: edge}, " + holds("Accepted", "False") + "}]":         "Stuck Condition: for its parent edge, Accepted=False",
			"parents: [{parentRef: {name: edge}, " + holds("Accepted", "True") + "}]":          "Settled",
			"parents: [{parentRef: {name: other}, " + holds("Accepted", "True") + "}]":         "Unknown: no controller has answered for its parent edge",
			"ancestors: [{ancestorRef: {name: edge}, " + holds("ResolvedRefs", "False") + "}]": "Stuck Condition: ancestor edge, ResolvedRefs=False",
			ready + ", listeners: [{name: https, " + holds("Conflicted", "True") + "}]":        "Stuck Condition: listener https, Conflicted=True",

			holds("Ready", "False"):                 "Stuck Condition: Ready=False (for 60s)",
			holds("Polished", "False"):              "Unknown: of a known meaning: Polished=False",
			ready + ", phase: Degraded":             "Stuck Phase: it is Degraded",
			ready + ", phase: Purring":              "Settled: Ready=True",
			"phase: Purring":                        "Unknown: of a known meaning: Purring",
			"phase: Pending":                        "Progressing: it is Pending",
			"phase: Running":                        "Settled: it is Running",
			"ready: false":                          "Progressing",
			"health: {status: Degraded}":            "Stuck Phase",
			"observedGeneration: 1":                 "Settled: its controller has seen generation 1",
			"size: 3":                               "Unknown",
			"parents: 3, listeners: [a], phase: {}": "Unknown",
		} {
			name := fmt.Sprint("w", len(verdicts))
			c.Create(strings.NewReplacer("name: a}", "name: "+name+"}", "size: 1", "parentRefs: [{name: edge}]").Replace(widget(status)))
			verdicts["widget/"+name] = verdict
		}
		c.Advance(time.Minute)
		c.wantVerdicts(verdicts)
	})
}

// TestAnInstallationHasNoCauseUntilAPieceIsTakenAway has one object for each pattern that public charts show.
func TestAnInstallationHasNoCauseUntilAPieceIsTakenAway(t *testing.T) {
	opts := clustertest.Options{Nodes: 1, Simulation: simulated.Settings{StandIn: true}}
	runWith(t, opts, func(t *testing.T, c *cluster) {
		c.define("Base", withConditions, printed)
		c.define("Door", withConditions+`, default: {conditions: [{type: Accepted, status: Unknown, lastTransitionTime: "1970-01-01T00:00:00Z"}]}`, "")
		c.define("Rule", "type: object, properties: {bindings: {type: string}}", "")
		c.define("Plain", "", "")
		c.operate("base.test, door.test, rule.test, networking.k8s.io")
		const backend = "name: web, port: {number: 443}"
		for _, manifest := range []string{
			custom("Base", "db", "replicas: 2, secretName: issued"), custom("Door", "a", ""), custom("Rule", "a", ""),
			custom("Rule", "b", ""), custom("Plain", "a", ""), web(template{container: servesHTTP}), service(toHTTP), edgeClass,
			pod("mounts", template{container: "envFrom: [{secretRef: {name: issued}}]"}),
			strings.Replace(service("selector: {base.test/name: db}, ports: [{port: 80}]"), "name: web", "name: db", 1),
			strings.Replace(service("selector: {component: etcd}, ports: [{port: 80}]"), "name: web", "name: etcd, namespace: kube-system", 1),
			strings.Replace(service("selector: {app: web}, ports: [{port: 80}]"), "name: web", "name: doubtful", 1),
			strings.Replace(service("selector: {app: operator, role: leader}, ports: [{port: 9443}]"), "name: web", "name: leader", 1),
			ingress("web", backend, "ingressClassName: edge, tls: [{secretName: issued}]"),
			ingress("served", backend, "ingressClassName: edge"), webhookAt("guard", "name: web", ""),
			strings.Replace(deadAPI, "name: gone", "name: web", 1),
			`{apiVersion: v1, kind: ResourceQuota, metadata: {name: q}, spec: {hard: {pods: 9, services.nodeports: 0}}}`,
		} {
			c.Create(manifest)
		}
		clustertest.EditStatus(c, "served", func(ing *networkingv1.Ingress) {
			ing.Status.LoadBalancer.Ingress = []networkingv1.IngressLoadBalancerIngress{{IP: "192.0.2.1"}}
		})
		c.Advance(2 * time.Minute)
		report := c.survey("")
		if report.State != explain.Settled || len(report.Findings) > 0 || !report.IsFinal() {
			t.Error(report.Text())
		}
		wantText(t, report.Text(), "Nothing in the cluster is known to be unsettled, but 10 objects cannot be judged.…"+
			"default/rule/a and 1 more: it has no status, and its kind may never get one")
		const guard, api = "mutatingwebhookconfiguration/guard", "apiservice/v1.dead.example.com"
		c.wantVerdicts(map[string]string{
			"base/db":              "Unknown simulated: the Pods that may, such as default/operator-…, are simulated",
			"door/a":               "Unknown simulated",
			"plain/a":              "Settled: its kind has no status",
			"pod/mounts":           `Settled: The Secret "issued" is assumed to exist`,
			"svc/db":               "Unknown simulated: it is for the Pods of base/db",
			"svc/doubtful":         "Unknown: it sends to port 80/TCP, and its Pods declare only 8080/TCP",
			"kube-system/svc/etcd": "Unknown simulated",
			"ing/web":              "Unknown simulated: the operator of base/db is simulated",
			"svc/leader":           "Unknown simulated: may be meant to label itself",
			"ing/served":           "Settled: it has the address 192.0.2.1",
			"quota/q":              "Settled: it has room",
			"ns/default":           "Settled",
			guard:                  "Unknown simulated: only simulated Pods serve it",
			api:                    "Settled simulated: simulated Pods stand in for its server",
		})

		member := c.explainerWith(c.grant("member", "Role", `{verbs: [get, list], apiGroups: ["*"], resources: ["*"]}`))
		wantText(t, must(member.Object(t.Context(), c.ref("base/db"))).Text(), "cannot be judged: it has no status, and no definition can be read")

		c.Create(`{apiVersion: v1, kind: Node, metadata: {name: real}, spec: {unschedulable: true}, status: {nodeInfo: {kubeletVersion: v1.34.0}}}`)
		c.Advance(40 * time.Second)
		c.wantVerdicts(map[string]string{
			guard: "Stuck simulated Webhook: its Pods are on simulated nodes; that blocks each create or update of cronjobs in batch",
			api:   "Stuck simulated UnavailableAPI: is ready, but it is simulated and does not stand in",
		})
		c.Delete(clustertest.Get[*corev1.Node](c, "real"))

		for _, manifest := range []string{
			ingress("port", "name: web, port: {number: 8080}", "ingressClassName: edge"), ingress("classless", backend, ""),
			ingress("secret", backend, "ingressClassName: edge, tls: [{secretName: misspelt}]"),
			strings.Replace(service("selector: {app: web}, ports: [{port: 53, protocol: UDP, targetPort: http}]"), "name: web", "name: udp", 1),
			webhookAt("gone", "name: gone", "failurePolicy: Ignore, namespaceSelector: {matchLabels: {team: a}}"),
			webhookAt("port", "name: web, port: 8443", ""),
		} {
			c.Create(manifest)
		}
		clustertest.Edit(c, "q", func(q *corev1.ResourceQuota) { q.Spec.Hard[corev1.ResourcePods] = resource.MustParse("5") })
		c.Advance(time.Minute)
		c.wantVerdicts(map[string]string{
			"ing/port":                          "Stuck UnknownPort: its Service web has no port 8080",
			"ing/classless":                     "Stuck MissingIngressClass: it names no class",
			"ing/secret":                        "Stuck MissingSecret: secret/misspelt: it does not exist",
			"svc/udp":                           "Stuck UnknownPort: its port 53 is UDP, but its Pods' port http is TCP",
			"quota/q":                           "Stuck Quota: it is full: pods 5 of 5",
			"mutatingwebhookconfiguration/gone": "Stuck Webhook: default/gone does not exist; that lets pass unchecked…in namespaces with team=a",
			"mutatingwebhookconfiguration/port": "Stuck Webhook: default/web has no port 8443",
		})
		wantText(t, c.why("ns/default").Text(), "namespace/default is stuck: it holds 5 unsettled objects")

		c.editWeb(func(d *appsv1.DeploymentSpec) { d.Replicas = new(int32(0)) })
		operator := clustertest.List[*corev1.Pod](c, "app=operator")[0].Name
		clustertest.Edit(c, operator, func(p *corev1.Pod) { p.Annotations = map[string]string{"simulate.setpoint.dev/crash-loop": "true"} })
		c.Advance(time.Minute)
		c.wantVerdicts(map[string]string{
			guard:     "Stuck Webhook: its Service default/web has no ready endpoint",
			"base/db": "Stuck CrashLoop: its operator is not ready…pod/operator-",
			"svc/db":  "Stuck CrashLoop: it is for base/db, which has no Pods",
		})

		c.Delete(clustertest.Get[*rbacv1.ClusterRoleBinding](c, "operator"))
		c.Settle()
		c.wantVerdicts(map[string]string{
			"base/db": "Stuck NoStatus", "door/a": "Stuck NoStatus: (for 4m", "rule/a": "Unknown", "plain/a": "Settled",
			"ing/web": "Stuck NoStatus: base/db", "svc/leader": "Stuck NoMatchingPods",
		})
	})
}

func TestAWebhookThatIsNotStoodInForIsStuck(t *testing.T) {
	run(t, func(_ *testing.T, c *cluster) {
		for _, manifest := range []string{web(template{container: servesHTTP}), service(toHTTP), webhookAt("guard", "name: web", "")} {
			c.Create(manifest)
		}
		c.Advance(time.Minute)
		c.wantVerdicts(map[string]string{
			"mutatingwebhookconfiguration/guard": "Stuck simulated Webhook: of cronjobs in batch\n…--stand-in=false",
		})
	})
}

func TestAPodOnADeadNodeNeedsNoRightToNodes(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(web(template{spec: onNode1}))
		c.Settle()
		c.silence("node-1")
		c.Advance(2 * time.Minute)
		c.explainer = c.explainerWith(c.grant("member", "Role",
			`{verbs: [get, list], apiGroups: ["", apps], resources: [deployments, replicasets, pods]}`))
		c.wantVerdicts(map[string]string{"deploy/web": "Stuck NodeNotReady: its node node-1 is not ready"})
		first := c.why("deploy/web").Findings[0].Culprits()[0]
		var want []string
		for _, pod := range clustertest.List[*corev1.Pod](c, "") {
			want = append(want, pod.Name)
		}
		if got := slices.Sorted(slices.Values(append(first.AlikeNames, first.Name))); !slices.Equal(got, want) {
			t.Errorf("the finding stands for %v, want %v", got, want)
		}
	})
}

func TestAnInfeasibleResizeIsStuck(t *testing.T) {
	run(t, func(_ *testing.T, c *cluster) {
		c.Create(pod("web", template{container: cpuRequested}))
		c.Settle()
		c.StopControllers() // The status is written as a kubelet would.
		clustertest.EditStatus(c, "web", func(p *corev1.Pod) {
			p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{
				Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonInfeasible, Message: "too large",
			})
		})
		c.wantVerdicts(map[string]string{"pod/web": "Stuck Resize: its resize is infeasible: too large"})
	})
}
