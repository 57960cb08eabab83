package apiserver_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/app/cluster"
)

func bare(version string) cluster.Options {
	return cluster.Options{Controllers: []string{"none"}, NoTrace: true, Kubernetes: features.Config{Version: version}}
}

func TestBuiltInObjectsAreOwnedAsIfTheyWereSent(t *testing.T) {
	onFolder(t, bare(""), func(t *testing.T, c *restartable) {
		ownedBy := func(obj *unstructured.Unstructured) string {
			for _, entry := range obj.GetManagedFields() {
				if entry.Subresource == "" &&
					(entry.Manager == "kube-apiserver" || entry.Manager == "api-priority-and-fairness-config-producer-v1") {
					return string(entry.FieldsV1.GetRawBytes())
				}
			}
			return ""
		}
		checked := map[string]bool{}
		for _, obj := range c.everything() {
			if ownedBy(obj) == "" {
				continue
			}
			checked[obj.GetKind()] = true
			// The library tells who owns what in the answer to a dry run.
			sent := obj.DeepCopy()
			sent.SetName(obj.GetName() + "-copy")
			sent.SetResourceVersion("")
			sent.SetManagedFields(nil)
			unstructured.RemoveNestedField(sent.Object, "status")
			for _, filledInLater := range []string{"finalizers", "clusterIPs", "ipFamilies", "ipFamilyPolicy"} {
				unstructured.RemoveNestedField(sent.Object, "spec", filledInLater)
			}
			answer, ok := c.send(http.MethodPost, c.collectionOf(sent)+"?dryRun=All&fieldManager=kube-apiserver",
				runtime.ContentTypeJSON, c.asJSON(sent.Object))
			if !ok { // some may exist only once
				continue
			}
			must(t, sent.UnmarshalJSON(answer))
			if ownedBy(obj) != ownedBy(sent) {
				t.Errorf("%s:\n got %s\nwant %s", c.pathOf(obj), ownedBy(obj), ownedBy(sent))
			}
		}
		for _, kind := range []string{"Namespace", "Service", "ClusterRole", "RoleBinding", "PriorityClass", "APIService", "FlowSchema"} {
			if !checked[kind] {
				t.Errorf("the server owns no %s", kind)
			}
		}
	})
}

func TestAListOfAnyAgeIsNotPaged(t *testing.T) {
	onFolder(t, bare(""), func(t *testing.T, c *restartable) {
		for query, want := range map[string]int{"limit=1": 1, "limit=1&resourceVersion=0": 4} {
			if got := len(c.list("/api/v1/namespaces?" + query)); got != want {
				t.Errorf("%s: got %d namespaces, want %d", query, got, want)
			}
		}
	})
}

func TestAQuantityInAnAtomicListKeepsItsOwner(t *testing.T) {
	onFolder(t, bare(""), func(t *testing.T, c *restartable) {
		path := c.create(`{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Pod, max: {memory: 16Gi}}]}}`)[0]
		before := c.get(path).GetResourceVersion()
		c.mergePatch(path+"?fieldManager=another", `{}`)
		if after := c.get(path); after.GetResourceVersion() != before {
			t.Errorf("an empty patch was a write: %v", after.GetManagedFields())
		}
	})
}

func TestANamespaceCanOrphanInTheOlderWay(t *testing.T) {
	onFolder(t, bare(""), func(t *testing.T, c *restartable) {
		path := c.create(`{apiVersion: v1, kind: Namespace, metadata: {name: parent}}`)[0]
		c.mustSend(http.MethodDelete, path+"?orphanDependents=true", "", nil)
		if got := c.get(path).GetFinalizers(); !slices.Equal(got, []string{metav1.FinalizerOrphanDependents}) {
			t.Errorf("got the finalizers %q", got)
		}
	})
}

func TestAnOwnerReferenceIsReportedAsTheVersionDoes(t *testing.T) {
	for version, want := range map[string]string{"1.34": "metadata.ownerReferences.uid", "1.37": "metadata.ownerReferences[0].uid"} {
		onFolder(t, bare(version), func(t *testing.T, c *restartable) {
			answer, _ := c.send(http.MethodPatch, "/api/v1/namespaces/default", string(types.MergePatchType),
				[]byte(`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "a"}]}}`))
			var status metav1.Status
			must(t, json.Unmarshal(answer, &status))
			if status.Code != http.StatusUnprocessableEntity || status.Details.Causes[0].Field != want ||
				!strings.Contains(status.Message, want) {
				t.Errorf("%s: got %s, want a cause at %s", version, answer, want)
			}
		})
	}
}
