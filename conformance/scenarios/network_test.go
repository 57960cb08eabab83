package scenarios_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/legacytoken"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// The range is IPv6, which no other scenario's Service asks for.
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

func TestUnusedLegacyTokensAreSuspendedAndThenDeleted(t *testing.T) {
	scenarioAlone(t, func(t *testing.T, c *clustertest.API) {
		today, lastWeek := legacytoken.Day(time.Now()), legacytoken.Day(time.Now().AddDate(0, 0, -7))
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: bot},
			secrets: [{name: idle}, {name: suspended}, {name: used}, {name: mounted}]}`)
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: p},
			spec: {containers: [{name: c, image: i, envFrom: [{secretRef: {name: mounted}}]}]}}`)
		for name, labels := range map[string]string{
			"idle": "", "suspended": legacytoken.InvalidSinceLabel + `: "` + lastWeek + `"`,
			"used": `spared: "true", ` + legacytoken.LastUsedLabel + `: "` + today + `"`, "mounted": `spared: "true"`,
			"manual": `spared: "true"`,
		} {
			c.Create(`{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
				metadata: {name: ` + name + `, labels: {` + labels + `}, annotations: {kubernetes.io/service-account.name: bot}}}`)
			clustertest.Await(c, name, func(s *corev1.Secret) bool { return len(s.Data["token"]) > 0 })
		}
		recordUseSince := func(day string) {
			_, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Patch(t.Context(), legacytoken.TrackingConfigMap,
				types.MergePatchType, fmt.Appendf(nil, `{"data": {%q: %q}}`, legacytoken.SinceKey, day), metav1.PatchOptions{})
			must(t, err)
		}
		recordUseSince(lastWeek)
		defer recordUseSince(today)
		startUpstreamsCleaner(t)

		isSuspended := func(s *corev1.Secret) bool { return s.Labels[legacytoken.InvalidSinceLabel] != "" }
		clustertest.Await(c, "idle", isSuspended)
		clustertest.AwaitGone[*corev1.Secret](c, "suspended")
		clustertest.Holds(c, "spared", 2*time.Second, func(spared []*corev1.Secret) bool {
			return len(spared) == 3 && !slices.ContainsFunc(spared, isSuspended)
		})
	})
}

// startUpstreamsCleaner runs one more kube-controller-manager until the test ends, since upstream's cleaner looks only
// when it starts and then once a day.
func startUpstreamsCleaner(t *testing.T) {
	if os.Getenv("SCENARIOS_UPSTREAM") == "" {
		return
	}
	manager := exec.CommandContext(t.Context(), "kube-controller-manager", "--kubeconfig", os.Getenv("SCENARIOS_KUBECONFIG"),
		"--controllers=legacy-serviceaccount-token-cleaner-controller", "--legacy-service-account-token-clean-up-period=1ms",
		"--leader-elect=false", "--secure-port=0")
	must(t, manager.Start())
	t.Cleanup(func() { _ = manager.Wait() }) // The end of the context has killed it.
}

func TestANodeGetsARangeOfEachFamily(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		var taken []netip.Prefix
		for _, name := range []string{ownNode(c, "a"), ownNode(c, "b")} {
			spec := clustertest.Await(c, name, func(node *corev1.Node) bool { return node.Spec.PodCIDR != "" }).Spec
			var sizes []string
			for _, cidr := range spec.PodCIDRs {
				prefix := netip.MustParsePrefix(cidr)
				expect(t, cidr+" overlaps another range", slices.ContainsFunc(taken, prefix.Overlaps), false)
				taken, sizes = append(taken, prefix), append(sizes, fmt.Sprintf("%d of %d bits", prefix.Bits(), prefix.Addr().BitLen()))
			}
			expect(t, "the prefixes", strings.Join(sizes, ", "), "24 of 32 bits, 64 of 128 bits")
		}
	})
}

func TestAutomaticHintsLendAnEndpointToTheZoneThatLacksOne(t *testing.T) {
	scenarioAlone(t, func(_ *testing.T, c *clustertest.API) {
		// The cluster's own nodes have no zone, which is allowed only to those of the control plane.
		const controlPlane = "node-role.kubernetes.io/control-plane"
		for _, node := range clustertest.List[*corev1.Node](c, "!"+controlPlane) {
			clustertest.Edit(c, node.Name, func(node *corev1.Node) { metav1.SetMetaDataLabel(&node.ObjectMeta, controlPlane, "") })
			defer clustertest.Edit(c, node.Name, func(node *corev1.Node) { delete(node.Labels, controlPlane) })
		}
		east, west := ownNode(c, "east", corev1.LabelTopologyZone+": east"), ownNode(c, "west", corev1.LabelTopologyZone+": west")
		for name, node := range map[string]string{"a": east, "b": east, "c": east, "d": west} {
			backend(c, name, "", "nodeName: "+node)
		}
		clustertest.AwaitCount(c, "app=web", 4, isReady)
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: web, annotations: {service.kubernetes.io/topology-mode: Auto}},
			spec: {selector: {app: web}, ports: [{name: http, port: 80}]}}`)
		awaitSlices(c, func(e discoveryv1.Endpoint) string {
			return fmt.Sprint(ptr.Deref(e.Zone, ""), ptr.Deref(e.Hints, discoveryv1.EndpointHints{}).ForZones)
		}, "http:80 -> east[{east}] east[{east}] east[{west}] west[{west}]")
		c.AwaitEvent("web", "TopologyAwareHintsEnabled")
	})
}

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
