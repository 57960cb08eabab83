package explain_test

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// explainerWithChange returns an explainer that sends one request at a time, and calls move just before the request
// with the given number.
func (c *cluster) explainerWithChange(before int, move func()) (e *explain.Explainer, moved func() bool) {
	turn, sent, config := make(chan struct{}, 1), 0, c.InProcess("reader", "system:authenticated")
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
			turn <- struct{}{}
			defer func() { <-turn }()
			sent++
			if sent == before {
				move()
			}
			return next.RoundTrip(req)
		})
	})
	return c.explainerWith(config), func() bool { return sent >= before }
}

// wantNothingFalse fails the test if the report on a healthy cluster names a problem, or contains one of the
// falsehoods.
func wantNothingFalse(t *testing.T, report *explain.Report, falsehoods ...string) {
	t.Helper()
	text := report.Text()
	falsehoods = append(falsehoods, "does not belong", "does not exist")
	if report.State == explain.Stuck || report.State == explain.Failed ||
		slices.ContainsFunc(falsehoods, func(words string) bool { return strings.Contains(text, words) }) {
		t.Errorf("got:\n%s", text)
	}
}

const withClaims = "volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: " +
	"{requests: {storage: 1Gi}}}}]"

// Each change is made between every two consecutive reads of one report.
func TestNothingFalseIsReportedWhileTheClusterChanges(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(workload("StatefulSet", "db", "replicas: 1, "+withClaims, template{}))
		c.Create(web(template{}))
		scaleSet := func() { clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { *set.Spec.Replicas++ }) }
		scaleWeb := func() { c.editWeb(func(d *appsv1.DeploymentSpec) { *d.Replicas++ }) }
		// held makes a change while the controllers are stopped, so that they act on it in the middle of the report.
		held := func(change func()) func() { return func() { c.StopControllers(); change() } }
		for _, move := range []struct {
			ask            string
			before, during func()
			falsehoods     []string
		}{
			{"sts/db", held(scaleSet), c.StartControllers, nil},
			{"sts/db", func() {}, scaleSet, []string{"surplus", "delete"}},
			{"deploy/web", held(scaleWeb), c.StartControllers, []string{"delete"}},
			{"deploy/web", func() {}, scaleWeb, []string{"delete"}},
		} {
			for read, moved := 2, true; moved; read++ {
				c.Advance(2 * time.Minute)
				move.before()
				during := func() { move.during(); c.Settle() }
				e, hasMoved := c.explainerWithChange(read, during)
				report := must(e.Object(t.Context(), c.ref(move.ask)))
				moved = hasMoved()
				if moved {
					wantNothingFalse(t, report, move.falsehoods...)
				} else {
					during()
				}
			}
		}
	})
}

func TestASurveyTakesNothingNewForMissing(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		// The Pods are listed only once a Pod has been created whose claim is newer than the list of claims.
		claimsListed, config := make(chan struct{}), c.InProcess("reader", "system:authenticated")
		var once sync.Once
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
				switch {
				case strings.HasSuffix(req.URL.Path, "/persistentvolumeclaims"):
					defer once.Do(func() { close(claimsListed) })
				case strings.HasSuffix(req.URL.Path, "/pods"):
					<-claimsListed
					c.Create(workload("StatefulSet", "db", withClaims, template{spec: "schedulerName: slow"}))
					c.Settle()
				}
				return next.RoundTrip(req)
			})
		})
		report := must(c.explainerWith(config).Namespace(t.Context(), "default"))
		wantText(t, report.Text(), "pod/db-0")
		wantNothingFalse(t, report)
	})
}

func TestAControllerThatIsAboutToActIsNotIdle(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(web(template{}))
		c.Advance(time.Hour)
		c.StopControllers()
		c.Delete(clustertest.List[*corev1.Pod](c, "app=web")[0], *metav1.NewDeleteOptions(0))
		wantText(t, c.why("deploy/web").Text(), "deployment/web is stuck…has yet to create 1 Pod")
		restarted := make(chan struct{})
		time.AfterFunc(100*time.Millisecond, func() { c.StartControllers(); close(restarted) })
		wantNothingFalse(t, c.why("deploy/web"))
		<-restarted
	})
}

func TestAnOutdatedRefusalIsNotReported(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(workload("StatefulSet", "db", "replicas: 2", template{spec: "serviceAccountName: robot"}))
		c.Advance(5 * time.Second)
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}`)
		c.Advance(5 * time.Second)
		c.Delete(clustertest.Get[*corev1.Pod](c, "db-1"), *metav1.NewDeleteOptions(0))
		c.Settle()
		c.StopControllers()
		c.Delete(clustertest.Get[*corev1.Pod](c, "db-0"), *metav1.NewDeleteOptions(0))
		wantNothingFalse(t, c.why("sts/db"))
	})
}

func TestTimesGoByTheServersClock(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(pod("web", template{spec: "schedulingGates: [{name: a}]"}))
		config := c.InProcess("reader", "system:authenticated")
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
				response, err := next.RoundTrip(req)
				if err == nil {
					response.Header.Set("Date", time.Now().Add(5*time.Hour).UTC().Format(http.TimeFormat))
				}
				return response, err
			})
		})
		wantText(t, must(c.explainerWith(config).Object(t.Context(), c.ref("pod/web"))).Text(), "(for 5h)")
	})
}
