package extension_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	servicev1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// echo greets the user in a tunnel, and then sends back all that comes.
func echo(w http.ResponseWriter, req *http.Request) {
	if req.Header.Get("Upgrade") == "" {
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n",
		req.Header.Get("X-Remote-User"), ": ")
	_, _ = io.Copy(conn, buffered)
}

// An in-process request has no connection to take over, so this cluster listens, outside a bubble.
func TestProxyTunnelsAnUpgrade(t *testing.T) {
	pipes := clustertest.NewPipes()
	backend := &httptest.Server{Listener: pipes, Config: &http.Server{Handler: http.HandlerFunc(echo)}}
	backend.StartTLS()
	defer backend.Close()
	c, err := cluster.Start(t.Context(), cluster.Options{
		Listen: cluster.AnyLocalPort, Controllers: []string{"none"},
		Dial: func(ctx context.Context, _, _ string) (net.Conn, error) { return pipes.DialContext(ctx) },
	})
	must(t, err)
	defer c.Close()

	config := c.Config()
	config.NextProtos = []string{"http/1.1"}
	for path, manifest := range map[string]string{
		"/api/v1/namespaces/default/services": `{apiVersion: v1, kind: Service, metadata: {name: meter}, spec: {type: ExternalName, externalName: meter.test}}`,
		apiServices: `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.meter.example.com}, spec: {group: meter.example.com,
  version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {namespace: default, name: meter}, insecureSkipTLSVerify: true}}`,
	} {
		must(t, kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Post().AbsPath(path).
			SetHeader("Content-Type", runtime.ContentTypeYAML).Body([]byte(manifest)).Do(t.Context()).Error())
	}
	events, err := dynamic.NewForConfigOrDie(config).Resource(
		servicev1.SchemeGroupVersion.WithResource("apiservices")).Watch(t.Context(), metav1.ListOptions{})
	must(t, err)
	defer events.Stop()
	for event := range events.ResultChan() {
		if strings.Contains(fmt.Sprint(event.Object), "all checks passed") {
			break
		}
	}

	client, err := rest.HTTPClientFor(config)
	must(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+meterV1+"/readings/a/attach", nil)
	must(t, err)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	response, err := client.Do(req)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the answer is %s", response.Status)
	}
	const greeted = "setpoint-admin: hello"
	fmt.Fprint(response.Body.(io.Writer), "hello")
	heard, err := io.ReadAll(io.LimitReader(response.Body, int64(len(greeted))))
	must(t, err)
	want(t, "the echo", string(heard), greeted)

	must(t, c.Close())
	_, _ = io.Copy(io.Discard, response.Body) // returns only if Close has ended the tunnel
}
