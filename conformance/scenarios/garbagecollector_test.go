package scenarios_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const ownerOfTwoPods = `{apiVersion: v1, kind: ReplicationController, metadata: {name: owner}, spec: {replicas: 2,
	template: {metadata: {labels: {app: owned}}, spec: {containers: [{name: web, image: web}]}}}}`

func cascade(policy metav1.DeletionPropagation) metav1.DeleteOptions {
	return metav1.DeleteOptions{PropagationPolicy: &policy}
}

// blocks returns an owner reference, in flow style, that holds up the owner's foreground deletion.
func blocks(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %s, blockOwnerDeletion: true}",
		owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

func dependentConfigMap(name, owners string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {name: ` + name + `, labels: {app: owned}, ownerReferences: [` +
		owners + `]}}`
}

func hasNoOwner[T metav1.Object](obj T) bool {
	return len(obj.GetOwnerReferences()) == 0 && obj.GetDeletionTimestamp() == nil
}

func TestCollectorDeletesAnOwnersPods(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		owner := c.Create(ownerOfTwoPods)
		clustertest.AwaitCount(c, "app=owned", 2, isReady)
		c.Delete(owner, cascade(metav1.DeletePropagationBackground))
		clustertest.AwaitCount[*corev1.Pod](c, "app=owned", 0)
	})
}

func TestCollectorOrphansAnOwnersPods(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		owner := c.Create(ownerOfTwoPods)
		clustertest.AwaitCount(c, "app=owned", 2, isReady)
		c.Delete(owner, cascade(metav1.DeletePropagationOrphan))
		clustertest.AwaitGone[*corev1.ReplicationController](c, "owner")
		clustertest.Holds(c, "app=owned", 5*time.Second, func(pods []*corev1.Pod) bool {
			return len(pods) == 2 && hasNoOwner(pods[0]) && hasNoOwner(pods[1])
		})
	})
}

func TestCollectorKeepsAnOwnerUntilItsPodsAreGone(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		owner := c.Create(ownerOfTwoPods)
		slow := clustertest.AwaitCount(c, "app=owned", 2, isReady)[0].Name
		clustertest.Edit(c, slow, func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/hold"} })
		c.Delete(owner, cascade(metav1.DeletePropagationForeground))
		clustertest.AwaitCount(c, "app=owned", 1, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		clustertest.Holds(c, "", 3*time.Second, func(owners []*corev1.ReplicationController) bool {
			return len(owners) == 1 && slices.Contains(owners[0].Finalizers, metav1.FinalizerDeleteDependents)
		})
		clustertest.Edit(c, slow, func(pod *corev1.Pod) { pod.Finalizers = nil })
		clustertest.AwaitGone[*corev1.ReplicationController](c, "owner")
		expect(t, "Pods left", len(clustertest.List[*corev1.Pod](c, "app=owned")), 0)
	})
}

func TestCollectorDeletesADeploymentsReplicaSets(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 2`))
		c.Delete(clustertest.Await(c, "web", deploymentRolledOut))
		clustertest.AwaitCount[*appsv1.ReplicaSet](c, "app=web", 0)
		clustertest.AwaitCount[*corev1.Pod](c, "app=web", 0)
	})
}

func TestCollectorOrphansADeploymentsReplicaSets(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(webDeployment(`replicas: 2`))
		c.Delete(clustertest.Await(c, "web", deploymentRolledOut), cascade(metav1.DeletePropagationOrphan))
		clustertest.AwaitGone[*appsv1.Deployment](c, "web")
		clustertest.Holds(c, "app=web", 5*time.Second, func(sets []*appsv1.ReplicaSet) bool {
			return len(sets) == 1 && hasNoOwner(sets[0]) && sets[0].Status.ReadyReplicas == 2
		})
	})
}

func TestCollectorSparesADependentWithAnotherOwner(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		leaving := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: leaving}}`)
		staying := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: staying}}`)
		c.Create(dependentConfigMap("shared", blocks(leaving)+", "+blocks(staying)))
		c.Create(dependentConfigMap("single", blocks(leaving)))
		c.Delete(leaving, cascade(metav1.DeletePropagationForeground))
		clustertest.AwaitGone[*corev1.ConfigMap](c, "leaving")
		left := clustertest.AwaitCount(c, "app=owned", 1, func(m *corev1.ConfigMap) bool {
			return len(m.OwnerReferences) == 1
		})[0]
		expect(t, "the dependent that is left", left.Name+" of "+left.OwnerReferences[0].Name, "shared of staying")
	})
}

func TestCollectorIsNotBlockedByAnOwnerCycle(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		first := c.Create(dependentConfigMap("first", ""))
		second := c.Create(dependentConfigMap("second", blocks(first)))
		third := c.Create(dependentConfigMap("third", blocks(second)))
		clustertest.Edit(c, "first", func(m *corev1.ConfigMap) {
			m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(third, third.GroupVersionKind())}
		})
		c.Delete(first, cascade(metav1.DeletePropagationForeground))
		clustertest.AwaitCount[*corev1.ConfigMap](c, "app=owned", 0)
	})
}

func TestCollectorDeletesWhatAVanishedOwnerLeft(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		earlier := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`)
		c.Delete(earlier)
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}`)
		c.Create(dependentConfigMap("late", blocks(earlier)))
		clustertest.AwaitGone[*corev1.ConfigMap](c, "late")
	})
}

// awaitCustom watches an object of a kind that has no Go type.
func awaitCustom(
	t *testing.T, objects dynamic.ResourceInterface, since *unstructured.Unstructured, done func(watch.Event) bool,
) {
	t.Helper()
	changes, err := objects.Watch(t.Context(), metav1.ListOptions{
		FieldSelector:   "metadata.name=" + since.GetName(),
		ResourceVersion: since.GetResourceVersion(),
	})
	must(t, err)
	_, err = watchtools.UntilWithoutRetry(t.Context(), changes, func(change watch.Event) (bool, error) {
		return done(change), nil
	})
	must(t, err)
}

func TestCollectorFollowsCustomResources(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		client, err := dynamic.NewForConfig(c.RESTConfig())
		must(t, err)
		crd := c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
			metadata: {name: links.$NAMESPACE.example.com},
			spec: {group: $NAMESPACE.example.com, scope: Namespaced, names: {kind: Link, plural: links},
				versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
		crds := client.Resource(crd.GroupVersionKind().GroupVersion().WithResource("customresourcedefinitions"))
		awaitCustom(t, crds, crd, func(change watch.Event) bool {
			conditions, _, _ := unstructured.NestedSlice(change.Object.(*unstructured.Unstructured).Object, "status",
				"conditions")
			return slices.ContainsFunc(conditions, func(condition any) bool {
				fields := condition.(map[string]any)
				return fields["type"] == "Established" && fields["status"] == "True"
			})
		})
		version := schema.GroupVersion{Group: c.Namespace + ".example.com", Version: "v1"}
		links := client.Resource(version.WithResource("links")).Namespace(c.Namespace)
		link := func(name string, owners ...metav1.OwnerReference) *unstructured.Unstructured {
			obj := &unstructured.Unstructured{}
			obj.SetGroupVersionKind(version.WithKind("Link"))
			obj.SetName(name)
			obj.SetOwnerReferences(owners)
			created, err := links.Create(t.Context(), obj, metav1.CreateOptions{})
			must(t, err)
			return created
		}

		root := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: root}}`)
		c.Create(dependentConfigMap("leaf", blocks(link("middle", *metav1.NewControllerRef(root, root.GroupVersionKind())))))
		c.Delete(root)
		clustertest.AwaitGone[*corev1.ConfigMap](c, "leaf")

		parent := link("parent")
		c.Create(dependentConfigMap("orphan", blocks(parent)))
		c.Create(dependentConfigMap("marker",
			blocks(root))) // Once this is deleted, the garbage collector has seen the other object.
		clustertest.AwaitGone[*corev1.ConfigMap](c, "marker")
		must(t, links.Delete(t.Context(), "parent", cascade(metav1.DeletePropagationOrphan)))
		awaitCustom(t, links, parent, func(change watch.Event) bool { return change.Type == watch.Deleted })
		expect(t, "the dependent is free", hasNoOwner(clustertest.Get[*corev1.ConfigMap](c, "orphan")), true)
	})
}
