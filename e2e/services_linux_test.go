package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

func rollingUpdate(t *testing.T, c testNamespace) {
	// As on any cluster, a server must keep serving until its endpoint has been removed.
	c.create(deploymentOf("web", 3, "", webServer+", lifecycle: {preStop: {sleep: {seconds: 5}}}"),
		serviceOf("web", ""), podOf("client", "", ""))
	old := clustertest.AwaitCount(c, "app=web", 3, serving)
	c.ready("client")
	c.awaitIn("client", "wget -qO- web | cut -c-4", "web-")
	asking := c.start("setpoint", "kubectl", "--namespace", c.Namespace, "exec", "client", "--", "sh", "-c",
		"until [ -e /tmp/enough ]; do wget -qO- web 2>&1 || echo failed; usleep 10000; done")
	answered := func(pods []*corev1.Pod) {
		for _, pod := range pods {
			until(t, pod.Name+" answered", func(context.Context) bool {
				return strings.Contains(asking.stdout.String(), pod.Name)
			})
		}
	}
	answered(old)
	c.kubectl(`set image deployment/web "main=$1"`, machinetest.OtherImage)
	answered(clustertest.AwaitCount(c, "app=web", 3, serving, func(pod *corev1.Pod) bool {
		return pod.Spec.Containers[0].Image == machinetest.OtherImage
	}))
	c.in("client", "touch /tmp/enough")
	_, err := asking.exitCode(patience)
	must(t, err)
	answers := strings.Split(strings.TrimSpace(asking.stdout.String()), "\n")
	for i, answer := range answers {
		if !strings.HasPrefix(answer, "web-") {
			t.Errorf("request %d of %d got %q", i, len(answers), answer)
		}
	}
	t.Logf("%d requests", len(answers))
}

func (c testNamespace) awaitAnswer(address, want string) {
	c.t.Helper()
	until(c.t, address+" answered "+want, func(context.Context) bool {
		answer, _ := c.get(address)
		return strings.HasPrefix(answer, want)
	})
}

func serviceTypes(t *testing.T, c testNamespace) {
	c.create(podOf("one", "", strings.Replace(webServer, "8080}", "8080, hostPort: 18080}, {containerPort: 53, "+
		"hostPort: 53, protocol: UDP}", 1)), serviceOf("one", "type: NodePort, externalIPs: [10.200.0.99]"),
		deploymentOf("sticky", 2, "", webServer), serviceOf("sticky", "sessionAffinity: ClientIP"), serviceOf("empty", ""),
		`{apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: one.`+
			c.Namespace+`.svc.cluster.local}}`,
		podOf("host", "hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet", ""))
	c.ready("one")
	one := clustertest.Get[*corev1.Service](c, "one").Spec
	for _, address := range []string{
		one.ClusterIP, fmt.Sprintf("%s:%d", c.IP, one.Ports[0].NodePort), "10.200.0.99", c.IP + ":18080",
	} {
		c.awaitAnswer(address, "one")
		expect(t, "the answer to itself at "+address, c.in("one", "wget -qO- "+address), "one")
	}
	c.awaitIn("host", "wget -qO- alias", "one")

	// The kernel applies all rules or none, so an answer here also shows that the rules for SCTP are valid.
	c.create(`{apiVersion: v1, kind: Service, metadata: {name: picky},
	  spec: {type: LoadBalancer, selector: {app: one}, loadBalancerSourceRanges: [10.64.0.0/11],
	  externalTrafficPolicy: Local, sessionAffinity: ClientIP, ports: [{name: a, port: 80, targetPort: 8080},
	  {name: b, port: 80, protocol: SCTP}]}}`)
	balancer := clustertest.Await(c, "picky", func(s *corev1.Service) bool {
		return len(s.Status.LoadBalancer.Ingress) > 0
	}).Status.LoadBalancer.Ingress[0].IP
	c.awaitIn("one", "wget -qO- "+balancer, "one")

	clustertest.AwaitCount(c, "app=sticky", 2, serving)
	c.awaitIn("one", "wget -qO- sticky | cut -c-6", "sticky")
	expect(t, "servers that one client meets",
		sets.New(strings.Fields(c.in("one", "for i in $(seq 20); do wget -qO- sticky; done"))...).Len(), 1)

	for _, address := range []string{clustertest.Get[*corev1.Service](c, "empty").Spec.ClusterIP, one.ClusterIP + ":81"} {
		if _, err := c.get(address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("%s: got %v, want a refusal", address, err)
		}
	}
	expectText(t, "a Service without endpoints", c.in("one", "wget -qO- empty || true"), "Connection refused")
}

// One socket keeps sending, so only the agent can end its flow to a backend that is gone.
func udpFlow(t *testing.T, c testNamespace) {
	c.create(`{apiVersion: v1, kind: Service, metadata: {name: udp}, spec: {ports: [{port: 514, protocol: UDP}]}}`,
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: udp, labels: {kubernetes.io/service-name: udp}},
		  addressType: IPv4, endpoints: [{addresses: [`+c.IP+`]}]}`)
	client, err := c.ListenUDP()
	must(t, err)
	defer client.Close()
	service := &net.UDPAddr{IP: net.ParseIP(clustertest.Get[*corev1.Service](c, "udp").Spec.ClusterIP), Port: 514}
	for _, which := range []string{"first", "second"} {
		backend, err := c.ListenUDP()
		must(t, err)
		defer backend.Close()
		clustertest.Edit(c, "udp", func(slice *discoveryv1.EndpointSlice) {
			slice.Ports = []discoveryv1.EndpointPort{
				{Protocol: new(corev1.ProtocolUDP), Port: new(int32(backend.LocalAddr().(*net.UDPAddr).Port))},
			}
		})
		until(t, "the "+which+" backend got a packet", func(context.Context) bool {
			_, _ = client.WriteTo([]byte("x"), service) // it is refused at first
			must(t, backend.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
			n, _ := backend.Read(make([]byte, 1))
			return n == 1
		})
	}
}

// The image has no TLS that could check a certificate, so the Pod gets the machine's kubectl.
func apiFromPod(t *testing.T, c testNamespace) {
	c.create(podOf("operator", "volumes: [{name: usr, hostPath: {path: /usr}}, {name: bin, hostPath: {path: "+binFolder+"}}]",
		"volumeMounts: [{name: bin, mountPath: /host, readOnly: true}, {name: usr, mountPath: /usr, readOnly: true}]"))
	c.ready("operator")
	const whoAmI = `for d in lib lib64; do ln -sfn usr/$d /$d; done; s=/var/run/secrets/kubernetes.io/serviceaccount
		for server in $KUBERNETES_SERVICE_HOST kubernetes.default.svc; do
		  /host/setpoint kubectl auth whoami -o 'jsonpath={.status.userInfo.username} ' --server https://$server ` +
		`--certificate-authority $s/ca.crt --token $(cat $s/token)
		done`
	account := "system:serviceaccount:" + c.Namespace + ":default"
	expect(t, "the user", c.in("operator", whoAmI), account+" "+account)
}
