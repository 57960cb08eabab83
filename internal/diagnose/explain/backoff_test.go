package explain_test

import (
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/dynamic"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// These tests cover the controllers and `setpoint why` together: a loop of creates must slow down, and both the
// workload's condition and the report must say so.

var exhaustive = flag.Bool("exhaustive", false, "test the back-off with more Pods, and every workload kind with thousands")

// A workloadKind is one way to ask for Pods. Each lives in the namespace of its name, and is called app.
type workloadKind struct {
	name, apiVersion, kind string
	// In spec, COUNT stands for the number of Pods, and TEMPLATE for their template.
	spec string
}

const (
	selecting = "selector: {matchLabels: {app: app}}, template: TEMPLATE"
	retrying  = "backoffLimit: 1000000, parallelism: COUNT, template: TEMPLATE"
	indexed   = "completionMode: Indexed, completions: COUNT, "
)

var workloadKinds = []workloadKind{
	{"rc", "v1", "ReplicationController", "replicas: COUNT, template: TEMPLATE"},
	{"rs", "apps/v1", "ReplicaSet", "replicas: COUNT, " + selecting},
	{"deployment", "apps/v1", "Deployment", "replicas: COUNT, progressDeadlineSeconds: 7200, " + selecting},
	{"ordered", "apps/v1", "StatefulSet", "replicas: COUNT, " + selecting},
	{"parallel", "apps/v1", "StatefulSet", "replicas: COUNT, podManagementPolicy: Parallel, " + selecting},
	{"daemonset", "apps/v1", "DaemonSet", selecting},
	{"job", "batch/v1", "Job", retrying},
	{"indexed", "batch/v1", "Job", indexed + retrying},
	{"per-index", "batch/v1", "Job", indexed + "backoffLimitPerIndex: 1000, " + retrying},
	{
		"ignoring", "batch/v1", "Job",
		"podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}, " + retrying,
	},
	{
		"cronjob", "batch/v1", "CronJob",
		`schedule: "* * * * *", concurrencyPolicy: Forbid, jobTemplate: {spec: {` + retrying + "}}",
	},
}

func (k workloadKind) create(c *cluster, count int, p template) {
	if k.apiVersion == "batch/v1" {
		p.simulate, p.spec = "run-for: forever", "restartPolicy: Never, "+p.spec
	}
	if strings.Contains(k.spec, indexed) {
		count = min(count, 100000) // validation's limit
	}
	spec := strings.NewReplacer("COUNT", fmt.Sprint(count), "TEMPLATE", "{"+p.of("app")+"}").Replace(k.spec)
	c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + k.name + `}}`)
	c.Settle()
	c.Create(fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: app, namespace: %s}, spec: {%s}}`, k.apiVersion,
		k.kind, k.name, spec))
}

func (k workloadKind) ref() string { return k.name + "/" + k.kind + "/app" }

// failure returns the reason of the ReplicaFailure condition. A CronJob has no conditions, so its Job's is used.
func (k workloadKind) failure(c *cluster) string {
	resource := c.ref(k.ref()).Resource
	if k.kind == "CronJob" {
		resource = kinds.Jobs.Resource
	}
	objects := must(must(dynamic.NewForConfig(c.Config())).Resource(resource.GroupVersionResource).Namespace(k.name).
		List(c.t.Context(), metav1.ListOptions{}))
	conditions, _, _ := unstructured.NestedSlice(objects.Items[0].Object, "status", "conditions")
	for _, condition := range conditions {
		if fields := condition.(map[string]any); fields["type"] == "ReplicaFailure" {
			return fields["reason"].(string)
		}
	}
	return ""
}

func (c *cluster) wantCause(name string, cause explain.Cause, text string) {
	c.t.Helper()
	report := c.why(name)
	if !slices.ContainsFunc(report.Findings[0].Culprits(), func(f *explain.Finding) bool { return f.Cause == cause }) {
		c.t.Errorf("want the cause %s in:\n%s", cause, report.Text())
	}
	wantText(c.t, report.Text(), text)
}

// countCreates returns how many creates of a resource were tried in a namespace since the last call for it.
func (c *cluster) countCreates(resource string) func(namespace string) int {
	var mu sync.Mutex
	counts := map[string]int{}
	c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is("create", resource) {
			mu.Lock()
			counts[r.Namespace]++
			mu.Unlock()
		}
		return r.Send()
	})
	return func(namespace string) int {
		mu.Lock()
		defer mu.Unlock()
		defer delete(counts, namespace)
		return counts[namespace]
	}
}

// remover returns a controller that deletes each new object at once. If thorough is set, it removes the finalizers
// first.
func remover[T control.Object](kind control.Kind[T], thorough bool) []control.Runner {
	return []control.Runner{control.Controller[T]{
		Identity: control.Identity{Name: "remover"},
		For:      kind,
		Uses:     []control.Access{kind.Write(control.Patch, control.Delete)},
		When:     func(obj T) bool { return !strings.HasPrefix(obj.GetNamespace(), "kube-") },
		Plan: func(_ control.View, obj T) (p control.Plan[T]) {
			if thorough && len(obj.GetFinalizers()) > 0 {
				p.Add(kind.RemoveFinalizer(obj, obj.GetFinalizers()[0]))
			} else if obj.GetDeletionTimestamp() == nil {
				p.Add(kind.Delete(obj))
			}
			return p
		},
	}}
}

var rejecter = control.Controller[*corev1.Pod]{
	Identity: control.Identity{Name: "rejecter"},
	For:      kinds.Pods,
	Plan: func(_ control.View, pod *corev1.Pod) control.Plan[*corev1.Pod] {
		failed := pod.DeepCopy()
		failed.Status.Phase, failed.Status.Reason = corev1.PodFailed, "OutOfcpu"
		return control.Plan[*corev1.Pod]{Status: failed}
	},
}

func taintNode1(c *cluster) {
	clustertest.Edit(c, "node-1", func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "retired", Effect: corev1.TaintEffectNoExecute}}
	})
}

// A DaemonSet keeps away from a taint that it does not tolerate at all.
const evictedFromNode1 = "nodeName: node-1, tolerations: [{key: retired, operator: Exists, effect: NoExecute, " +
	"tolerationSeconds: 0}]"

func TestEveryWorkloadSlowsDownAndSaysSo(t *testing.T) {
	t.Parallel()
	replicas := 1
	if *exhaustive {
		replicas = 3
	}
	// A Pod may be seen to fail before it is gone, and a Job does not tell the two apart.
	lost := []string{"PodsDeleted", "PodsFailing"}
	for name, way := range map[string]struct {
		spec    string
		extra   []control.Runner
		prepare func(*cluster)
		except  string
		reasons []string
		cause   explain.Cause
		text    string
	}{
		"refused": {
			spec:    "serviceAccountName: robot",
			reasons: []string{"FailedCreate"},
			cause:   explain.MissingServiceAccount,
			text:    "robot: it does not exist",
		},
		"refused in other words each time": {prepare: func(c *cluster) {
			c.Intercept(func(r faults.Request) (*http.Response, error) {
				if r.Is("create", "pods") {
					return faults.Refuse(apierrors.NewForbidden(corev1.Resource("pods"), "",
						errors.New("see request "+string(uuid.NewUUID()))))
				}
				return r.Send()
			})
		}, reasons: []string{"FailedCreate"}, cause: explain.Refused, text: "see request"},
		"failed": {
			spec:    "schedulerName: none",
			extra:   []control.Runner{rejecter},
			reasons: []string{"PodsFailing"},
			cause:   explain.BackOff,
			text:    "keep failing…replaced more slowly…OutOfcpu",
		},
		"evicted": {spec: evictedFromNode1, prepare: taintNode1, reasons: lost, cause: explain.BackOff,
			text: "replaced more slowly…names the node node-1, whose taint retired:NoExecute evicts each Pod"},
		"on a missing node": {spec: "nodeName: node-9", except: "daemonset", reasons: lost, cause: explain.MissingNode,
			text: "replaced more slowly…node/node-9: it does not exist"},
		"deleted": {
			spec:    "schedulerName: none",
			extra:   remover(kinds.Pods, false),
			reasons: lost,
			cause:   explain.BackOff,
			text:    "replaced more slowly",
		},
		"deleted with their finalizer": {
			spec:    "schedulerName: none",
			extra:   remover(kinds.Pods, true),
			reasons: lost,
			cause:   explain.BackOff,
			text:    "replaced more slowly",
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, clustertest.Options{Nodes: replicas, Extra: way.extra}, func(t *testing.T, c *cluster) {
				if way.prepare != nil {
					way.prepare(c)
				}
				creates := c.countCreates("pods")
				tried := slices.DeleteFunc(slices.Clone(workloadKinds), func(k workloadKind) bool {
					return k.name == way.except
				})
				for _, k := range tried {
					k.create(c, replicas, template{spec: way.spec})
				}
				c.Advance(20 * time.Minute)
				early := map[string]int{}
				for _, k := range tried {
					early[k.name] = creates(k.name)
				}
				c.Advance(20 * time.Minute)
				for _, k := range tried {
					late := creates(k.name)
					t.Logf("%s: %d creates in 20 minutes, and then %d", k.name, early[k.name], late)
					if early[k.name] > max(40, 30*replicas) || late == 0 || late > 5*replicas || late >= early[k.name] {
						t.Errorf("%s: the rate has not fallen, or has fallen to 0", k.name)
					}
					if reason := k.failure(c); !slices.Contains(way.reasons, reason) {
						t.Errorf("%s: the condition has the reason %q, want one of %q", k.name, reason, way.reasons)
					}
					c.wantCause(k.ref(), way.cause, way.text)
				}
			})
		})
	}
}

func TestAWorkloadOfPodsThatNeverFitSlowsDownAndSaysSo(t *testing.T) {
	t.Parallel()
	for _, k := range workloadKinds {
		// These are limited to one Pod at a time, and to the number of nodes.
		bounded := k.name == "ordered" || k.name == "daemonset"
		if !*exhaustive && !bounded && !slices.Contains([]string{"deployment", "parallel", "indexed"}, k.name) {
			continue
		}
		t.Run(k.name, func(t *testing.T) {
			run(t, func(t *testing.T, c *cluster) {
				k.create(c, 2147483647, template{container: "resources: {requests: {cpu: 64}}"})
				if k.kind == "CronJob" {
					clustertest.AwaitCount[*batchv1.Job](c, "", 1)
				}
				count := func() int {
					list := must(c.Client.CoreV1().Pods(k.name).List(t.Context(), metav1.ListOptions{Limit: 1}))
					if list.RemainingItemCount == nil {
						return len(list.Items)
					}
					return 1 + int(*list.RemainingItemCount)
				}
				c.Advance(500 * time.Millisecond)
				atOnce := count()
				c.Advance(10 * time.Second)
				switch later := count(); {
				case bounded && later > 3, !bounded && (atOnce != 2000 || later != 2200):
					t.Errorf("there are %d Pods at once, and %d after 10 s", atOnce, later)
				case bounded:
					c.wantCause(k.ref(), explain.NoNodeFits, "it asks for 64 CPUs")
				case k.failure(c) != "PodsPending":
					t.Errorf("the condition has the reason %q", k.failure(c))
				default:
					c.wantCause(k.ref(), explain.BackOff,
						"2000 or more Pods wait for a node, so new ones are created at 20 a second…it asks for 64 CPUs")
				}
			})
		})
	}
}

func TestAHugeWorkloadWhosePodsAreDeletedSlowsDown(t *testing.T) {
	if !*exhaustive {
		t.Skip("it takes some 18,000 Pods: pass -exhaustive")
	}
	runWith(t, clustertest.Options{Extra: remover(kinds.Pods, false)}, func(t *testing.T, c *cluster) {
		k, creates := workloadKinds[1], c.countCreates("pods")
		k.create(c, 1000000, template{spec: "schedulerName: none"})
		c.Advance(500 * time.Millisecond)
		atOnce := creates(k.name)
		c.Advance(10 * time.Second)
		// Up to 2,000 series and one more burst, each of nine Pods without a delay.
		if later := creates(k.name); atOnce > 9*2500 || later > 200 || k.failure(c) != "PodsDeleted" {
			t.Errorf("after %d creates at once and %d in 10 s, the condition has the reason %q", atOnce, later, k.failure(c))
		}
	})
}

func TestPodsThatFitAreNotSlowed(t *testing.T) {
	runWith(t, clustertest.Options{Nodes: 20}, func(t *testing.T, c *cluster) {
		c.Create(workload("ReplicaSet", "web", "replicas: 2100", template{simulate: "start-delay: 1h"}))
		c.Advance(time.Millisecond)
		status := clustertest.Get[*appsv1.ReplicaSet](c, "web").Status
		if status.Replicas != 2100 || len(status.Conditions) > 0 {
			t.Errorf("the status is %+v", status)
		}
	})
}

func (c *cluster) activePods(namespace string) []corev1.Pod {
	pods := must(c.Client.CoreV1().Pods(namespace).List(c.t.Context(), metav1.ListOptions{})).Items
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

func TestAPersonsDeletesAreReplacedAtOnce(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		for _, k := range workloadKinds {
			if k.apiVersion == "batch/v1" { // A Job counts a deleted Pod as failed.
				continue
			}
			k.create(c, 3, template{})
			c.Settle()
			for round := range 20 {
				if round == 8 { // From here on, each Pod has run long enough to reset the back-off.
					c.Advance(time.Minute)
				}
				pods := c.activePods(k.name)
				if round < 8 || round%8 == 0 {
					for _, pod := range pods {
						c.Delete(&pod)
					}
				} else {
					c.Delete(&pods[round%3])
				}
				c.Advance(10 * time.Millisecond)
				if got := len(c.activePods(k.name)); got != 3 || k.failure(c) != "" {
					t.Fatalf("%s: after round %d there are %d Pods, and the condition has the reason %q", k.name, round,
						got, k.failure(c))
				}
				if round == 14 {
					c.Advance(time.Minute)
				}
			}
		}
	})
}

func TestOneBadPodDoesNotHoldUpTheOthers(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		k := workloadKinds[1]
		k.create(c, 2, template{})
		c.Advance(time.Minute)
		oldest := c.activePods(k.name)[0]
		for range 12 {
			pods := clustertest.AwaitCount[*corev1.Pod](c, "app=app", 2)
			c.Delete(pods[slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.UID != oldest.UID })],
				*metav1.NewDeleteOptions(0))
			c.Settle()
		}
		c.Delete(&oldest)
		c.Settle()
		if pods := c.activePods(k.name); len(pods) != 1 || k.failure(c) != "PodsDeleted" {
			t.Fatalf("there are %d Pods, and the condition has the reason %q", len(pods), k.failure(c))
		}
		c.Advance(2 * time.Minute)
		if pods := c.activePods(k.name); len(pods) != 2 || k.failure(c) != "" {
			t.Errorf("at last there are %d Pods, and the condition has the reason %q", len(pods), k.failure(c))
		}
	})
}

func TestRolloutsScalingAndDrainsAreNotSlowed(t *testing.T) {
	runWith(t, clustertest.Options{Nodes: 6}, func(t *testing.T, c *cluster) {
		c.Create(workload("Deployment", "web", "replicas: 4", template{}))
		c.Create(workload("StatefulSet", "db", "replicas: 4", template{}))
		c.Create(workload("DaemonSet", "agent", "", template{}))
		wantSettled := func() {
			t.Helper()
			c.Advance(10 * time.Millisecond)
			for _, name := range []string{"deploy/web", "sts/db", "ds/agent"} {
				wantText(t, c.why(name).Text(), " is settled: ")
			}
		}
		for i := range 12 {
			image, replicas := fmt.Sprint("app:v", i), new(int32(2+i%2*2))
			c.editWeb(func(d *appsv1.DeploymentSpec) { d.Template.Spec.Containers[0].Image, d.Replicas = image, replicas })
			clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) {
				set.Spec.Template.Spec.Containers[0].Image, set.Spec.Replicas = image, replicas
			})
			clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].Image = image })
			wantSettled()
		}
		for i := range 5 {
			node := fmt.Sprint("node-", i+1)
			c.cordon(node)
			c.Settle()
			for _, pod := range c.activePods("default") {
				if pod.Spec.NodeName == node && pod.Labels["app"] != "agent" {
					c.Delete(&pod)
				}
			}
			wantSettled()
		}
	})
}

func TestEveryOtherLoopThatCreatesSlowsDown(t *testing.T) {
	t.Parallel()
	const claimSpec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
	statefulSet := workload("StatefulSet", "db", "volumeClaimTemplates: [{metadata: {name: data}, "+claimSpec+"}]", template{})
	for name, loop := range map[string]struct {
		kind    control.Resource
		remover []control.Runner
		create  []string
		ask     string // optional
	}{
		"a Deployment's ReplicaSet": {
			kinds.ReplicaSets.Resource, remover(kinds.ReplicaSets, true), []string{web(template{})}, "deploy/web",
		},
		"a StatefulSet's revision": {
			kinds.ControllerRevisions.Resource, remover(kinds.ControllerRevisions, true),
			[]string{workload("StatefulSet", "db", "", template{})}, "sts/db",
		},
		"a DaemonSet's revision": {
			kinds.ControllerRevisions.Resource, remover(kinds.ControllerRevisions, true),
			[]string{workload("DaemonSet", "agent", "", template{})}, "ds/agent",
		},
		"a StatefulSet's claim": {
			kinds.PersistentVolumeClaims.Resource, remover(kinds.PersistentVolumeClaims, true),
			[]string{strings.Replace(statefulSet, "containers:", "schedulerName: none, containers:", 1)}, "sts/db",
		},
		"an ephemeral claim": {
			kinds.PersistentVolumeClaims.Resource, remover(kinds.PersistentVolumeClaims, true),
			[]string{
				pod("web", template{
					spec: "schedulerName: none, volumes: [{name: v, ephemeral: {volumeClaimTemplate: {" + claimSpec + "}}}]",
				}),
			}, "",
		},
		"an EndpointSlice": {
			kinds.EndpointSlices.Resource, remover(kinds.EndpointSlices, true),
			[]string{service("selector: {app: web}, ports: [{port: 80}]")}, "",
		},
		"Endpoints": {
			kinds.Endpoints.Resource, remover(kinds.Endpoints, true),
			[]string{service("selector: {app: web}, ports: [{port: 80}]")}, "",
		},
		"a ServiceAccount": {kinds.ServiceAccounts.Resource, remover(kinds.ServiceAccounts, true), nil, ""},
		"the root CA":      {kinds.ConfigMaps.Resource, remover(kinds.ConfigMaps, true), nil, ""},
		"a CronJob's Job": {
			kinds.Jobs.Resource, remover(kinds.Jobs, true), []string{
				`{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick},
			spec: {schedule: "*/2 * * * *", jobTemplate: {spec: {template: {` +
					template{spec: "restartPolicy: Never"}.of("tick") + `}}}}}`,
			}, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWith(t, clustertest.Options{Nodes: 1, Extra: loop.remover}, func(t *testing.T, c *cluster) {
				creates := c.countCreates(loop.kind.Resource)
				for _, manifest := range loop.create {
					c.Create(manifest)
				}
				c.Advance(10 * time.Minute)
				early := creates("default")
				c.Advance(10 * time.Minute)
				if late := creates("default"); early == 0 || early > 20 || late > 5 {
					t.Errorf("there were %d creates in 10 minutes, and then %d", early, late)
				}
				if loop.ask != "" {
					c.wantCause(loop.ask, explain.BackOff,
						"are deleted soon after their creation, so they are replaced more slowly")
				}
			})
		})
	}
}
