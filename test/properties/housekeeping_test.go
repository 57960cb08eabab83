package properties_test

import (
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/legacytoken"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestADeletedServiceCIDRWaitsForItsService(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		ready := func(status metav1.ConditionStatus) {
			clustertest.Await(c, "more", func(cidr *networkingv1.ServiceCIDR) bool {
				return meta.IsStatusConditionPresentAndEqual(cidr.Status.Conditions, "Ready", status)
			})
		}
		cidr := c.Create(`{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.50.0.0/24]}}`)
		ready(metav1.ConditionTrue)
		svc := c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: 10.50.0.5, ports: [{port: 80}]}}`)
		c.Delete(cidr)
		c.Advance(time.Minute)
		ready(metav1.ConditionFalse)
		c.Delete(svc)
		clustertest.AwaitGone[*networkingv1.ServiceCIDR](c, "more")
	})
}

func TestPoliciesAreCheckedAndNodesAnnotated(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p},
			spec: {validations: [{expression: "object.spec.holder == ''"}], matchConstraints: {resourceRules: [
				{apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [CREATE]}]}}}`)
		clustertest.Edit(c, "node-1", func(node *corev1.Node) { node.Annotations = nil })
		clustertest.Await(c, "p", func(p *admissionregistrationv1.ValidatingAdmissionPolicy) bool {
			return p.Status.TypeChecking != nil && len(p.Status.TypeChecking.ExpressionWarnings) == 1
		})
		clustertest.Await(c, "node-1", func(node *corev1.Node) bool { return node.Annotations[corev1.ObjectTTLAnnotationKey] == "0" })
	})
}

func TestAnUnusedTokenIsSuspendedAndLeavesItsAccount(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		const token = `{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
			metadata: {name: token, annotations: {kubernetes.io/service-account.name: bot}}}`
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}, secrets: [{name: token}]}`)
		secret := c.Create(token)
		tracking := &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: legacytoken.TrackingConfigMap}, Data: map[string]string{legacytoken.SinceKey: "1990-01-01"},
		}
		_, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Update(t.Context(), tracking, metav1.UpdateOptions{})
		expect(t, "the error", err, nil)
		clustertest.Await(c, "token", func(s *corev1.Secret) bool { return s.Labels[legacytoken.InvalidSinceLabel] != "" })
		// A restart makes the controller miss a deletion, as it does upstream's, so this may take several.
		c.Poll("the account has lost its token", func() bool {
			c.Delete(secret)
			c.Advance(5 * time.Second)
			if len(clustertest.Get[*corev1.ServiceAccount](c, "bot").Secrets) == 0 {
				return true
			}
			secret = c.Create(token)
			return false
		})
	})
}

func TestEachZoneGetsItsShareOfTheEndpoints(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		for name, zone := range map[string]string{"node-1": "a", "node-2": "b", "node-3": "b"} {
			clustertest.Edit(c, name, func(node *corev1.Node) { node.Labels[corev1.LabelTopologyZone] = zone })
		}
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {service.kubernetes.io/topology-mode: Auto}},
			spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		for range 3 {
			c.Create(`{apiVersion: v1, kind: Pod, metadata: {generateName: web-, labels: {app: web}},
				spec: {nodeName: node-1, containers: [{name: c, image: i}]}}`)
		}
		clustertest.AwaitList(c, "kubernetes.io/service-name=web", func(slices []*discoveryv1.EndpointSlice) bool {
			serving := map[string]int{}
			for _, slice := range slices {
				for _, endpoint := range slice.Endpoints {
					if endpoint.Hints != nil {
						serving[endpoint.Hints.ForZones[0].Name]++
					}
				}
			}
			return serving["a"] == 1 && serving["b"] == 2
		})
	})
}
