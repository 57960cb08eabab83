package resources_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func service(name, spec string) string {
	return `{apiVersion: v1, kind: Service, metadata: {name: ` + name + `}, spec: {` + spec + `}}`
}

// pinned asks for one address and one node port, which no two Services can have at once.
func pinned(name string) *corev1.Service {
	return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeNodePort, ClusterIP: "10.96.0.10", Ports: []corev1.ServicePort{{Port: 80, NodePort: 30001}},
	}}
}

func wantRefused(t *testing.T, what string, err error, want string) {
	t.Helper()
	if refused(err) != want {
		t.Errorf("%s: refused %q, want %q", what, refused(err), want)
	}
}

func TestServiceHoldsItsNumbersOnlyWhileStored(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		create := func(svc *corev1.Service, dryRun ...string) error {
			_, err := c.Client.CoreV1().Services("default").Create(t.Context(), svc, metav1.CreateOptions{DryRun: dryRun})
			return err
		}
		wantRefused(t, "a dry run", create(pinned("a"), metav1.DryRunAll), "")
		wantRefused(t, "a bad name", create(pinned("A")), "metadata.name")
		if err := create(pinned("kubernetes")); !apierrors.IsAlreadyExists(err) {
			t.Errorf("a name in use: %v", err)
		}
		first := pinned("a")
		first.Finalizers = []string{"example.com/hold"}
		wantRefused(t, "after writes that kept nothing", create(first), "")

		c.Delete(first)
		wantRefused(t, "the address of a Service that is being deleted", create(pinned("b")), "spec.clusterIPs")
		_, err := c.TryCreate(service("b", `type: NodePort, ports: [{port: 1, nodePort: 30001}]`))
		wantRefused(t, "its port", err, "spec.ports[0].nodePort")
		clustertest.Edit(c, "a", func(svc *corev1.Service) { svc.Finalizers = nil })
		wantRefused(t, "once it is gone", create(pinned("b")), "")

		clustertest.Edit(c, "b", func(svc *corev1.Service) {
			svc.Spec.Type, svc.Spec.ExternalName = corev1.ServiceTypeExternalName, "example.com"
		})
		wantRefused(t, "after a change of type", create(pinned("c")), "")
		_, err = clustertest.TryEdit(c, "b", "", func(svc *corev1.Service) { svc.Spec = pinned("b").Spec })
		wantRefused(t, "a change back", err, "spec.clusterIPs")
	})
}

func TestServiceUpdatesKeepAndDropWhatWasAllocated(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(service("dns",
			`type: LoadBalancer, externalTrafficPolicy: Local, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]`))
		was := clustertest.Get[*corev1.Service](c, "dns").Spec
		if port := was.Ports[0].NodePort; port < 30086 || port != was.Ports[1].NodePort ||
			was.HealthCheckNodePort < 30086 || was.HealthCheckNodePort == port {
			t.Errorf("node ports %v, health check %d", was.Ports, was.HealthCheckNodePort)
		}
		spec := clustertest.Edit(c, "dns", func(svc *corev1.Service) {
			s := &svc.Spec
			s.ClusterIP, s.ClusterIPs, s.IPFamilies, s.IPFamilyPolicy = "", nil, nil, nil
			s.HealthCheckNodePort, s.Ports[0].NodePort, s.Ports[1].NodePort = 0, 0, 0
		}).Spec
		if spec.String() != was.String() {
			t.Errorf("left out, the values became\n%v, want\n%v", &spec, &was)
		}
		_, err := clustertest.TryEdit(c, "dns", "", func(svc *corev1.Service) {
			svc.Spec.ClusterIP, svc.Spec.HealthCheckNodePort = "10.96.0.9", 30002
		})
		wantRefused(t, "other values", err, "spec.clusterIPs[0] spec.healthCheckNodePort")

		clustertest.EditStatus(c, "dns", func(svc *corev1.Service) {
			svc.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		})
		svc := clustertest.Edit(c, "dns", func(svc *corev1.Service) { svc.Spec.Type = corev1.ServiceTypeClusterIP })
		if s := svc.Spec; s.ClusterIP != was.ClusterIP || s.Ports[0].NodePort != 0 ||
			s.HealthCheckNodePort != 0 || len(svc.Status.LoadBalancer.Ingress) > 0 {
			t.Errorf("as ClusterIP: %v", svc)
		}
		spec = clustertest.Edit(c, "dns", func(svc *corev1.Service) {
			svc.Spec.Type, svc.Spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(false)
		}).Spec
		if spec.Ports[0].NodePort != 0 {
			t.Errorf("without allocateLoadBalancerNodePorts: %v", spec.Ports)
		}
	})
}

func manyPorts(name string, count int) *corev1.Service {
	svc := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort}}
	for i := range int32(count) {
		svc.Spec.Ports = append(svc.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: i + 1})
	}
	return svc
}

// onDisk runs a cluster whose commits take long enough for writes to overlap.
func onDisk(t *testing.T, dir string, test func(client kubernetes.Interface)) {
	t.Helper()
	c, err := cluster.Start(t.Context(), cluster.Options{DataDir: dir, Controllers: []string{"none"}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	}()
	test(kubernetes.NewForConfigOrDie(c.Config()))
}

func TestConcurrentServicesFillTheRangeAcrossARestart(t *testing.T) {
	const writers, portsEach = 16, 173 // all 2768
	dir, ctx := t.TempDir(), t.Context()
	onDisk(t, dir, func(client kubernetes.Interface) {
		services := client.CoreV1().Services("default")
		var writes sync.WaitGroup
		for i := range writers {
			writes.Go(func() {
				// Half get their ports on create, and half on update.
				svc := manyPorts(fmt.Sprint("s", i), portsEach)
				if i%2 == 0 {
					svc.Spec.Type = corev1.ServiceTypeClusterIP
				}
				svc, err := services.Create(ctx, svc, metav1.CreateOptions{})
				if err == nil {
					svc.Spec.Type = corev1.ServiceTypeNodePort
					_, err = services.Update(ctx, svc, metav1.UpdateOptions{})
				}
				wantRefused(t, "a write", err, "")
			})
		}
		writes.Wait()
	})
	onDisk(t, dir, func(client kubernetes.Interface) {
		services := client.CoreV1().Services("default")
		list, err := services.List(ctx, metav1.ListOptions{FieldSelector: "spec.type=NodePort"})
		if err != nil {
			t.Fatal(err)
		}
		addresses, ports := sets.New[string](), sets.New[int32]()
		for _, svc := range list.Items {
			addresses.Insert(svc.Spec.ClusterIP)
			for _, port := range svc.Spec.Ports {
				ports.Insert(port.NodePort)
			}
		}
		if all := sets.List(ports); len(addresses) != writers ||
			len(all) != writers*portsEach || all[0] != 30000 || all[len(all)-1] != 32767 {
			t.Fatalf("%d addresses and %d ports", len(addresses), len(all))
		}
		late := manyPorts("late", 1)
		if _, err := services.Create(ctx, late, metav1.CreateOptions{}); !apierrors.IsForbidden(err) ||
			!strings.Contains(err.Error(), "range is full") {
			t.Errorf("with no port left: %v", err)
		}
		late.Spec.ClusterIP = list.Items[0].Spec.ClusterIP
		_, err = services.Create(ctx, late, metav1.CreateOptions{})
		wantRefused(t, "an address from before the restart", err, "spec.clusterIPs")
		wantRefused(t, "a delete", services.Delete(ctx, list.Items[0].Name, metav1.DeleteOptions{}), "")
		_, err = services.Create(ctx, late, metav1.CreateOptions{})
		wantRefused(t, "after the delete", err, "")
	})
}

func TestOneOfManyUpdatesGetsTheRequestedPort(t *testing.T) {
	onDisk(t, t.TempDir(), func(client kubernetes.Interface) {
		services := client.CoreV1().Services("default")
		const writers = 16
		var writes sync.WaitGroup
		start, refusals := make(chan struct{}), make([]string, writers)
		for i := range writers {
			svc, err := services.Create(t.Context(), manyPorts(fmt.Sprint("s", i), 1), metav1.CreateOptions{})
			if err != nil {
				t.Fatal(err)
			}
			svc.Spec.Ports[0].NodePort = 30001
			writes.Go(func() {
				<-start
				_, err := services.Update(t.Context(), svc, metav1.UpdateOptions{})
				refusals[i] = refused(err)
			})
		}
		close(start)
		writes.Wait()
		if slices.Sort(refusals); refusals[0] != "" || !slices.Equal(slices.Compact(refusals[1:]), []string{"spec.ports[0].nodePort"}) {
			t.Errorf("refused %q", refusals)
		}
	})
}

func TestKubernetesServiceComesBack(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		first := clustertest.Get[*corev1.Service](c, "kubernetes")
		c.Delete(first)
		if again := clustertest.Get[*corev1.Service](c, "kubernetes"); again.UID == first.UID || again.Spec.ClusterIP != "10.96.0.1" {
			t.Errorf("after a delete: %v", again)
		}
	})
}

func TestEndpointsAreDeletedWithTheirService(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		core := c.Client.CoreV1()
		wantEndpoints := func(when, name string, want bool) {
			t.Helper()
			_, err := core.Endpoints("default").Get(t.Context(), name, metav1.GetOptions{})
			if want && err != nil || !want && !apierrors.IsNotFound(err) {
				t.Errorf("%s, getting the Endpoints %s gives %v", when, name, err)
			}
		}
		for _, name := range []string{"plain", "held"} {
			c.Create(service(name, "ports: [{port: 80}]"))
			c.Create(`{apiVersion: v1, kind: Endpoints, metadata: {name: ` + name + `}}`)
		}

		dryRun := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
		if err := core.Services("default").Delete(t.Context(), "plain", dryRun); err != nil {
			t.Fatal(err)
		}
		wantEndpoints("after a dry run", "plain", true)
		c.Delete(clustertest.Get[*corev1.Service](c, "plain"))
		wantEndpoints("after a delete", "plain", false)

		c.Delete(clustertest.Edit(c, "held", func(svc *corev1.Service) { svc.Finalizers = []string{"example.com/hold"} }))
		wantEndpoints("while a finalizer holds the Service", "held", true)
		clustertest.Edit(c, "held", func(svc *corev1.Service) { svc.Finalizers = nil })
		wantEndpoints("once the finalizer is gone", "held", false)
	})
}

func TestProxiesAreRefused(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, path := range []string{"nodes/a/proxy", "namespaces/default/services/kubernetes:443/proxy/healthz"} {
			err := c.Client.CoreV1().RESTClient().Get().AbsPath("/api/v1", path).Do(t.Context()).Error()
			if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), "not supported") {
				t.Errorf("%s: %v", path, err)
			}
		}
	})
}
