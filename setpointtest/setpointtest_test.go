package setpointtest_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/testonly/expectfail"
	"github.com/setpoint/setpoint/setpointtest"
)

// deployment returns a Deployment of two Pods. The annotations go into its template, and more goes into its
// container.
func deployment(annotations, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
		spec: {replicas: 2, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}, annotations: {%s}},
		spec: {terminationGracePeriodSeconds: 600, containers: [{name: web, image: "web:1", %s}]}}}}`,
		strings.ReplaceAll(annotations, "$", "simulate.setpoint.dev/"), more)
}

func crdManifest(kind string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.example.com},
		spec: {group: example.com, names: {kind: %s, plural: %[1]s}, scope: Namespaced,
		versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		strings.ToLower(kind)+"s", kind)
}

const aSecret = `{apiVersion: v1, kind: Secret, metadata: {name: a}}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startLoop starts an operator that calls step at once, and again after each pause.
func startLoop(
	c *setpointtest.Cluster, pause time.Duration, step func(context.Context, kubernetes.Interface),
) *setpointtest.Operator {
	return c.StartOperator("", func(ctx context.Context, config *rest.Config) error {
		for client := kubernetes.NewForConfigOrDie(config); ; {
			step(ctx, client)
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func stampSecret(ctx context.Context, client kubernetes.Interface) {
	patch := fmt.Appendf(nil, `{"stringData": {"stamp": %q}}`, time.Now())
	_, _ = client.CoreV1().Secrets("default").Patch(ctx, "a", types.MergePatchType, patch, metav1.PatchOptions{})
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began).Round(time.Second)
}

func TestSettleWaitsForPodsOnlyWhileTheyAreOnTheirWay(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		annotations, more string
		takes             time.Duration
		ready             string
	}{
		"at once":          {"", "", 12 * time.Second, "2"},
		"a slow start":     {"$start-delay: 5m", "", 310 * time.Second, "2"},
		"a late probe":     {"", "readinessProbe: {tcpSocket: {port: 80}, initialDelaySeconds: 60}", 72 * time.Second, "2"},
		"never ready":      {`$ready: "false"`, "", 12 * time.Second, ""},
		"a crash loop":     {`$crash-loop: "true"`, "", 22 * time.Second, ""},
		"a missing Secret": {"", "envFrom: [{secretRef: {name: missing}}]", 12 * time.Second, ""},
		"no room":          {"", "resources: {requests: {cpu: 1000}}", 10 * time.Second, ""},
	} {
		t.Run(name, func(t *testing.T) {
			setpointtest.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
				c.ApplyYAML(deployment(test.annotations+map[bool]string{true: ","}[test.annotations != ""]+
					"$stop-delay: 2m", test.more))
				if took := timed(c.Settle); took != test.takes {
					t.Errorf("Settle took %v, want %v", took, test.takes)
				}
				c.WantField("deploy/web", ".status.readyReplicas", test.ready)
				c.Delete("deployments.apps/web")
				c.Settle()
				pods, err := kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
				if err != nil || len(pods.Items) > 0 {
					t.Errorf("%d Pods are left (%v)", len(pods.Items), err)
				}
			})
		})
	}
}

func TestPeriodicWorkIsNoHotLoopWhileTimeIsAdvanced(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(0)}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(aSecret)
		op := startLoop(c, time.Second, stampSecret)
		if took := timed(func() { c.Advance(10 * time.Minute) }); took != 10*time.Minute {
			t.Errorf("Advance took %v", took)
		}
		op.Stop()
		c.WantNoWrites(func() { c.Patch("secret/a", "type: Opaque") })
	})
}

func TestApplyTakesFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": "\ufeff# a comment\r\n---\r\napiVersion: v1\r\nkind: Pod\r\nmetadata: {namespace: new, name: " +
			"a}\r\nspec: {serviceAccountName: late, containers: [{name: c, image: i}]}\r\n---\r\n",
		"deep/b.json": `{"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "ServiceAccount",
			"metadata": {"namespace": "new", "name": "late"}}]}`,
		"README.md":    "not: [a manifest",
		"deep/no.yaml": "",
	} {
		must(t, os.MkdirAll(filepath.Join(folder, "deep"), 0o700))
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	setpointtest.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.Apply(folder)
		c.Settle()
		c.WantCondition("new/pod/a", "Ready", "True")
		c.WantEvent("new/po/a", "Started")
		c.WantRefused(`{apiVersion: v1, kind: Secret, metadata: {name: a}, colour: red}`, "colour")
	})
}

func TestListenGivesAKubeconfig(t *testing.T) {
	t.Parallel()
	c := setpointtest.Options{Listen: true, Nodes: new(1)}.Start(t)
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	must(t, err)
	nodes, err := kubernetes.NewForConfigOrDie(config).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil || len(nodes.Items) != 1 {
		t.Errorf("the nodes are %v, %v", nodes, err)
	}
	c.ApplyYAML(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration,
		metadata: {name: a}, webhooks: [{name: a.example.com,
		admissionReviewVersions: [v1], sideEffects: None,
		clientConfig: {service: {namespace: default, name: missing, path: /a}},
		rules: [{apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}]}`)
	c.WantRefused(aSecret, "nothing serves the path /a, and missing.default.svc:443 has no endpoint")
}

func TestGoroutinesLeftBehindFailNothing(t *testing.T) {
	t.Parallel()
	setpointtest.Options{Nodes: new(0)}.Run(t, func(_ *testing.T, c *setpointtest.Cluster) {
		go func() { <-make(chan struct{}) }()
		c.WantGone("secret/a")
	})
}

type cache struct{ mu sync.Mutex }

func (c *cache) refresh(holding chan<- struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	holding <- struct{}{}
	<-time.After(time.Second)
}

func TestFailuresNameTheirCause(t *testing.T) {
	t.Parallel()
	type patterns = []string
	for name, test := range map[string]struct {
		play func(*testing.T, *setpointtest.Cluster)
		want patterns
	}{
		"a condition, and the report": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.FailPull("web:1")
			c.ApplyYAML(deployment("", ""))
			c.Settle()
			c.WantCondition("deploy/web", "Available", "True")
		}, patterns{
			`setpointtest_test.go:\d+: deploy/web: want the condition Available=True, and it has:` +
				`[^$]*Available=False MinimumReplicasUnavailable`,
			`default/deployment/web is stuck`,
			`└─ default/pod/web-\S+ and 1 more: ImagePullBackOff, cannot pull the image web:1`,
		}},
		"a slow loop": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.ApplyYAML(aSecret)
			startLoop(c, 5*time.Second, stampSecret)
			c.Settle()
		}, patterns{`hot loop.* operator changed default/secrets/a: data.stamp from \(secret\) to \(secret\)`}},
		"endless creates": {func(_ *testing.T, c *setpointtest.Cluster) {
			startLoop(c, time.Millisecond, func(ctx context.Context, client kubernetes.Interface) {
				_, _ = client.CoreV1().ConfigMaps("default").Create(ctx,
					&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{})
			})
			c.Advance(time.Hour)
		}, patterns{`hot loop: 2000 configmaps were created`}},
		"a write at each start": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.ApplyYAML(aSecret)
			c.WantNoWrites(startLoop(c, time.Hour, stampSecret).Restart)
		}, patterns{`want no writes, and there were these:\s+operator changed default/secrets/a: data.stamp`}},
		"a fault that matches nothing": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.Fail(setpointtest.Requests{Resource: "deployment"})
		}, patterns{`a fault has matched no request.*deployment`}},
		"an event": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.ApplyYAML(deployment("", ""))
			c.Settle()
			c.WantEvent("deploy/web", "Rotated")
		}, patterns{`want an event with the reason Rotated, and it has:\s+Normal ScalingReplicaSet`}},
		"a field": {
			func(_ *testing.T, c *setpointtest.Cluster) { c.WantField("ns/default", ".status.phase", "Gone") },
			patterns{`is "Active", want "Gone"`},
		},
		"not gone": {func(_ *testing.T, c *setpointtest.Cluster) { c.WantGone("ns/default") }, patterns{`still exists`}},
		"not refused": {
			func(_ *testing.T, c *setpointtest.Cluster) { c.WantRefused(aSecret, "no") }, patterns{`was accepted`},
		},
		"no such kind": {
			func(_ *testing.T, c *setpointtest.Cluster) { c.WantGone("sercet/a") }, patterns{`no kind "sercet"`},
		},
		"no such account": {
			func(_ *testing.T, c *setpointtest.Cluster) { c.StartOperator("system/app", nil) },
			patterns{`cannot run as "system/app"`},
		},
		"no such folder": {func(_ *testing.T, c *setpointtest.Cluster) { c.Apply("confg") }, patterns{`confg`}},
		"a socket": {func(t *testing.T, c *setpointtest.Cluster) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()
			c.Settle()
		}, patterns{`virtual time has stood still[^$]*waits on a real socket[^$]*net/http.Serve [^$]*setpointtest_test.go`}},
		"a spin": {func(_ *testing.T, c *setpointtest.Cluster) {
			go func() {
				for {
					runtime.Gosched()
				}
			}()
			c.Settle()
		}, patterns{`runs without ever waiting:\s+\S+TestFailuresNameTheirCause`}},
		"a custom kind named like the heartbeats": {func(_ *testing.T, c *setpointtest.Cluster) {
			c.ApplyYAML(crdManifest("Lease"))
			c.WantNoWrites(func() { c.ApplyYAML(`{apiVersion: example.com/v1, kind: Lease, metadata: {name: a}}`) })
		}, patterns{`created default/leases.example.com/a`}},
		"a mutex": {
			func(_ *testing.T, c *setpointtest.Cluster) {
				shared, holding := &cache{}, make(chan struct{}, 2)
				go shared.refresh(holding)
				<-holding
				go shared.refresh(holding)
				c.Settle()
			}, patterns{
				`waits for a mutex.*\s+\S+\(\*cache\).refresh \(\S+setpointtest_test.go[^$]*This one may hold it:\s+\S+\(\*cache\).refresh`,
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var opts setpointtest.Options
			if slices.Contains([]string{"a socket", "a spin", "a mutex"}, name) {
				opts.StuckAfter = 400 * time.Millisecond
			}
			expectfail.Test(t, func(t *testing.T) { opts.Run(t, test.play) }, test.want...)
		})
	}
}
