package apiserver_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/node/join"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const podOnA = `{apiVersion: v1, kind: Pod, metadata: {name: x}, spec: {nodeName: a, serviceAccountName: bot, imagePullSecrets: [{name: pull}],
  containers: [{name: a, image: i, envFrom: [{secretRef: {name: env}}]}],
  volumes: [{name: c, configMap: {name: settings}}, {name: p, projected: {sources: [{secret: {name: projected}}]}},
    {name: d, persistentVolumeClaim: {claimName: data}}]}}`

// nodeMay takes a request as "VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAMESPACE/][NAME]".
func nodeMay(t *testing.T, c *clustertest.Cluster, node, request string) bool {
	t.Helper()
	words := append(strings.Fields(request), "")
	asked := &authorizationv1.ResourceAttributes{Verb: words[0], Name: words[2]}
	asked.Resource, asked.Subresource, _ = strings.Cut(words[1], "/")
	asked.Resource, asked.Group, _ = strings.Cut(asked.Resource, ".")
	if namespace, name, namespaced := strings.Cut(words[2], "/"); namespaced {
		asked.Namespace, asked.Name = namespace, name
	}
	review, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "system:node:" + node, Groups: []string{"system:nodes"}, ResourceAttributes: asked,
		},
	}, metav1.CreateOptions{})
	must(t, err)
	return review.Status.Allowed
}

func TestANodeReadsOnlyWhatItsPodsNeed(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(botAccount)
		pod := c.Create(podOnA)
		c.Create(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {capacity: {storage: 1}, accessModes: [ReadWriteOnce],
		  claimRef: {namespace: default, name: data}, csi: {driver: d, volumeHandle: h,
		    nodeStageSecretRef: {namespace: kube-system, name: stage}, controllerPublishSecretRef: {namespace: kube-system, name: attach}}}}`)
		throughPod := []string{
			"get secrets default/env", "watch secrets default/pull", "list secrets default/projected", "get configmaps default/settings",
			"get persistentvolumeclaims default/data", "patch persistentvolumeclaims/status default/data", "get persistentvolumes disk",
			"get secrets kube-system/stage", "create serviceaccounts/token default/bot", "get pods default/x",
		}
		own := []string{"update leases.coordination.k8s.io kube-node-lease/a", "get csinodes.storage.k8s.io a"}
		never := []string{
			"get secrets default/other", "get secrets kube-system/env", "get secrets /env",
			"list secrets default/", "watch secrets", "update secrets default/env",
			"get secrets kube-system/attach", "get configmaps default/env", "list pods",
			"get pods/log default/x", "create pods/exec default/x", "update pods default/x",
			"create serviceaccounts/token default/default", "delete persistentvolumes disk",
			"update leases.coordination.k8s.io kube-system/a",
			"delete nodes a", "get nodes/proxy a", "list deployments.apps",
		}
		expect := func(node string, want bool, requests []string) {
			t.Helper()
			for _, request := range requests {
				if nodeMay(t, c, node, request) != want {
					t.Errorf("node %s, %s: allowed is %t", node, request, !want)
				}
			}
		}
		expect("a", true, slices.Concat(throughPod, own))
		expect("a", false, never)
		expect("b", false, slices.Concat(throughPod, own, never))
		c.Delete(pod, *metav1.NewDeleteOptions(0))
		expect("a", false, throughPod)
	})
}

func TestANodeReadsOtherNodesOnlyForItsRoutes(t *testing.T) {
	others := []string{"get nodes b", "list nodes", "watch endpointslices.discovery.k8s.io"}
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		if !nodeMay(t, c, "a", "get nodes a") {
			t.Error("a node cannot read its own Node")
		}
		for _, invited := range []bool{false, true} {
			for _, request := range others {
				if nodeMay(t, c, "a", request) != invited {
					t.Errorf("%s is not allowed exactly when real nodes are invited (%t)", request, invited)
				}
			}
			must(t, join.AllowRouting(t.Context(), c.Config()))
		}
	})
	old := clustertest.Options{Controllers: []string{"none"}, Features: features.MustNew("1.31")}
	clustertest.RunWith(t, clustertest.Embedded, old, func(t *testing.T, c *clustertest.Cluster) {
		if !nodeMay(t, c, "a", "list nodes") || !nodeMay(t, c, "a", "list pods") {
			t.Error("in 1.31 a node cannot list Nodes and Pods")
		}
	})
}

func TestANodeListsOnlyItsOwnPods(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		pods := c.As("system:node:a", "system:nodes").CoreV1().Pods("")
		for selector, want := range map[string]bool{
			"spec.nodeName=a": true, "spec.nodeName=b": false, "spec.nodeName!=a": false, "": false,
		} {
			if _, err := pods.List(t.Context(), metav1.ListOptions{FieldSelector: selector}); (err == nil) != want {
				t.Errorf("%q: got %v", selector, err)
			}
		}
		if _, err := c.As("system:node:a").CoreV1().Pods("").List(t.Context(),
			metav1.ListOptions{FieldSelector: "spec.nodeName=a"}); err == nil {
			t.Error("a user outside system:nodes counts as a node")
		}
	})
}

func TestABootstrapTokenLastsForItsLifetime(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		token, err := join.NewToken(t.Context(), c.Client.CoreV1(), time.Hour)
		must(t, err)
		id, _, _ := strings.Cut(token, ".")
		review, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(),
			&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
		must(t, err)
		want := fmt.Sprintf("system:bootstrap:%s [system:bootstrappers system:bootstrappers:setpoint:nodes system:authenticated]", id)
		if got := fmt.Sprint(review.Status.User.Username, " ", review.Status.User.Groups); got != want {
			t.Errorf("the token is %s's, want %s's", got, want)
		}
		if _, err := kubernetes.NewForConfigOrDie(c.WithToken(token)).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}); err == nil {
			t.Error("the token reads nodes")
		}
		expectAccepted(t, c, "at first", token, true)
		expectAccepted(t, c, "with another secret", id+".0123456789abcdef", false)
		c.Advance(time.Hour + time.Second)
		expectAccepted(t, c, "after its lifetime", token, false)

		_, err = join.NewToken(t.Context(), c.Client.CoreV1(), time.Hour)
		must(t, err)
		clustertest.AwaitGone[*corev1.Secret](c, "kube-system/bootstrap-token-"+id)
	})
}
