package admission_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestPluginNames(t *testing.T) {
	must(t, admission.Config{
		Enable: []string{"AlwaysAdmit", "Priority"}, Disable: []string{"PodNodeSelector", "ServiceAccount"},
	}.Validate())
	for want, config := range map[string]admission.Config{
		`"Nope" is unknown`:                     {Enable: []string{"Nope"}},
		`"priority" is unknown`:                 {Disable: []string{"priority"}},
		"Priority is both enabled and disabled": {Enable: []string{"Priority"}, Disable: []string{"Priority"}},
		"PodNodeSelector cannot be enabled":     {Enable: []string{"PodNodeSelector"}},
	} {
		wantError(t, config.Validate(), want)
	}
}

func TestNamespacePlugins(t *testing.T) {
	lost := configMap("name: a, namespace: nowhere")
	run(t, func(t *testing.T, c *cluster) {
		wantRefused(t, c, lost, `namespaces "nowhere" not found`)
		wantError(t, c.Client.CoreV1().Namespaces().Delete(t.Context(), "default", metav1.DeleteOptions{}), "may not be deleted")
		c.Delete(c.Create(namespace("nowhere", "")))
		wantRefused(t, c, lost, "because it is being terminated")
	})
	runWith(t, admission.Config{Disable: []string{"NamespaceLifecycle"}}, func(_ *testing.T, c *cluster) {
		c.Create(lost)
	})
	runWith(t, admission.Config{
		Enable: []string{"NamespaceExists"}, Disable: []string{"NamespaceLifecycle"},
	}, func(t *testing.T, c *cluster) {
		wantRefused(t, c, lost, `namespaces "nowhere" not found`)
	})
	runWith(t, admission.Config{Enable: []string{"NamespaceAutoProvision"}}, func(_ *testing.T, c *cluster) {
		c.Create(lost)
		clustertest.Get[*corev1.Namespace](c, "nowhere")
	})
}

func TestAlwaysDeny(t *testing.T) {
	options := clustertest.Options{Controllers: []string{"none"}, Admission: admission.Config{Enable: []string{"AlwaysDeny"}}}
	clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *cluster) {
		wantRefused(t, c, configMap("name: a"), "denying all modifications")
	})
}
