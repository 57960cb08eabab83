package admission_test

import (
	"fmt"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// expectOutcome wants no error for an empty text.
func expectOutcome(t *testing.T, err error, text string) {
	t.Helper()
	if text == "" {
		must(t, err)
	} else {
		wantError(t, err, text)
	}
}

func TestANodeWritesOnlyItself(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		client := c.As("system:node:a", "system:nodes")
		nodes := client.CoreV1().Nodes()
		for _, test := range [][2]string{
			{`{name: b}`, `not allowed to modify node "b"`},
			{`{name: a, labels: {node-role.kubernetes.io/control-plane: ""}}`, "following labels: node-role.kubernetes.io/control-plane"},
			{`{name: a, labels: {kubernetes.io/hostname: a, example.com/rack: "1"}}`, ""},
		} {
			_, err := nodes.Create(t.Context(), parse[corev1.Node](t, "{metadata: "+test[0]+"}"), metav1.CreateOptions{})
			expectOutcome(t, err, test[1])
		}
		for _, subresource := range [][]string{nil, {"status"}} {
			_, err := nodes.Patch(t.Context(), "a", types.MergePatchType,
				[]byte(`{"metadata":{"labels":{"node-restriction.kubernetes.io/pci":"yes"}}}`), metav1.PatchOptions{}, subresource...)
			wantError(t, err, "following labels")
		}
		_, err := nodes.Patch(t.Context(), "a", types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
		wantError(t, err, "not allowed to modify taints")
		stale := clustertest.Get[*corev1.Node](c, "a")
		clustertest.Edit(c, "a", func(node *corev1.Node) { node.Spec.Taints = nil })
		_, err = nodes.UpdateStatus(t.Context(), stale, metav1.UpdateOptions{})
		wantError(t, err, "the object has been modified")

		for name, text := range map[string]string{"a": "", "b": "same name as the requesting node"} {
			_, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(t.Context(),
				&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			expectOutcome(t, err, text)
		}
	})
}

func TestANodeWritesOnlyItsOwnPods(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		own, other := createPod(c, "name: own", "nodeName: a", ""), createPod(c, "name: other", "nodeName: b", "")
		client := c.As("system:node:a", "system:nodes").CoreV1()
		pods := client.Pods("default")
		patch := func(name, patch string) error {
			_, err := pods.Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
			return err
		}
		token := func(pod *corev1.Pod, audiences ...string) error {
			request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
			if pod != nil {
				request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{
					APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID,
				}
			}
			_, err := client.ServiceAccounts("default").CreateToken(t.Context(), "default", request, metav1.CreateOptions{})
			return err
		}
		must(t, patch("own", `{"status":{"phase":"Running"}}`))
		wantError(t, patch("own", `{"metadata":{"labels":{"app":"bank"}}}`), "cannot update labels")
		wantError(t, patch("other", `{"status":{"phase":"Failed"}}`), "spec.nodeName set to itself")
		must(t, token(own))
		wantError(t, token(nil), "not bound to a pod")
		wantError(t, token(other), "different node")
		wantError(t, token(own, "vault"), `audience "vault" not found`)
		wantError(t, pods.Delete(t.Context(), "other", metav1.DeleteOptions{}), "spec.nodeName set to itself")
		wantError(t, pods.EvictV1(t.Context(), &policyv1.Eviction{
			ObjectMeta: metav1.ObjectMeta{Name: "other", Namespace: "default"},
		}), "spec.nodeName set to itself")
		must(t, pods.Delete(t.Context(), "own", metav1.DeleteOptions{}))
	})
}

func TestANodeCreatesOnlyMirrorPodsThatEarnItNothing(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		node := c.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`)
		mirror := fmt.Sprintf(
			`name: m, annotations: {kubernetes.io/config.mirror: x}, ownerReferences: [{apiVersion: v1, kind: Node, name: a, uid: %s, controller: true}]`, node.GetUID())
		for manifest, text := range map[string]string{
			pod("name: m", "nodeName: a", ""):                                                "can only create mirror pods",
			pod("name: m, annotations: {kubernetes.io/config.mirror: x}", "nodeName: a", ""): "owner reference",
			pod(mirror, "nodeName: b", ""):                                                   "spec.nodeName set to itself",
			pod(mirror, "nodeName: a", "envFrom: [{configMapRef: {name: c}}]"):               "reference configmaps",
			pod(mirror, "nodeName: a", "envFrom: [{secretRef: {name: s}}]"):                  "reference secrets",
			pod(mirror, "nodeName: a", ""):                                                   "",
		} {
			_, err := c.As("system:node:a", "system:nodes").CoreV1().Pods("default").Create(
				t.Context(), parse[corev1.Pod](t, manifest), dryRun)
			expectOutcome(t, err, text)
		}
	})
}
