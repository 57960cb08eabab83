package explain_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A causeCase makes one thing go wrong, and says what the report must name.
type causeCase struct {
	name   string
	create []string
	then   func(*cluster) // optional, once what is created has settled
	wait   time.Duration  // 70 s by default
	ask    string         // deployment/web by default
	// cause is the deepest cause. outer is optional, and is the cause of the object that was asked about.
	cause, outer explain.Cause
	text         string
}

const (
	onNode1     = "nodeSelector: {kubernetes.io/hostname: node-1}"
	mountsClaim = "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"
	deadAPI     = `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.dead.example.com},
		spec: {group: dead.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1,
		service: {namespace: default, name: gone}}}`
	shop        = `{apiVersion: v1, kind: Namespace, metadata: {name: shop}}`
	noSuchClass = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
		spec: {storageClassName: gold, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`
	settings     = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {size: small}}`
	cpuRequested = "resources: {requests: {cpu: 100m}}"
)

var causeCases = []causeCase{
	{
		name:   "an image",
		create: []string{web(template{simulate: "pull: fail"})},
		cause:  explain.ImagePull,
		text: "deployment/web is stuck…└─ replicaset/web-…   └─ pod/web-… and 2 more: ImagePullBackOff, " +
			"cannot pull the image app:1…Check the image's name",
	},
	{name: "a crash loop", create: []string{web(template{simulate: `crash-loop: "true"`})}, cause: explain.CrashLoop,
		text: "its container app exited with code 1…kubectl logs pod/web-… -c app --previous"},
	{
		name: "a probe",
		create: []string{
			web(template{simulate: `ready: "false"`, container: "readinessProbe: {httpGet: {path: /ready, port: 80}}"}),
		},
		cause: explain.Probe,
		text:  "fails its readiness probe (GET /ready on port 80)",
	},
	{
		name:   "a readiness gate",
		create: []string{web(template{spec: "readinessGates: [{conditionType: example.com/balanced}]"})},
		cause:  explain.ReadinessGate,
		text:   "its readiness gate example.com/balanced is not true",
	},
	{name: "a volume on a node that is gone", create: []string{
		`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk},
			spec: {storageClassName: gold, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, local: {path: /d},
		  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname,
			operator: In, values: [gone]}]}]}}}}`,
		noSuchClass, web(template{spec: mountsClaim}),
	}, cause: explain.NoNodeFits, text: "Its volume is tied to certain nodes"},
	{
		name:   "a request that no node has",
		create: []string{web(template{container: "resources: {requests: {cpu: 64}}"})},
		cause:  explain.NoNodeFits,
		text:   "Pending, 0/3 nodes fit: it asks for 64 CPUs, the largest has 32\nLower the request, or add a larger node.",
	},
	{
		name: "full nodes",
		create: []string{
			workload("Deployment", "web", "replicas: 4", template{container: "resources: {requests: {memory: 100Gi}}"}),
		},
		cause: explain.NoNodeFits,
		text:  "it asks for 100Gi of memory, the most that is free is 28Gi",
	},
	{
		name:   "a node selector",
		create: []string{web(template{spec: "nodeSelector: {disk: ssd}"})},
		cause:  explain.NoNodeFits,
		text:   "it asks for disk=ssd\nLabel a node so",
	},
	{
		name:   "a scheduling gate",
		create: []string{web(template{spec: "schedulingGates: [{name: example.com/approval}]"})},
		cause:  explain.SchedulingGate,
		text:   "held by the scheduling gate example.com/approval",
	},
	{
		name:   "a scheduler that is not there",
		create: []string{web(template{spec: "schedulerName: other"})},
		cause:  explain.IdleController,
		text:   "the scheduler other has not looked at it",
	},
	{
		name:   "a quota",
		create: []string{`{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: 2}}}`},
		then:   func(c *cluster) { c.Create(web(template{})) },
		cause:  explain.Quota,
		text:   "resourcequota/small: it has no room: requested: pods=1, used: pods=2, limited: pods=2",
	},
	{
		name:   "a quota, for a Job",
		create: []string{`{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {requests.cpu: 2}}}`},
		then:   func(c *cluster) { c.Create(job("", template{})) },
		ask:    "job/work",
		cause:  explain.Quota,
		text:   "must specify requests.cpu",
	},
	{name: "a webhook that refuses", then: func(c *cluster) { guardPods(c); c.Create(web(template{})) }, cause: explain.Webhook,
		text: "validatingwebhookconfiguration/guard: its webhook pods.example.test refuses: no team label"},
	{
		name:  "a webhook that is down",
		then:  func(c *cluster) { guardPods(c)(); c.Create(workload("DaemonSet", "web", "", template{})) },
		ask:   "ds/web",
		cause: explain.Webhook,
		text:  "its webhook pods.example.test cannot be called",
	},
	{name: "Pod security", then: func(c *cluster) {
		clustertest.Edit(c, "default", func(ns *corev1.Namespace) {
			ns.Labels["pod-security.kubernetes.io/enforce"] = "restricted"
		})
		c.Create(web(template{}))
	}, cause: explain.Refused, text: "its controller is refused: violates PodSecurity"},
	{
		name:   "a ServiceAccount",
		create: []string{web(template{spec: "serviceAccountName: robot"})},
		cause:  explain.MissingServiceAccount,
		text:   "serviceaccount/robot: it does not exist",
	},
	{
		name: "a mounted ConfigMap, after its events have expired",
		create: []string{
			web(template{
				spec:      "volumes: [{name: v, configMap: {name: settings}}, {name: unused, secret: {secretName: absent}}]",
				container: "volumeMounts: [{name: v, mountPath: /v}]",
			}),
		},
		wait:  65 * time.Minute,
		cause: explain.MissingConfigMap,
		outer: explain.DeadlineExceeded,
		text:  "its volume v cannot be mounted…configmap/settings: it does not exist",
	},
	{
		name: "a key",
		create: []string{
			settings, web(template{container: "env: [{name: A, valueFrom: {configMapKeyRef: {name: settings, key: colour}}}]"}),
		},
		cause: explain.MissingConfigMap,
		text:  "configmap/settings: it has no key colour",
	},
	{
		name:   "a Secret",
		create: []string{web(template{container: "envFrom: [{secretRef: {name: password}}]"})},
		cause:  explain.MissingSecret,
		text:   "secret/password: it does not exist",
	},
	{
		name:   "a claim",
		create: []string{web(template{spec: mountsClaim})},
		cause:  explain.MissingClaim,
		text:   "persistentvolumeclaim/data: it does not exist",
	},
	{
		name:   "a class",
		create: []string{noSuchClass, web(template{spec: mountsClaim})},
		cause:  explain.UnboundClaim,
		text:   "persistentvolumeclaim/data: Pending…gold",
	},
	{
		name:   "a container that a kubelet cannot start",
		create: []string{pod("web", template{})},
		then: func(c *cluster) {
			c.StopControllers()
			clustertest.EditStatus(c, "web", func(p *corev1.Pod) {
				p.Status.Conditions, p.Status.ContainerStatuses[0].Ready = nil, false
				p.Status.ContainerStatuses[0].State = corev1.ContainerState{
					Waiting: &corev1.ContainerStateWaiting{Reason: "RunContainerError", Message: "no such file"},
				}
			})
		},
		wait:  time.Second,
		ask:   "pod/web",
		cause: explain.ContainerError,
		text:  "its container app cannot be started: no such file",
	},

	{name: "a pause", create: []string{web(template{})}, then: func(c *cluster) {
		c.editWeb(func(d *appsv1.DeploymentSpec) { d.Paused, d.Template.Spec.Containers[0].Image = true, "app:2" })
	}, cause: explain.Paused, text: "it is paused, with 0 of 3 Pods up to date…kubectl rollout resume deployment/web"},
	{
		name:   "a rollout's deadline",
		create: []string{web(template{})},
		then: func(c *cluster) {
			c.editWeb(func(d *appsv1.DeploymentSpec) {
				d.Template.Annotations = map[string]string{"simulate.setpoint.dev/pull": "fail"}
			})
		},
		wait:  11 * time.Minute,
		cause: explain.ImagePull,
		outer: explain.DeadlineExceeded,
		text:  "deployment/web has failed…within its deadline of 600s…kubectl rollout undo deployment/web",
	},
	{
		name:   "a Job's deadline",
		create: []string{job("activeDeadlineSeconds: 30", template{simulate: "run-for: forever"})},
		ask:    "job/work",
		cause:  explain.DeadlineExceeded,
		text:   "job/work has failed: it did not finish within its deadline of 30s",
	},
	{
		name:   "a Job that fails",
		create: []string{job("backoffLimit: 1", template{simulate: `exit-code: "3"`})},
		ask:    "job/work",
		cause:  explain.PodFailed,
		outer:  explain.JobFailed,
		text:   "BackoffLimitExceeded…its container app exited with code 3",
	},
	{
		name:   "a broken revision",
		create: []string{workload("StatefulSet", "db", "replicas: 2", template{simulate: "pull: fail"})},
		then: func(c *cluster) {
			clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { set.Spec.Template.Annotations = nil })
		},
		ask:   "sts/db",
		cause: explain.ImagePull,
		outer: explain.BrokenRevision,
		text:  "The Pod db-0 is of an earlier revision…kubectl delete pod/db-0",
	},
	{
		name: "a Pod below a partition",
		create: []string{
			workload("StatefulSet", "db", "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}",
				template{simulate: "pull: fail"}),
		},
		then: func(c *cluster) {
			clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { set.Spec.Template.Annotations = nil })
		},
		ask:   "sts/db",
		cause: explain.ImagePull,
		text:  "Check the image's name",
	},
	{
		name: "a Service whose Pods are refused",
		create: []string{
			web(template{spec: "serviceAccountName: robot"}), service("selector: {app: web}, ports: [{port: 80}]"),
		},
		ask:   "svc/web",
		cause: explain.MissingServiceAccount,
		text:  "it is for deployment/web, which has no Pods",
	},
	{
		name:   "a controller that has stopped",
		create: []string{web(template{})},
		then: func(c *cluster) {
			c.StopControllers()
			c.editWeb(func(d *appsv1.DeploymentSpec) { d.Template.Spec.Containers[0].Image = "app:2" })
		},
		wait:  15 * time.Second,
		cause: explain.UnseenGeneration,
		text:  "its controller has not seen generation 2 (the status is of 1), and would create 1 ReplicaSet",
	},
	{
		name:   "two selectors",
		create: []string{web(template{}), strings.Replace(web(template{}), "name: web", "name: twin", 1)},
		cause:  explain.OverlappingSelectors,
		text:   "its selector overlaps with that of deployment/twin",
	},

	{
		name:  "Pods that are evicted at once",
		then:  func(c *cluster) { taintNode1(c); c.Create(web(template{spec: "nodeName: node-1"})) },
		cause: explain.BackOff,
		text:  "new Pods are deleted soon after their creation…whose taint retired:NoExecute evicts each Pod…Take nodeName out",
	},
	{name: "deleted nodes", create: []string{web(template{})}, then: deleteNodes, cause: explain.MissingNode,
		text: "Pending, and the cluster has no nodes…setpoint up creates them again"},
	{
		name:   "a deleted node whose Pod still seems ready",
		create: []string{pod("web", template{simulate: `ready: "false"`}), pod("fine", template{})},
		then: func(c *cluster) {
			deleteNodes(c)
			wantText(c.t, c.survey("").Text(), "pod/fine is stuck: its node node-… does not exist")
		},
		wait:  time.Second,
		ask:   "pod/web",
		cause: explain.MissingNode,
		text:  "its node node-… does not exist",
	},
	{
		name:  "a controller's role",
		then:  func(c *cluster) { deleteRole(c, "deployment-controller"); c.Create(web(template{})) },
		cause: explain.MissingRole,
		text: "clusterrole/system:controller:deployment-controller: this default ClusterRole does not exist…Restart " +
			"the API server",
	},
	{
		name:  "the scheduler's role",
		then:  func(c *cluster) { deleteRole(c, "default-scheduler"); c.Create(web(template{})) },
		cause: explain.MissingRole,
		text:  "so default-scheduler has no rights",
	},
	{
		name:  "the simulated nodes' role",
		then:  func(c *cluster) { deleteRole(c, registration.Component) },
		ask:   "node/node-1",
		cause: explain.MissingRole,
		outer: explain.SilentNode,
		text:  "has no rights",
	},
	{name: "the namespace of the nodes' Leases", then: func(c *cluster) {
		c.silence("node-1")
		c.Advance(time.Minute)
		c.explainer = c.explainerWithout("/api/v1/namespaces", corev1.NamespaceNodeLease)
	}, wait: time.Second, ask: "node/node-1", cause: explain.MissingNamespace, outer: explain.SilentNode,
		text: "namespace/kube-node-lease: this system namespace does not exist, so no node can renew its Lease"},

	{
		name:   "a finalizer",
		create: []string{settings},
		then: func(c *cluster) {
			hold := []byte(`{"metadata": {"finalizers": ["example.com/backup"]}}`)
			c.Delete(must(c.Client.CoreV1().ConfigMaps("default").Patch(c.t.Context(), "settings", types.MergePatchType,
				hold, metav1.PatchOptions{FieldManager: "archiver"})))
		},
		wait:  5 * time.Minute,
		ask:   "cm/settings",
		cause: explain.Finalizer,
		text:  "it was deleted 5m ago, and is held by the finalizer example.com/backup (set by archiver)",
	},
	{
		name:   "a foreground deletion",
		create: []string{strings.Replace(web(template{}), "annotations: {}", "finalizers: [example.com/hold]", 1)},
		then: func(c *cluster) {
			c.Delete(clustertest.Get[*appsv1.Deployment](c, "web"), metav1.DeleteOptions{
				PropagationPolicy: new(metav1.DeletePropagationForeground),
			})
		},
		cause: explain.Finalizer,
		text:  "deployment/web is stuck: it is being deleted…replicaset/web-…pod/web-… and 2 more…example.com/hold",
	},
	{
		name:   "a claim in use",
		create: []string{noSuchClass, pod("web", template{spec: mountsClaim + ", nodeName: node-1"})},
		then:   func(c *cluster) { c.Delete(clustertest.Get[*corev1.PersistentVolumeClaim](c, "data")) },
		ask:    "pvc/data",
		cause:  explain.StillInUse,
		text:   "while the Pod web uses it",
	},
	{
		name: "a namespace's contents",
		create: []string{
			shop, `{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: shop, finalizers: [example.com/hold]}}`,
		},
		then:  deleteShop,
		ask:   "ns/shop",
		cause: explain.Finalizer,
		text:  "namespace/shop is stuck…└─ shop/configmap/held:…example.com/hold",
	},
	{
		name:   "a namespace and a dead APIService",
		create: []string{shop, deadAPI},
		then:   deleteShop,
		ask:    "ns/shop",
		cause:  explain.UnavailableAPI,
		text:   "namespace/shop is stuck…└─ apiservice/v1.dead.example.com: it is not available",
	},

	{
		name:   "a budget",
		create: []string{web(template{spec: onNode1}), budget("web", 3)},
		then:   func(c *cluster) { c.cordon("node-1") },
		ask:    "node/node-1",
		cause:  explain.DisruptionBudget,
		text: "a drain cannot evict 3 Pods…default/poddisruptionbudget/web: " +
			"3 of 3 Pods are healthy and 3 must be…blocks the drain of node-1",
	},
	{
		name:   "two budgets",
		create: []string{web(template{spec: onNode1}), budget("a", 1), budget("b", 1)},
		then:   func(c *cluster) { c.cordon("node-1") },
		ask:    "node/node-1",
		cause:  explain.OverlappingSelectors,
		text:   "the selectors of the budgets a, b overlap on it",
	},
	{
		name:   "a silent node, from its Pods",
		create: []string{web(template{spec: onNode1})},
		then:   func(c *cluster) { c.silence("node-1") },
		wait:   2 * time.Minute,
		cause:  explain.SilentNode,
		text:   "its node is not ready, so it is evicted in 3m…node/node-1: it is silent",
	},
	{
		name:   "a silent node",
		create: []string{web(template{spec: onNode1})},
		then:   func(c *cluster) { c.silence("node-1") },
		wait:   2 * time.Minute,
		ask:    "node/node-1",
		cause:  explain.SilentNode,
		text:   "3 Pods will be evicted, the first in 3m",
	},
	{name: "a node that is not ready", then: func(c *cluster) {
		clustertest.EditStatus(c, "node-1", func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "the runtime is down"},
			}
		})
	}, ask: "node/node-1", cause: explain.NodeNotReady, text: "it is not ready: the runtime is down"},

	{
		name:   "an autoscaler without requests",
		create: []string{web(template{}), autoscaler},
		ask:    "hpa/web",
		cause:  explain.NoRequests,
		text:   "missing request for cpu",
	},
	{
		name: "an autoscaler without metrics",
		create: []string{
			web(template{container: cpuRequested}),
			strings.NewReplacer("v1.dead.example.com", "v1beta1.metrics.k8s.io", "dead.example.com", "metrics.k8s.io",
				"version: v1,", "version: v1beta1,").Replace(deadAPI),
		},
		then:  func(c *cluster) { c.Create(autoscaler) },
		ask:   "hpa/web",
		cause: explain.UnavailableAPI,
		outer: explain.NoMetrics,
		text:  "it gets no metrics…apiservice/v1beta1.metrics.k8s.io",
	},
	{
		name:   "an autoscaler without a target",
		create: []string{autoscaler},
		ask:    "hpa/web",
		cause:  explain.MissingTarget,
		text:   "it cannot scale Deployment web",
	},
	{
		name:   "a Service's selector",
		create: []string{web(template{}), service("selector: {app: wep}, ports: [{port: 80}]")},
		ask:    "svc/web",
		cause:  explain.NoMatchingPods,
		text:   "its selector matches nothing…the nearest, web-…, has app=web",
	},
	{
		name:   "a Service's port",
		create: []string{web(template{}), service("selector: {app: web}, ports: [{port: 80, targetPort: http}]")},
		ask:    "svc/web",
		cause:  explain.UnknownPort,
		text:   "none of its Pods has a port named http",
	},
	{
		name: "a load balancer",
		create: []string{
			web(template{}),
			service("type: LoadBalancer, loadBalancerClass: example.com/absent, selector: {app: web}, ports: [{port: 80}]"),
		},
		ask:   "svc/web",
		cause: explain.NoLoadBalancer,
		text:  "it has no load balancer yet",
	},

	{name: "a custom resource's condition", then: func(c *cluster) {
		c.defineWidgets()
		c.Create(widget(`conditions: [{type: Ready, status: "False", reason: NoLicence, message: it has run out}]`))
	}, ask: "widget/a", cause: explain.Condition, text: `Ready=False NoLicence "it has run out"`},
	{name: "a custom resource's generation", then: func(c *cluster) {
		c.defineWidgets()
		c.Create(widget(`observedGeneration: 0, conditions: [{type: Ready, status: "True"}]`))
	}, ask: "widget/a", cause: explain.UnseenGeneration, text: "its controller has not seen generation 1"},
	{name: "a custom resource's child", then: func(c *cluster) {
		c.defineWidgets()
		owner := c.Create(widget(`conditions: [{type: Ready, status: "False", reason: Waiting}]`))
		c.Create(strings.Replace(web(template{simulate: "pull: fail"}), "name: web",
			fmt.Sprintf("name: web, ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: a, uid: %s, "+
				"controller: true}]", owner.GetUID()), 1))
	}, ask: "widget/a", cause: explain.ImagePull, text: "widget/a is stuck: Ready=False Waiting…└─ deployment/web…pod/web-"},

	{
		name:   "a fight",
		create: []string{settings},
		then: func(c *cluster) {
			for range 4 {
				setColour(c, "argo", "red")
				setColour(c, "flux", "blue")
			}
		},
		wait:  time.Second,
		ask:   "cm/settings",
		cause: explain.FieldFight,
		text:  "argo (as …) and flux (as …) fight over data.colour",
	},
	{
		name:   "a loop",
		create: []string{settings},
		then: func(c *cluster) {
			for i := range 60 {
				setColour(c, "stamper", fmt.Sprint("shade-", i))
			}
		},
		wait:  time.Second,
		ask:   "cm/settings",
		cause: explain.WriteLoop,
		text:  "stamper (as …) loops: it has changed data.colour",
	},
}

func deleteShop(c *cluster) { c.Delete(clustertest.Get[*corev1.Namespace](c, "shop")) }

func deleteNodes(c *cluster) {
	for _, node := range clustertest.List[*corev1.Node](c, "") {
		c.Delete(node)
	}
}

func deleteRole(c *cluster, component string) {
	c.Delete(clustertest.Get[*rbacv1.ClusterRole](c, "system:controller:"+component))
}

// explainerWithout hides one object of a collection from the explainer. It is for objects that Setpoint's server
// would create again at once.
func (c *cluster) explainerWithout(collection, name string) *explain.Explainer {
	config := c.InProcess("reader", "system:authenticated")
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			switch req.URL.Path {
			case collection:
				req.URL.RawQuery += "&fieldSelector=" + url.QueryEscape("metadata.name!="+name)
			case collection + "/" + name:
				req.URL.Path += "-gone"
			}
			return next.RoundTrip(req)
		})
	})
	return c.explainerWith(config)
}

func TestASurveyNamesDeletedDefaultRoles(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Delete(clustertest.Get[*rbacv1.ClusterRole](c, "view"))
		c.Delete(clustertest.Get[*rbacv1.ClusterRoleBinding](c, "system:basic-user"))
		c.Settle()
		wantText(t, c.survey("").Text(),
			"A default role or binding is missing (2)…clusterrole/view…clusterrolebinding/system:basic-user")
	})
}

func setColour(c *cluster, manager, colour string) {
	patch := fmt.Appendf(nil, `{"data": {"colour": %q}}`, colour)
	must(c.Client.CoreV1().ConfigMaps("default").Patch(c.t.Context(), "settings", types.MergePatchType, patch,
		metav1.PatchOptions{FieldManager: manager}))
}

func guardPods(c *cluster) (stop func()) {
	caBundle, stop := c.Serve("guard.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(req.Body).Decode(&review); err != nil {
			c.t.Error(err)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{
			UID:    review.Request.UID,
			Result: &metav1.Status{Message: "no team label"},
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	c.Create(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
		metadata: {name: guard},
		webhooks: [{name: pods.example.test, sideEffects: None, admissionReviewVersions: [v1],
		clientConfig: {url: "https://guard.test", caBundle: %s},
			rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE],
		resources: [pods]}]}]}`, base64.StdEncoding.EncodeToString(caBundle)))
	return stop
}

func TestTheRootCauseIsNamed(t *testing.T) {
	t.Parallel()
	for _, p := range causeCases {
		t.Run(p.name, func(t *testing.T) { run(t, p.play) })
	}
}

func (p causeCase) play(t *testing.T, c *cluster) {
	for _, manifest := range p.create {
		c.Create(manifest)
	}
	c.Settle()
	if p.then != nil {
		p.then(c)
	}
	if p.wait == 0 {
		p.wait = 70 * time.Second
	}
	c.Advance(p.wait)
	if p.ask == "" {
		p.ask = "deployment/web"
	}
	report := c.why(p.ask)
	t.Log("\n" + report.Text())
	var causes []explain.Cause
	for _, culprit := range report.Findings[0].Culprits() {
		causes = append(causes, culprit.Cause)
	}
	want := slices.DeleteFunc([]explain.Cause{p.cause, p.outer}, func(cause explain.Cause) bool { return cause == "" })
	if !slices.Equal(causes, want) {
		t.Errorf("got the causes %v, want %v", causes, want)
	}
	if report.State != explain.Stuck && report.State != explain.Failed || len(report.Unseen) > 0 {
		t.Errorf("it is %s, with %q unseen", report.State, report.Unseen)
	}
	wantText(t, report.Text(), p.text)
	survey := c.survey("")
	if !slices.ContainsFunc(survey.Groups(), func(g *explain.Group) bool { return g.Cause == p.cause }) {
		t.Errorf("the survey has no group for %s:\n%s", p.cause, survey.Text())
	}
}

func TestEveryCauseIsTestedAndDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../../docs/explain.md")))
	for cause := range explain.Headings {
		if !slices.ContainsFunc(causeCases, func(p causeCase) bool { return p.cause == cause || p.outer == cause }) {
			t.Errorf("no test provokes %s", cause)
		}
		if !strings.Contains(manual, "`"+string(cause)+"`") {
			t.Errorf("docs/explain.md lacks %s", cause)
		}
	}
}
