package tracerecorder_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
	"github.com/setpoint/setpoint/internal/diagnose/traceview"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type cluster = clustertest.Cluster

func run(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Nodes: 3}, test)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func deployment(name string, replicas int) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
		template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app, image: "app:1"}]}}}}`, name, replicas)
}

func fetch(t *testing.T, as *rest.Config, name string, after uint64) (trace.Trace, error) {
	client := must(reader.New(as))
	return traceview.Fetch(t.Context(), client, must(must(client.Discover(t.Context())).Resolve(name, "default")), after, trace.MostChanges)
}

func scale(t *testing.T, c *cluster, name, manager string, replicas int) {
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	err := c.As("ann",
		"system:masters").AppsV1().RESTClient().Patch(types.MergePatchType).Namespace("default").Resource("deployments").Name(name).
		SubResource("scale").Param("fieldManager", manager).Body(patch).Do(t.Context()).Error()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachChangeNamesItsCause(t *testing.T) {
	t.Parallel()
	clustertest.Run(t, clustertest.Options{Nodes: 3}, func(t *testing.T, c *cluster) {
		c.Create(deployment("web", 1))
		c.Create(deployment("other", 1))
		c.Settle()
		before := must(fetch(t, c.Config(), "deploy/web", 0))
		scale(t, c, "other", "noise", 5) // at the very same time
		scale(t, c, "web", "kubectl", 2)
		c.Settle()
		changes := must(fetch(t, c.Config(), "deploy/web", before.Next)).Changes
		text := (&traceview.Formatter{Namespace: "default"}).Text(changes)
		t.Log("\n" + text)

		first := changes[0]
		if first.User != "ann" || first.Manager != "kubectl" || first.Pass != nil ||
			first.Fields[0] != (trace.Field{Path: "spec.replicas", From: "1", To: "2"}) {
			t.Errorf("it begins with %+v", first)
		}
		cause := first
		for _, want := range []string{
			"deployment updated ReplicaSet ", "replicaset created Pod ", "scheduler updated Pod binding",
			" updated Pod status", "replicaset updated ReplicaSet status",
		} {
			i := slices.IndexFunc(changes, func(c trace.Change) bool {
				return c.Pass != nil && slices.Contains(c.Pass.Causes, cause.Revision) && strings.HasSuffix(
					fmt.Sprint(c.Pass.Controller, " ", c.Verb, " ", c.Object.Kind, " ", c.Subresource), want)
			})
			if i < 0 {
				t.Fatalf("no %q follows from revision %d", want, cause.Revision)
			}
			cause = changes[i]
		}
		for _, want := range []string{
			"  1  ann, with kubectl\n", "scaled deployment/web: spec.replicas 1 → 2",
			"deployment, woken by 1: ", "1 of 2 Pods exist", "bound pod/web-",
		} {
			if !strings.Contains(text, want) {
				t.Errorf("it lacks %q", want)
			}
		}
		if strings.Contains(text, "other") {
			t.Error("it tells of another Deployment")
		}
	})
}

func TestAPodsTraceBeginsWithItsCausesAndOutlivesIt(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(deployment("web", 0))
		c.Settle()
		scale(t, c, "web", "kubectl", 1)
		c.Settle()
		pod := clustertest.List[*corev1.Pod](c, "")[0]
		c.Delete(clustertest.Get[*appsv1.Deployment](c, "web"))
		c.Advance(time.Minute)
		text := (&traceview.Formatter{Namespace: "default"}).Text(must(fetch(t, c.Config(), "pod/"+pod.Name, 0)).Changes)
		for _, want := range []string{
			"scaled deployment/web", "created pod/" + pod.Name, "deleted deployment/web", "garbage", "deleted pod/" + pod.Name,
		} {
			if !strings.Contains(text, want) {
				t.Errorf("want %q in:\n%s", want, text)
			}
		}
	})
}

func TestATraceTakesItsOwnRightAndShowsOnlyWhatMayBeRead(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(deployment("web", 1))
		grant := func(name, group, resource, verb string) {
			c.Create(fmt.Sprintf(
				`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s}, rules: [{apiGroups: [%s], resources: [%s], verbs: [%s]}]}`, name, group, resource, verb))
			c.Create(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %s},
				roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}, subjects: [{kind: User, name: bob}]}`, name))
			c.Settle()
		}
		bob := c.InProcess("bob", "system:authenticated")
		grant("reads", "apps", "deployments", "get, list, watch")
		if _, err := fetch(t, bob, "deploy/web", 0); !apierrors.IsForbidden(err) {
			t.Errorf("without the right: %v", err)
		}
		grant("traces", trace.Group, trace.Resource, "list")
		got := must(fetch(t, bob, "deploy/web", 0))
		if len(got.Changes) == 0 || got.Hidden == 0 ||
			slices.ContainsFunc(got.Changes, func(c trace.Change) bool { return c.Object.Kind != "Deployment" }) {
			t.Errorf("got %+v", got)
		}
		for _, elsewhere := range []string{"kube-system/deploy/web", "node/node-1"} {
			if _, err := fetch(t, bob, elsewhere, 0); !apierrors.IsForbidden(err) {
				t.Errorf("%s: %v", elsewhere, err)
			}
		}
	})
}

func TestPeoplesChangesAreKeptBeyondTheLimit(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(deployment("web", 1))
		for _, replicas := range []int{5, 10} {
			c.Settle()
			scale(t, c, "web", "kubectl", replicas)
		}
		c.Settle()
		all := must(fetch(t, c.Config(), "deploy/web", 0)).Changes
		client := must(reader.New(c.Config()))
		web := must(must(client.Discover(t.Context())).Resolve("deploy/web", "default"))
		got := must(traceview.FetchWithPeople(t.Context(), client, web, 3, 2))
		if len(got.Changes) != 5 || got.Omitted != len(all)-5 || got.Changes[0].Fields[0].To != "5" ||
			got.Changes[1].Fields[0].To != "10" {
			t.Fatalf("got %+v", got)
		}
		place := -1
		for _, change := range got.Changes {
			place += change.OmittedBefore + 1
			if all[place].Revision != change.Revision {
				t.Errorf("revision %d is not change %d of the whole trace", change.Revision, place)
			}
		}
	})
}

func TestDiscoveryNamesTracesAndOffersNothingToDoWithThem(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		mapper := restmapper.NewDiscoveryRESTMapper(must(restmapper.GetAPIGroupResources(c.Client.Discovery())))
		if _, err := mapper.ResourceFor(schema.GroupVersionResource{Group: trace.Group, Resource: trace.Resource}); err != nil {
			t.Error(err)
		}
		served := must(c.Client.Discovery().ServerResourcesForGroupVersion(trace.Group + "/v1")).APIResources
		if len(served) != 1 || len(served[0].Verbs)+len(served[0].Categories) > 0 {
			t.Errorf("got %+v", served)
		}
		c.Delete(c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: brief}}`))
		c.Advance(time.Minute)
		if _, found := clustertest.Find[*corev1.Namespace](c, "brief"); found {
			t.Error("a deleted namespace stays")
		}
	})
}

func TestASecretsKeysShowAndItsValuesDoNot(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: v1, kind: Secret, metadata: {name: db, annotations: {copy: hunter2}}, stringData: {password: hunter2, user: admin}}`)
		clustertest.Edit(c, "db", func(s *corev1.Secret) { s.Data["password"], s.Annotations["copy"] = []byte("hunter3"), "hunter3" })
		got := must(fetch(t, c.Config(), "secret/db", 0))
		want := []trace.Field{
			{Path: "data.password", From: "(hidden)", To: "(hidden)"}, {
				Path: "metadata.annotations.copy", From: "(hidden)", To: "(hidden)",
			},
		}
		if fields := got.Changes[1].Fields; !slices.Equal(fields, want) {
			t.Errorf("got %v", fields)
		}
		if text := string(must(json.Marshal(got))); strings.Contains(text, "hunter") ||
			strings.Contains(text, base64.StdEncoding.EncodeToString([]byte("hunter"))) {
			t.Error(text)
		}
	})
}

func TestCustomResourcesAndTheirDefinitionsHaveFields(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		defineWidgets(c)
		c.Create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}, spec: {size: 1}}`)
		patchWidget(t, c, "operator", "", `{"spec": {"size": 2}}`)
		if got := must(fetch(t, c.Config(), "widget/a", 0)).Changes; len(got) != 2 || got[1].Manager != "operator" ||
			got[1].Fields[0] != (trace.Field{Path: "spec.size", From: "1", To: "2"}) {
			t.Errorf("got %+v", got)
		}
		if text := string(must(json.Marshal(must(fetch(t, c.Config(), "crd/widgets.example.com", 0))))); !strings.Contains(
			text, `"status.conditions[Established].status"`) {
			t.Error(text)
		}
	})
}

func TestWritesThatAreNotStoredLeaveNoTrace(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`)
		maps := c.Client.CoreV1().ConfigMaps("default")
		same := must(maps.Update(t.Context(), clustertest.Get[*corev1.ConfigMap](c, "a"), metav1.UpdateOptions{}))
		same.Data = map[string]string{"a": "b"}
		must(maps.Update(t.Context(), same, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}}))
		if got := must(fetch(t, c.Config(), "cm/a", 0)).Changes; len(got) != 1 {
			t.Errorf("got %+v", got)
		}
	})
}
