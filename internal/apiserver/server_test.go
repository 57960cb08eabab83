package apiserver_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/openapi3"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const web = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: one}, {name: b, image: one}]}}}}`

// serve runs a test against the API server alone.
func serve(t *testing.T, test func(*testing.T, *clustertest.Cluster)) {
	t.Helper()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}}, test)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryEncodingWritesReadsAndWatches(t *testing.T) {
	for _, encoding := range []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf} {
		t.Run(encoding, func(t *testing.T) {
			serve(t, func(t *testing.T, c *clustertest.Cluster) {
				config := c.Config()
				config.ContentType, config.AcceptContentTypes = encoding, encoding
				accounts := kubernetes.NewForConfigOrDie(config).CoreV1().ServiceAccounts("default")
				created, err := accounts.Create(t.Context(), &corev1.ServiceAccount{
					ObjectMeta: metav1.ObjectMeta{Name: "a"},
				}, metav1.CreateOptions{})
				must(t, err)
				list, err := accounts.List(t.Context(), metav1.ListOptions{})
				must(t, err)
				if len(list.Items) != 1 || list.Items[0].UID != created.UID || list.Items[0].Kind != "" {
					t.Errorf("listed %+v", list.Items)
				}
				if encoding == runtime.ContentTypeYAML { // which has no streaming form
					return
				}
				w, err := accounts.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
				must(t, err)
				defer w.Stop()
				c.Delete(created)
				if event := <-w.ResultChan(); event.Type != watch.Deleted {
					t.Errorf("watched %+v", event)
				}
			})
		})
	}
}

func images(d *appsv1.Deployment) (names []string) {
	for _, container := range d.Spec.Template.Spec.Containers {
		names = append(names, container.Name+"="+container.Image)
	}
	return names
}

func TestPatchTypes(t *testing.T) {
	const containerB = `"spec":{"template":{"spec":{"containers":[{"name":"b","image":"two"}]}}}`
	for patchType, tc := range map[types.PatchType]struct{ patch, want string }{
		types.JSONPatchType: {
			`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"two"}]`, "[a=two b=one]",
		},
		types.MergePatchType:          {"{" + containerB + "}", "[b=two]"},
		types.StrategicMergePatchType: {"{" + containerB + "}", "[a=one b=two]"},
		types.ApplyYAMLPatchType:      {`{"apiVersion":"apps/v1","kind":"Deployment",` + containerB + "}", "[a=one b=two]"},
	} {
		t.Run(string(patchType), func(t *testing.T) {
			serve(t, func(t *testing.T, c *clustertest.Cluster) {
				c.Create(web)
				options := metav1.PatchOptions{FieldManager: "test"}
				patch := func() (*appsv1.Deployment, error) {
					return c.Client.AppsV1().Deployments("default").Patch(t.Context(), "web", patchType, []byte(tc.patch), options)
				}
				if patchType == types.ApplyYAMLPatchType {
					if _, err := patch(); !apierrors.IsConflict(err) {
						t.Errorf("applying another manager's field: got %v, want a conflict", err)
					}
					options.Force = new(true)
				}
				patched, err := patch()
				must(t, err)
				if got := fmt.Sprint(images(patched)); got != tc.want || patched.Generation != 2 {
					t.Errorf("got %s at generation %d, want %s at 2", got, patched.Generation, tc.want)
				}
				again, err := patch()
				must(t, err)
				if again.ResourceVersion != patched.ResourceVersion {
					t.Error("a patch that changes nothing made a new version")
				}
			})
		})
	}
}

func TestSpecStatusAndScaleAreWrittenApart(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(web)
		setBoth := func(n int32) func(*appsv1.Deployment) {
			return func(d *appsv1.Deployment) { *d.Spec.Replicas, d.Status.Replicas = n, n }
		}
		want := func(state string) {
			t.Helper()
			d := clustertest.Get[*appsv1.Deployment](c, "web")
			if got := fmt.Sprintf("spec %d, status %d, generation %d", *d.Spec.Replicas, d.Status.Replicas, d.Generation); got != state {
				t.Errorf("got %s, want %s", got, state)
			}
		}
		clustertest.EditStatus(c, "web", setBoth(5))
		want("spec 2, status 5, generation 1")
		clustertest.Edit(c, "web", setBoth(7))
		want("spec 7, status 5, generation 2")

		deployments := c.Client.AppsV1().Deployments("default")
		scale, err := deployments.GetScale(t.Context(), "web", metav1.GetOptions{})
		must(t, err)
		if scale.Status.Replicas != 5 || scale.Status.Selector != "app=web" {
			t.Errorf("the scale's status is %+v", scale.Status)
		}
		scale.Spec.Replicas = 9
		_, err = deployments.UpdateScale(t.Context(), "web", scale, metav1.UpdateOptions{FieldManager: "scaler"})
		must(t, err)
		want("spec 9, status 5, generation 3")
		if _, err := deployments.UpdateScale(t.Context(), "web", scale, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			t.Errorf("scaling from an old version: got %v, want a conflict", err)
		}
		if !slices.ContainsFunc(clustertest.Get[*appsv1.Deployment](c, "web").ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == "scaler" && entry.Subresource == "scale"
		}) {
			t.Error("the scaler does not own spec.replicas")
		}
	})
}

func TestFinalizerHoldsADeletedObject(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Delete(c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, finalizers: [example.com/hold]}}`))
		if clustertest.Get[*corev1.ServiceAccount](c, "a").DeletionTimestamp == nil {
			t.Error("the object is not marked as deleted")
		}
		clustertest.Edit(c, "a", func(sa *corev1.ServiceAccount) { sa.Finalizers = nil })
		if _, found := clustertest.Find[*corev1.ServiceAccount](c, "a"); found {
			t.Error("the object outlives its last finalizer")
		}
	})
}

func TestNamespaceLifecycle(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		const account = `{apiVersion: v1, kind: ServiceAccount, metadata: {name: a, namespace: demo}}`
		if _, err := c.TryCreate(account); !apierrors.IsNotFound(err) {
			t.Errorf("creating in a missing namespace: got %v", err)
		}
		c.Delete(c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`))
		if _, err := c.TryCreate(account); !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
			t.Errorf("creating in a terminating namespace: got %v", err)
		}
		if err := c.Client.CoreV1().Namespaces().Delete(t.Context(), "default", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("deleting the default namespace: got %v", err)
		}
		_, err := clustertest.TryEdit(c, "demo", "finalize", func(ns *corev1.Namespace) { ns.Spec.Finalizers = nil })
		must(t, err)
		if _, found := clustertest.Find[*corev1.Namespace](c, "demo"); found {
			t.Error("the namespace outlives its last finalizer")
		}
	})
}

func TestBothFormsOfDiscoveryAgreeAndOpenAPICoversThem(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		list := func(legacy bool) (resources []string) {
			client := discovery.NewDiscoveryClientForConfigOrDie(c.Config())
			client.UseLegacyDiscovery = legacy
			_, lists, err := client.ServerGroupsAndResources()
			must(t, err)
			for _, served := range lists {
				for _, r := range served.APIResources {
					resources = append(resources, fmt.Sprint(served.GroupVersion, " ",
						r.Name, " ", r.Kind, " ", slices.Sorted(slices.Values(r.Verbs))))
				}
			}
			return slices.Sorted(slices.Values(resources))
		}
		resources := list(false)
		if legacy := list(true); !slices.Equal(resources, legacy) ||
			!slices.Contains(resources, "apps/v1 deployments/scale Scale [get patch update]") {
			t.Errorf("aggregated: %q\nlegacy: %q", resources, legacy)
		}

		document, err := openapi3.NewRoot(c.Client.Discovery().OpenAPIV3()).GVSpec(schema.GroupVersion{Group: "apps", Version: "v1"})
		must(t, err)
		kinds := fmt.Sprint(document.Components.Schemas["io.k8s.api.apps.v1.Deployment"].Extensions["x-kubernetes-group-version-kind"])
		if kinds != "[map[group:apps kind:Deployment version:v1]]" {
			t.Errorf("OpenAPI v3 gives Deployment the kinds %s", kinds)
		}
		v2, err := c.Client.Discovery().RESTClient().Get().AbsPath("/openapi/v2").SetHeader("Accept",
			runtime.ContentTypeJSON).DoRaw(t.Context())
		must(t, err)
		if !strings.Contains(string(v2), `"io.k8s.api.core.v1.Pod"`) {
			t.Error("OpenAPI v2 has no Pod")
		}
	})
}

func TestUserWithoutRightsIsRefusedInProcessToo(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		if _, err := c.As("mallory").CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want a 403", err)
		}
	})
}
