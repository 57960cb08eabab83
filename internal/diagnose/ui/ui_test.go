package ui

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A visitor sends requests to a running site. What a browser makes of the responses is tested in e2e/browser.
type visitor struct {
	t      *testing.T
	token  string
	client *http.Client
}

func visit(t *testing.T, as *rest.Config) visitor {
	site, err := New(t.Context(), Options{Cluster: as, Fallback: "default"})
	if err != nil {
		t.Fatal(err)
	}
	pipes := clustertest.NewPipes()
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := site.Serve(t.Context(), pipes); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(serving.Wait)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return pipes.DialContext(ctx) }
	return visitor{t, site.token, &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

func (v visitor) send(method, url string) (status int, body []byte) {
	req, err := http.NewRequestWithContext(v.t.Context(), method, url, nil)
	if err != nil {
		v.t.Fatal(err)
	}
	response, err := v.client.Do(req)
	if err != nil {
		v.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ = io.ReadAll(response.Body)
	return response.StatusCode, body
}

func ask[T any](v visitor, route string) (a answer[T]) {
	_, body := v.send(http.MethodGet, "http://localhost:1234"+route+"&token="+v.token)
	if err := json.Unmarshal(body, &a); err != nil {
		v.t.Fatalf("%v: %s", err, body)
	}
	return a
}

func run(t *testing.T, test func(*testing.T, *clustertest.Cluster)) {
	t.Parallel()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 1}, test)
}

const web = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
	template: {metadata: {labels: {app: web}, annotations: {simulate.setpoint.dev/pull: fail}},
	spec: {containers: [{name: web, image: "example.com/web:1"}]}}}}`

func TestRequestsNeedTheTokenAndALoopbackHost(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		v := visit(t, c.Config())
		for _, route := range []string{"/", "/rows", "/unsettled", "/why", "/trace", "/controllers"} {
			for request, want := range map[string]int{
				"GET http://127.0.0.1:1ROUTE?token=TOKEN":            http.StatusOK,
				"GET http://localhost:2ROUTE?token=TOKEN":            http.StatusOK,
				"GET http://127.0.0.1:1ROUTE":                        http.StatusUnauthorized,
				"GET http://127.0.0.1:1ROUTE?token=TOKENx":           http.StatusUnauthorized,
				"GET http://rebound.test:1ROUTE?token=TOKEN":         http.StatusForbidden,
				"GET http://localhost.other.test:1ROUTE?token=TOKEN": http.StatusForbidden,
				"POST http://127.0.0.1:1ROUTE?token=TOKEN":           http.StatusMethodNotAllowed,
			} {
				method, url, _ := strings.Cut(strings.NewReplacer("ROUTE", route, "TOKEN", v.token).Replace(request), " ")
				if got, _ := v.send(method, url); got != want {
					t.Errorf("%s for %s: got %d, want %d", request, route, got, want)
				}
			}
		}
	})
}

func describeRows(rows []row) string {
	var lines []string
	for _, r := range rows {
		lines = append(lines, fmt.Sprintf("%s of %q: %s, %s, %v", r.Kind, r.Owner.Kind, r.State, r.Status, r.Count))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestABrowserGetsOnlyWhatHasChanged(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		v := visit(t, c.Config())
		c.Settle()
		first := ask[update](v, "/rows?after=0").Value
		if got := describeRows(first.Rows); !first.Whole || first.Loading || got != `Node of "": Settled, Ready, {0 110 Pods}` {
			t.Errorf("at first: %+v", first)
		}
		c.Create(web)
		c.Advance(time.Minute)
		second := ask[update](v, fmt.Sprint("/rows?after=", first.Version)).Value
		if got, want := describeRows(second.Rows), `Deployment of "": Progressing, web:1, {0 1 available}
Pod of "ReplicaSet": Stuck, ImagePullBackOff, {0 0 }
ReplicaSet of "Deployment": Progressing, revision 1: web:1, {0 1 available}`; second.Whole || got != want {
			t.Errorf("then:\n%s", got)
		}
		if groups := ask[survey](v, "/unsettled?").Value.Groups; len(groups) != 1 || groups[0].Cause != explain.ImagePull {
			t.Errorf("the survey has %+v", groups)
		}
		c.Delete(clustertest.Get[*appsv1.Deployment](c, "web"))
		c.Advance(time.Minute)
		if last := ask[update](v, fmt.Sprint("/rows?after=", second.Version)).Value; len(last.Rows) > 0 || len(last.Gone) != 3 {
			t.Errorf("at last: %+v", last)
		}
	})
}

func TestTheSameClusterGivesTheSameSurvey(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		v := visit(t, c.Config())
		for i := range 5 {
			c.Create(strings.NewReplacer("web", fmt.Sprint("web", i), "spec: {selector", "spec: {replicas: 4, selector").Replace(web))
		}
		c.Advance(time.Minute)
		first := ask[json.RawMessage](v, "/unsettled?").Value
		if !strings.Contains(string(first), `"alike":3`) {
			t.Fatalf("got %s", first)
		}
		for range 3 {
			if next := ask[json.RawMessage](v, "/unsettled?").Value; !slices.Equal(next, first) {
				t.Fatalf("first %s\nthen %s", first, next)
			}
		}
	})
}

func TestABrowserThatIsFarBehindGetsEverything(t *testing.T) {
	m := newMirror("")
	for range maxDeletions + 2 {
		m.remove(mirrored[0], "a")
	}
	if !m.since(2).Whole || m.since(3).Whole || len(m.deletions) != maxDeletions {
		t.Errorf("it keeps %d deletions, and has forgotten %d", len(m.deletions), m.forgotten)
	}
}

func TestAUserOfOneNamespaceSeesItAndWhatIsForbidden(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(web)
		c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: bob},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view},
			subjects: [{kind: User, name: bob}]}`)
		c.Settle()
		v := visit(t, c.InProcess("bob", "system:authenticated"))
		c.Settle()
		u := ask[update](v, "/rows?after=0").Value
		if u.Namespace != "default" || len(u.Rows) != 3 || u.Loading ||
			u.Outage != nil || !strings.HasSuffix(u.Limits, "You may not watch nodes. For another namespace, run setpoint ui -n NAMESPACE.") {
			t.Errorf("got %+v", u)
		}
		const ofWeb = "?group=apps&kind=Deployment&namespace=default&name=web"
		if why := ask[explain.Report](v, "/why"+ofWeb); why.Value.State != explain.Stuck {
			t.Errorf("got %+v", why)
		}
		for route, want := range map[string]string{
			"/trace" + ofWeb: "forbidden", "/controllers?": "cannot read the server's /metrics",
			"/why?kind=Secret&namespace=default&name=a":  "forbidden",
			"/why?kind=Pod&namespace=kube-system&name=a": "forbidden", "/why?kind=Gadget&name=a": "no kind named",
			"/trace?kind=Pod&namespace=..&name=a": "no name of a namespace",
		} {
			if got := ask[json.RawMessage](v, route).Problem; !strings.Contains(got, want) {
				t.Errorf("%s: got %q, want %q in it", route, got, want)
			}
		}
	})
}
