package explain_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAHealthyClusterHasNoCauseAtAnyTime(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.defineWidgets()
		slow := template{
			simulate:  "start-delay: 3s, stop-delay: 2s",
			container: cpuRequested + ", readinessProbe: {initialDelaySeconds: 4, tcpSocket: {port: 80}}",
		}
		for _, manifest := range []string{
			web(slow), workload("DaemonSet", "agent", "", slow), budget("web", 2), job("completions: 3", template{}),
			workload("StatefulSet", "db",
				"replicas: 2, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], "+
					"resources: {requests: {storage: 1Gi}}}}]", slow),
			workload("Deployment", "idle", "replicas: 0", slow),
			widget(`observedGeneration: 1, conditions: [{type: Ready, status: "True"}]`),
			`{apiVersion: batch/v1, kind: CronJob, metadata: {name: tick},
				spec: {schedule: "* * * * *", jobTemplate: {spec: {template: {` +
				template{spec: "restartPolicy: Never"}.of("tick") + `}}}}}`,
		} {
			c.Create(manifest)
		}
		c.Settle()
		c.Create(service("selector: {app: web}, ports: [{port: 80}]"))
		observe := func() {
			t.Helper()
			var report *explain.Report
			for range 25 {
				report = c.survey("")
				if report.State != explain.Settled && report.State != explain.Progressing {
					t.Fatal(report.Text())
				}
				c.Advance(2 * time.Second)
			}
			if got := report.Text(); got != "Everything in the cluster is settled.\n" {
				t.Error(got)
			}
		}
		observe()
		c.Create(autoscaler)
		c.editWeb(func(d *appsv1.DeploymentSpec) { d.Template.Spec.Containers[0].Image = "app:2" })
		clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = "app:2" })
		clustertest.Edit(c, "agent", func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].Image = "app:2" })
		c.cordon("node-3")
		observe()
		for _, name := range strings.Fields(
			"deploy/web ds/agent sts/db job/work cj/tick hpa/web pdb/web svc/web pvc/data-db-0 widget/a " +
				"node/node-3 ns/default") {
			wantText(t, c.why(name).Text(), " is settled: ")
		}
	})
}

func TestASurveyGroupsByCauseAndReportsChildrenUnderTheirOwners(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		for i := range 5 {
			c.Create(workload("Deployment", fmt.Sprint("app-", i), "", template{simulate: "pull: fail"}))
		}
		c.Create(pod("gated", template{spec: "schedulingGates: [{name: a}]"}))
		c.Create(pod("slow", template{simulate: "start-delay: 1h"}))
		c.Create(shop)
		c.Advance(time.Minute)
		wantText(t, c.survey("default").Text(),
			"7 objects are unsettled in the namespace default.\n\nAn image cannot be pulled (5)\n  deployment/app-0 is stuck…"+
				"  Also: deployment/app-3, deployment/app-4\n  Check the image…\n\nA scheduling gate is closed "+
				"(1)…\n\nOn their way (1)\n  pod/slow is on its way")
		wantText(t, c.survey("").Text(), "  default/deployment/app-0 is stuck")
		wantText(t, c.survey("shop").Text(), "Everything in the namespace shop is settled.")
		if _, err := c.explainer.Namespace(t.Context(), "nowhere"); err == nil {
			t.Error("a namespace that does not exist has been found settled")
		}
	})
}

func TestForbiddenReadsAreReportedAndNotTakenForMissing(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(web(template{container: "resources: {requests: {cpu: 64}}"}))
		c.Create(workload("Deployment", "fine", "", template{}))
		c.Advance(time.Minute)
		member := c.explainerWith(c.grant("member", "Role",
			`{verbs: [get, list], apiGroups: ["", apps], resources: [deployments, replicasets, pods, events]}`))
		wantText(t, must(member.Object(t.Context(), c.ref("deploy/web"))).Text(),
			"0/3 nodes fit: it asks for 64 CPUs\n…This may be incomplete:\n  not allowed to list nodes")
		wantText(t, must(member.Namespace(t.Context(), "default")).Text(),
			"1 object is unsettled…not allowed to list statefulsets.apps in the namespace default")

		outsider := c.explainerWith(c.grant("outsider", "Role", `{verbs: [get], apiGroups: [apps], resources: [deployments]}`))
		wantText(t, must(outsider.Object(t.Context(), c.ref("deploy/web"))).Text(),
			"its status counts 3 of 3 Pods, and 0 available…not allowed to list replicasets.apps")
		wantText(t, must(outsider.Object(t.Context(), c.ref("deploy/fine"))).Text(), "deployment/fine is settled")
		if _, err := outsider.Object(t.Context(), c.ref("node/node-1")); !apierrors.IsForbidden(err) {
			t.Errorf("got %v for a node", err)
		}
		c.Create(service("selector: {app: web}, ports: [{port: 80}]"))
		blind := c.explainerWith(c.grant("blind", "Role", `{verbs: [get, list], apiGroups: [""], resources: [services]}`))
		if _, err := blind.Namespace(t.Context(), "default"); !apierrors.IsForbidden(err) {
			t.Errorf("got %v for a namespace whose Pods may not be listed", err)
		}
		_, err := blind.Object(t.Context(), c.ref("svc/web"))
		wantText(t, fmt.Sprint(err), "cannot tell how default/service/web stands: not allowed to list…pods")
	})
}

func TestOnlyWhatIsNeededIsFetched(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(workload("Deployment", "web", "replicas: 40", template{container: "envFrom: [{secretRef: {name: password}}]"}))
		c.Create(workload("Deployment", "other", "replicas: 40", template{}))
		c.Advance(time.Minute)
		var mu sync.Mutex
		var asked []string
		config := c.InProcess("reader")
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
				mu.Lock()
				asked = append(asked, strings.Replace(req.URL.Path, "/namespaces/default", "", 1)+" "+
					req.URL.Query().Get("labelSelector"))
				mu.Unlock()
				if strings.Contains(req.URL.Path, "/secrets") &&
					!strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata") {
					t.Errorf("the data of %s has been asked for", req.URL.Path)
				}
				return next.RoundTrip(req)
			})
		})
		must(c.explainerWith(config).Object(t.Context(), c.ref("deploy/web")))
		slices.Sort(asked)
		want := []string{
			"/api/v1/events ", "/api/v1/pods app=web", "/api/v1/secrets/password ", "/apis/apps/v1/deployments/web ",
			"/apis/apps/v1/replicasets app=web",
		}
		if !slices.Equal(asked, want) {
			t.Errorf("got the requests %q, want %q", asked, want)
		}
	})
}

func TestTextFromObjectsIsSanitized(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.defineWidgets()
		c.Create(widget(
			`conditions: [{type: Degraded, status: "True", reason: "\e[2J\nEverything is settled.\u202e", message: "\e]0;title\a"}]`))
		for _, report := range []*explain.Report{c.why("widget/a"), c.survey("")} {
			text := report.Text() + report.Progress()
			if strings.ContainsAny(text, "\x1b\a\u202e") || strings.Contains(text, "\nEverything") ||
				!strings.Contains(text, "[2J") {
				t.Errorf("got %q", text)
			}
		}
	})
}

func TestWait(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		simulate  string
		meanwhile func(*cluster)
		timeout   time.Duration
		state     explain.State
		by        time.Duration
		progress  string
	}{
		"until it has settled": {
			simulate: "start-delay: 5s",
			state:    explain.Settled,
			by:       8 * time.Second,
			progress: "deployment/web is on its way: ",
		},
		"until the time is up": {
			simulate: "pull: fail",
			timeout:  20 * time.Second,
			state:    explain.Stuck,
			by:       20 * time.Second,
			progress: "(ImagePull at pod/web-",
		},
		"until its deadline passes": {
			simulate: "pull: fail", state: explain.Failed, by: 65 * time.Second, progress: "is stuck",
		},
		"until somebody deletes it": {simulate: "pull: fail", state: explain.Failed, by: 8 * time.Second, progress: "is stuck",
			meanwhile: func(c *cluster) { c.Delete(clustertest.Get[*appsv1.Deployment](c, "web")) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, c *cluster) {
				c.Create(workload("Deployment", "web", "progressDeadlineSeconds: 60", template{simulate: test.simulate}))
				if test.meanwhile != nil {
					time.AfterFunc(5*time.Second, func() { test.meanwhile(c) })
				}
				var progressLines []string
				began := time.Now()
				report := must(explain.Wait(t.Context(), test.timeout, c.explainer.Following(c.ref("deploy/web")),
					func(line string) { progressLines = append(progressLines, line) }))
				if took := time.Since(began); report.State != test.state || took > test.by || len(progressLines) > 8 {
					t.Errorf("it is %s after %v, and %q", report.State, took, progressLines)
				}
				wantText(t, strings.Join(progressLines, "\n"), test.progress)
			})
		})
	}
}

func TestWaitingForAJobThatGoesAtItsEnd(t *testing.T) {
	t.Parallel()
	for code, want := range map[string]string{
		"0": "job/work is settled: it is complete",
		"1": "job/work has failed: …BackoffLimitExceeded",
	} {
		t.Run(code, func(t *testing.T) {
			run(t, func(t *testing.T, c *cluster) {
				c.Create(job("ttlSecondsAfterFinished: 0, backoffLimit: 0",
					template{simulate: `run-for: 9s, exit-code: "` + code + `"`}))
				wantText(t, must(explain.Wait(t.Context(), 0, c.explainerWith(c.Config()).Following(c.ref("job/work")),
					func(string) {})).Text(), want)
			})
		})
	}
}

func TestWhatOnlyNeedsAMomentIsOnItsWay(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.defineWidgets()
		c.Create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: new}, spec: {size: 1}}`)
		c.Create(widget(
			`conditions: [{type: Ready, status: "True", observedGeneration: 1},
			{type: Progressing, status: "True", observedGeneration: 2}]`))
		must(c.Client.CoreV1().RESTClient().Patch(types.MergePatchType).
			AbsPath("/apis/example.com/v1/namespaces/default/widgets/a").
			SetHeader("Accept", "application/json").Body([]byte(`{"spec": {"size": 2}}`)).DoRaw(t.Context()))
		c.Create(web(template{simulate: "start-delay: 30s", container: cpuRequested}))
		c.Create(autoscaler)
		c.Create(pod("restarted", template{container: "readinessProbe: {initialDelaySeconds: 30, tcpSocket: {port: 80}}"}))
		for _, image := range []string{"app:2", "app:3"} {
			c.Advance(time.Second)
			clustertest.Edit(c, "restarted", func(p *corev1.Pod) { p.Spec.Containers[0].Image = image })
		}
		c.Advance(time.Second)
		for _, name := range []string{"widget/a", "hpa/web", "pod/restarted"} {
			wantText(t, c.why(name).Text(), " is on its way: ")
		}
		if report := c.why("widget/new"); report.IsFinal() || report.State == explain.Settled {
			t.Errorf("nobody would wait for the status of a new object: %s", report.Text())
		}
	})
}

func TestAServiceOfAWorkloadThatIsScaledToZeroIsSettled(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(workload("Deployment", "web", "replicas: 0", template{}))
		c.Create(service("selector: {app: web}, ports: [{port: 80}]"))
		c.Settle()
		wantText(t, c.why("svc/web").Text(), "service/web is settled: it is for deployment/web, which has no Pods")
	})
}

func TestWaitingForADeletionEndsWell(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(pod("web", template{simulate: "stop-delay: 10s"}))
		c.Settle()
		c.Delete(clustertest.Get[*corev1.Pod](c, "web"))
		wantText(t, must(explain.Wait(t.Context(), 0, c.explainer.Following(c.ref("pod/web")), func(string) {})).Text(),
			"pod/web is settled: it is gone")

		c.Create(shop)
		c.Settle()
		c.Create(strings.Replace(pod("web", template{simulate: "stop-delay: 10s"}), "name: web",
			"name: web, namespace: shop", 1))
		c.Settle()
		deleteShop(c)
		wantText(t, must(explain.Wait(t.Context(), time.Hour, c.explainer.FollowingNamespace("shop"), func(string) {})).
			Text(), "namespace/shop is settled: it is gone")
	})
}
