package apiserver_test

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestImpersonationCanBeLimitedToSomeRequests(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		grant(c, "ClusterRole", "ann", `{verbs: [list], apiGroups: [""], resources: [pods, secrets]}`)
		grant(c, "ClusterRole", "actor", `{verbs: ["impersonate:user-info"], apiGroups: [authentication.k8s.io], resources: [users]},
  {verbs: ["impersonate-on:user-info:list"], apiGroups: [""], resources: [pods]}`)
		config := c.InProcess("actor")
		config.Impersonate.UserName = "ann"
		asAnn := kubernetes.NewForConfigOrDie(config).CoreV1()
		_, err := asAnn.Pods("").List(t.Context(), metav1.ListOptions{})
		must(t, err)
		if _, err := asAnn.Secrets("").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("listing Secrets: got %v", err)
		}
	})
}
