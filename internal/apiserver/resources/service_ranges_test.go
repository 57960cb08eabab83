package resources_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func rangesOf(t *testing.T, clusterIPs, nodePorts string) registry.ServiceRanges {
	t.Helper()
	ranges, err := registry.ParseServiceRanges(clusterIPs, nodePorts)
	if err != nil {
		t.Fatal(err)
	}
	return ranges
}

func runWithRanges(t *testing.T, clusterIPs string, test func(t *testing.T, c *clustertest.Cluster)) {
	t.Helper()
	opts := clustertest.Options{Controllers: []string{"none"}, Ranges: rangesOf(t, clusterIPs, "")}
	clustertest.RunWith(t, clustertest.Embedded, opts, test)
}

func TestBadRangesAreRefusedWithTheirCause(t *testing.T) {
	for _, test := range [][3]string{
		{"10.0.0.0", "", "give one such as"}, {"10.0.0.0/30", "", "at least 8"}, {"fd00::/126", "", "at least 8"},
		{"10.0.0.0/24,10.1.0.0/24", "", "the other IPv6"}, {"10.0.0.0/24,fd00::/64,fd01::/64", "", "one of each family"},
		{"127.0.0.0/24", "", "loopback"}, {"::ffff:10.0.0.0/120", "", "plain"},
		{"", "2-1", "node ports"}, {"", "1-70000", "node ports"}, {"", "0-10", "node ports"},
	} {
		if _, err := registry.ParseServiceRanges(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%q and %q: got %v, want %q in it", test[0], test[1], err, test[2])
		}
	}
}

// stack shows the families of a Service's addresses, its ipFamilies and its policy.
func stack(svc *corev1.Service) string {
	addresses := ""
	for _, text := range svc.Spec.ClusterIPs {
		switch ip, err := netip.ParseAddr(text); {
		case err != nil:
			addresses += text
		case ip.Is4():
			addresses += "4"
		default:
			addresses += "6"
		}
	}
	return fmt.Sprint(addresses, " ", svc.Spec.IPFamilies, " ", *svc.Spec.IPFamilyPolicy)
}

func recordedAddresses(c *clustertest.Cluster, service string) (names []string) {
	for _, address := range clustertest.List[*networkingv1.IPAddress](c, "") {
		if address.Spec.ParentRef.Name == service {
			names = append(names, address.Name)
		}
	}
	return names
}

func TestDualStackServicesGainAndLoseOnlyTheirSecondFamily(t *testing.T) {
	runWithRanges(t, "fd00:96::/64,10.96.0.0/16", func(t *testing.T, c *clustertest.Cluster) {
		for i, test := range [][2]string{
			{``, "6 [IPv6] SingleStack"},
			{`ipFamilies: [IPv4]`, "4 [IPv4] SingleStack"},
			{`ipFamilyPolicy: PreferDualStack`, "64 [IPv6 IPv4] PreferDualStack"},
			{`ipFamilyPolicy: RequireDualStack, clusterIP: 10.96.0.9`, "46 [IPv4 IPv6] RequireDualStack"},
			{`clusterIP: None`, "None [IPv6 IPv4] RequireDualStack"},
			{`clusterIP: "fd00:96::ffff:ffff:ffff:ffff"`, "6 [IPv6] SingleStack"},
			{`clusterIP: "fd00:96::ffff:ffff:ffff:FFFF"`, "spec.clusterIPs"},
			{`clusterIP: "fd00:96::"`, "spec.clusterIPs"},
			{`clusterIP: "fd00:96::1"`, "spec.clusterIPs"},
			{`clusterIP: 10.96.255.255`, "spec.clusterIPs"},
			{`ipFamilies: [IPv4, IPv6]`, "spec.ipFamilyPolicy"},
		} {
			name := fmt.Sprint("s", i)
			_, err := c.TryCreate(service(name, `ports: [{port: 80}], `+test[0]))
			got := refused(err)
			if err == nil {
				got = stack(clustertest.Get[*corev1.Service](c, name))
			}
			if got != test[1] {
				t.Errorf("%s: got %q, want %q", test[0], got, test[1])
			}
		}
		c.Create(service("web", `ports: [{port: 80}], clusterIP: 10.96.0.5`))
		for _, step := range [][3]string{
			{`"ipFamilyPolicy": "PreferDualStack", "clusterIPs": ["10.96.0.5", "fd00:96::1"]`, "spec.clusterIPs", "[10.96.0.5]"},
			{`"ipFamilyPolicy": "PreferDualStack", "clusterIPs": ["10.96.0.5", "fd00:96::5"]`, "", "[10.96.0.5 fd00:96::5]"},
			{`"clusterIPs": ["10.96.0.5", "fd00:96::6"]`, "spec.clusterIPs[1]", "[10.96.0.5 fd00:96::5]"},
			{`"clusterIPs": ["10.96.0.5"]`, "spec.ipFamilyPolicy", "[10.96.0.5 fd00:96::5]"},
			{`"clusterIPs": null, "ipFamilies": null`, "", "[10.96.0.5 fd00:96::5]"},
			{`"ipFamilyPolicy": "SingleStack"`, "", "[10.96.0.5]"},
			{`"type": "ExternalName", "externalName": "example.com"`, "", "[]"},
		} {
			_, err := c.Client.CoreV1().Services("default").
				Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec": {`+step[0]+`}}`), metav1.PatchOptions{})
			wantRefused(t, step[0], err, step[1])
			held := fmt.Sprint(clustertest.Get[*corev1.Service](c, "web").Spec.ClusterIPs)
			if recorded := fmt.Sprint(recordedAddresses(c, "web")); held != step[2] || recorded != step[2] {
				t.Errorf("%s: it holds %s, and has the IPAddresses %s, want %s", step[0], held, recorded, step[2])
			}
		}
		if slice := clustertest.Get[*discoveryv1.EndpointSlice](c, "kubernetes"); slice.AddressType != discoveryv1.AddressTypeIPv6 {
			t.Errorf("the server's endpoints are %v", slice)
		}
	})
}

func TestServicesAreAllocatedFromEveryServiceCIDR(t *testing.T) {
	runWithRanges(t, "10.96.0.0/29", func(t *testing.T, c *clustertest.Cluster) {
		count := 0
		fill := func() (added int) {
			for ; ; added++ {
				count++
				if _, err := c.TryCreate(service(fmt.Sprint("s", count), `ports: [{port: 80}]`)); apierrors.IsForbidden(err) {
					return added
				} else if err != nil {
					t.Fatal(err)
				}
			}
		}
		want := func(what string, room int) {
			t.Helper()
			if added := fill(); added != room {
				t.Errorf("%s: there was room for %d Services, want %d", what, added, room)
			}
		}
		reserved := c.Create(`{apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 10.96.0.3},
			spec: {parentRef: {group: example.com, resource: gateways, name: edge}}}`)
		want("beside the server and a gateway", 4)
		c.Delete(reserved)
		want("without the gateway", 1)
		c.Delete(clustertest.Get[*networkingv1.IPAddress](c, "10.96.0.3"))
		clustertest.Get[*networkingv1.IPAddress](c, "10.96.0.3")
		want("after the deletion of a Service's IPAddress", 0)

		const more = `{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR,
			metadata: {name: %s, finalizers: [example.com/hold]}, spec: {cidrs: [%s]}}`
		c.Create(fmt.Sprintf(more, "wider", "10.96.0.0/28"))
		want("in a range that overlaps", 8)
		c.Delete(c.Create(fmt.Sprintf(more, "deleted", "10.97.0.0/28")))
		want("in a range that is being deleted", 0)
	})
}

func TestOnlyTheStatusOfAServiceCIDRIsWrittenThroughItsSubresource(t *testing.T) {
	for version, mainWritesStatus := range map[string]bool{"1.34": true, "1.37": false} {
		opts := clustertest.Options{Controllers: []string{"none"}, Features: features.MustNew(version)}
		clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
			cidr := clustertest.EditStatus(c, "kubernetes", func(cidr *networkingv1.ServiceCIDR) {
				cidr.Labels, cidr.Status.Conditions[0].Message = map[string]string{"a": "b"}, "edited"
			})
			if len(cidr.Labels) > 0 || cidr.Status.Conditions[0].Message != "edited" {
				t.Errorf("%s, after a write of the status: %v", version, cidr)
			}
			cidr = clustertest.Edit(c, "kubernetes", func(cidr *networkingv1.ServiceCIDR) { cidr.Status.Conditions = nil })
			if (len(cidr.Status.Conditions) == 0) != mainWritesStatus {
				t.Errorf("%s, after a write of the resource: %v", version, cidr)
			}
		})
	}
}

func TestNetworkRulesFollowTheVersion(t *testing.T) {
	const (
		ports = `ports: [{port: 80}], `
		slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv6,
			endpoints: [{addresses: ["2001:db8:0::1"]}]}`
	)
	// Each has what 1.31, 1.34 and 1.37 refuse.
	cases := []struct {
		manifest string
		refused  [3]string
	}{
		{service("1st", ports), [3]string{"metadata.name", "metadata.name", ""}},
		{inGroup("networking", "Ingress", `spec: {defaultBackend: {service: {name: 1st, port: {number: 80}}}}`),
			[3]string{"spec.defaultBackend.service.name", "spec.defaultBackend.service.name", ""}},
		{service("near", ports+`trafficDistribution: PreferSameNode`), [3]string{"spec.trafficDistribution", "", ""}},
		{service("zeros", ports+`clusterIP: 10.096.0.9`), [3]string{"", "", "spec.clusterIPs[0]"}},
		{service("plain", ports+`clusterIP: 10.96.0.9`), [3]string{"spec.clusterIPs", "spec.clusterIPs", ""}},
		{slice, [3]string{"", "endpoints[0].addresses[0]", "endpoints[0].addresses[0]"}},
	}
	for i, version := range []string{"1.31", "1.34", "1.37"} {
		opts := clustertest.Options{Controllers: []string{"none"}, Features: features.MustNew(version)}
		clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
			for _, test := range cases {
				_, err := c.TryCreate(test.manifest)
				wantRefused(t, version+" "+test.manifest, err, test.refused[i])
			}
		})
	}
}

func TestAFolderKeepsItsRangesAndLosesNothingWhenTheyChange(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	// start creates a Service, and requires that all Services can still be written as they are.
	start := func(version, clusterIPs, nodePorts, name, wantPrefix string, wantPort int32) {
		t.Helper()
		c, err := cluster.Start(ctx, cluster.Options{
			DataDir: dir, Controllers: []string{"none"}, Ranges: rangesOf(t, clusterIPs, nodePorts),
			Kubernetes: features.Config{Version: version},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { wantRefused(t, "closing", c.Close(), "") }()
		client := kubernetes.NewForConfigOrDie(c.Config())
		services := client.CoreV1().Services("default")
		svc, err := services.Create(ctx, manyPorts(name, 1), metav1.CreateOptions{})
		if err != nil || !strings.HasPrefix(svc.Spec.ClusterIP, wantPrefix) || svc.Spec.Ports[0].NodePort/10 != wantPort/10 {
			t.Fatalf("%s: got %v and %v, want an address in %s and a port near %d", name, svc.Spec, err, wantPrefix, wantPort)
		}
		all, err := services.List(ctx, metav1.ListOptions{})
		wantRefused(t, "a list", err, "")
		for _, svc := range all.Items {
			svc.Labels = map[string]string{"start": name}
			written, err := services.Update(ctx, &svc, metav1.UpdateOptions{})
			if err != nil || written.Spec.String() != svc.Spec.String() || svc.Name == "kubernetes" && svc.Spec.ClusterIP != "10.50.0.1" {
				t.Errorf("%s: the update of %v gave %v and %v", name, svc.Spec, written.Spec, err)
			}
			_, err = client.NetworkingV1().IPAddresses().Get(ctx, svc.Spec.ClusterIP, metav1.GetOptions{})
			if err != nil && version != "1.31" {
				t.Errorf("%s: the IPAddress of %s: %v", name, svc.Name, err)
			}
		}
	}
	start("1.31", "10.50.0.0/24", "20000-20009", "first", "10.50.0.", 20000)
	start("1.37", "", "", "unchanged", "10.50.0.", 20000)
	start("1.37", "fd00:50::/112", "", "moved", "fd00:50::", 20000)
	start("1.37", "", "21000-21009", "other-ports", "fd00:50::", 21000)
}

func TestTheServersServiceCannotTakeAnAddressFromAnEarlierRange(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	start := func(clusterIPs string, test func(services corev1client.ServiceInterface)) {
		c, err := cluster.Start(ctx, cluster.Options{DataDir: dir, Controllers: []string{"none"}, Ranges: rangesOf(t, clusterIPs, "")})
		if err != nil {
			t.Fatal(err)
		}
		defer func() { wantRefused(t, "closing", c.Close(), "") }()
		test(kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Services("default"))
	}
	start("10.50.0.0/24,fd00:50::/112", func(services corev1client.ServiceInterface) {
		holder := manyPorts("holder", 1)
		holder.Spec.ClusterIP = "fd00:50::1"
		_, err := services.Create(ctx, holder, metav1.CreateOptions{})
		wantRefused(t, "the first holder", err, "")
	})
	start("fd00:50::/112,10.50.0.0/24", func(services corev1client.ServiceInterface) {
		_, err := services.Patch(ctx, "kubernetes", types.MergePatchType,
			[]byte(`{"spec": {"ipFamilyPolicy": "PreferDualStack", "clusterIPs": ["10.50.0.1", "fd00:50::1"]}}`), metav1.PatchOptions{})
		wantRefused(t, "a second holder", err, "spec.clusterIPs")
	})
}

func TestAnAliasHidesItsInternalPolicyAndKeepsItsManagers(t *testing.T) {
	runWithRanges(t, "", func(t *testing.T, c *clustertest.Cluster) {
		manifest := []byte(service("alias", "type: ExternalName, externalName: example.com, internalTrafficPolicy: Local"))
		services := c.Client.CoreV1().Services("default")
		want := func(step string, managers int, svc *corev1.Service, err error) {
			t.Helper()
			if err != nil {
				t.Fatal(step, err)
			}
			got := 0
			for _, entry := range svc.ManagedFields {
				got += strings.Count(entry.FieldsV1.String(), "f:internalTrafficPolicy")
			}
			if got != managers || svc.Spec.InternalTrafficPolicy != nil {
				t.Errorf("%s: the policy is %v with %d managers, want none with %d", step, svc.Spec.InternalTrafficPolicy, got, managers)
			}
		}
		for i, manager := range []string{"first", "second"} {
			svc, err := services.Patch(t.Context(), "alias", types.ApplyYAMLPatchType, manifest, metav1.PatchOptions{FieldManager: manager})
			want(manager, i+1, svc, err)
		}
		listed := clustertest.List[*corev1.Service](c, "!component")[0]
		want("list", 2, listed, nil)
		updated, err := services.Update(t.Context(), listed, metav1.UpdateOptions{})
		want("update", 0, updated, err)
	})
}
