package scenarios_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/legacytoken"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// The range is IPv6, so that no other scenario's Service gets an address in it.
func TestAServiceCIDRStaysWhileAServiceDependsOnIt(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		prefix := fmt.Sprintf("2001:db8:%x::", 1+rand.IntN(0xfffe))
		cidr := c.Create(`{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: $NAMESPACE},
			spec: {cidrs: ["` + prefix + `/120"]}}`)
		clustertest.Await(c, c.Namespace, func(cidr *networkingv1.ServiceCIDR) bool {
			return meta.IsStatusConditionTrue(cidr.Status.Conditions, "Ready") &&
				slices.Equal(cidr.Finalizers, []string{"networking.k8s.io/service-cidr-finalizer"})
		})
		// This stands for a Service, which a cluster without IPv6 would refuse. Upstream deletes it only after a minute.
		address := c.Create(`{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: "` + prefix + `5",
			labels: {ipaddress.kubernetes.io/managed-by: ipallocator.k8s.io, ipaddress.kubernetes.io/ip-family: IPv6}},
			spec: {parentRef: {resource: services, namespace: $NAMESPACE, name: web}}}`)
		c.Delete(cidr)
		terminating := clustertest.Await(c, c.Namespace, func(cidr *networkingv1.ServiceCIDR) bool {
			return meta.IsStatusConditionFalse(cidr.Status.Conditions, "Ready")
		})
		expect(t, "the reason", terminating.Status.Conditions[0].Reason, "Terminating")
		c.Delete(address)
		clustertest.AwaitGone[*networkingv1.ServiceCIDR](c, c.Namespace)
	})
}

func TestAServiceHasAnIPAddress(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
		svc := clustertest.Get[*corev1.Service](c, "web")
		address := clustertest.Get[*networkingv1.IPAddress](c, svc.Spec.ClusterIP)
		expect(t, "the parent", *address.Spec.ParentRef,
			networkingv1.ParentReference{Resource: "services", Namespace: c.Namespace, Name: "web"})
		c.Delete(svc)
		clustertest.AwaitGone[*networkingv1.IPAddress](c, address.Name)
	})
}

func TestANodeIsToldItsTimeToLive(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		clustertest.Await(c, ownNode(c, "a"), func(node *corev1.Node) bool {
			return node.Annotations[corev1.ObjectTTLAnnotationKey] == "0"
		})
	})
}

func TestAPolicyIsTypeChecked(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		type policy = admissionregistrationv1.ValidatingAdmissionPolicy
		warnings := func(generation int64) (found []string) {
			checked := clustertest.Await(c, c.Namespace, func(p *policy) bool { return p.Status.ObservedGeneration == generation })
			for _, w := range ptr.Deref(checked.Status.TypeChecking, admissionregistrationv1.TypeChecking{}).ExpressionWarnings {
				first, _, _ := strings.Cut(w.Warning, "\n")
				found = append(found, w.FieldRef+" "+first)
			}
			return found
		}
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: $NAMESPACE},
			spec: {paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [
				{expression: "object.spec.replicas > 1", messageExpression: "string(params.dada.text)"},
				{expression: "object.spec.replicaz > 1"}],
			matchConstraints: {resourceRules: [
				{apiGroups: [apps, absent.example.com], apiVersions: [v1], resources: [deployments], operations: [CREATE]},
				{apiGroups: ["*"], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}}}`)
		expect(t, "warnings", strings.Join(warnings(1), "\n"),
			"spec.validations[0].messageExpression apps/v1, Kind=Deployment: ERROR: <input>:1:14: undefined field 'dada'\n"+
				"spec.validations[1].expression apps/v1, Kind=Deployment: ERROR: <input>:1:12: undefined field 'replicaz'")
		clustertest.Edit(c, c.Namespace, func(p *policy) {
			p.Spec.Validations = []admissionregistrationv1.Validation{{Expression: "object.spec.replicas > 1"}}
		})
		expect(t, "warnings once it is mended", len(warnings(2)), 0)
	})
}

func TestALegacyTokensUseIsRecordedAndItsDeletionNoted(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot}, secrets: [{name: token}, {name: other}]}`)
		c.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
			metadata: {name: token, annotations: {kubernetes.io/service-account.name: bot}}}`)
		secret := clustertest.Await(c, "token", func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 })
		c.Poll("the token is accepted", func() bool {
			review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(secret.Data["token"])}}
			review, err := c.Client.AuthenticationV1().TokenReviews().Create(t.Context(), review, metav1.CreateOptions{})
			return err == nil && review.Status.Authenticated
		})
		used := clustertest.Await(c, "token", func(s *corev1.Secret) bool { return s.Labels[legacytoken.LastUsedLabel] != "" })
		tracking, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).
			Get(t.Context(), legacytoken.TrackingConfigMap, metav1.GetOptions{})
		must(t, err)
		if since := tracking.Data[legacytoken.SinceKey]; since == "" || since > used.Labels[legacytoken.LastUsedLabel] {
			t.Errorf("use is recorded since %q, and the token was used on %s", since, used.Labels[legacytoken.LastUsedLabel])
		}
		c.Delete(secret)
		clustertest.Await(c, "bot", func(account *corev1.ServiceAccount) bool {
			return slices.Equal(account.Secrets, []corev1.ObjectReference{{Name: "other"}})
		})
	})
}

// Hints depend on every node of the cluster, and a scenario may not change those of others.
func TestAutomaticHintsNeedEveryNodesZone(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		ownNode(c, "without-a-zone")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}},
			spec: {containers: [{name: c, image: i}], ` + onOwnNodes + `}}`)
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {service.kubernetes.io/topology-mode: Auto}},
			spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		expect(t, "the event", c.AwaitEvent("web", "TopologyAwareHintsDisabled").Message,
			"Insufficient Node information: allocatable CPU or zone not specified on one or more nodes, addressType: IPv4")
	})
}
