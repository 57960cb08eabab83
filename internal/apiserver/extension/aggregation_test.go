package extension_test

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

const (
	meterService = apiServices + "v1.meter.example.com"
	meterV1      = "/apis/meter.example.com/v1"
	published    = "kube-system/extension-apiserver-authentication"
)

// A meter is an aggregated server. Like a real one, it trusts only the certificate that the cluster publishes.
type meter struct {
	http.ServeMux
	trust x509.VerifyOptions
	down  chan struct{} // holds a value while it fails
}

func (m *meter) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	switch {
	case len(m.down) > 0:
		http.Error(w, "down", http.StatusInternalServerError)
	case !m.trusts(req.TLS):
		http.Error(w, "not the front proxy", http.StatusUnauthorized)
	default:
		w.Header().Set("Content-Type", "application/json")
		m.ServeMux.ServeHTTP(w, req)
	}
}

func (m *meter) trusts(connection *tls.ConnectionState) bool {
	if len(connection.PeerCertificates) == 0 {
		return false
	}
	_, err := connection.PeerCertificates[0].Verify(m.trust)
	return err == nil
}

func (m *meter) answer(path, body string) {
	m.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
}

const (
	meterPort  = `{apiVersion: v1, kind: Service, metadata: {name: meter}, spec: {ports: [{port: 443}]}}`
	meterSlice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: meter, labels: {kubernetes.io/service-name: meter}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: [{name: "", port: 8443}]}`
)

// register serves a meter and creates its APIService, but not the Service that leads to it.
func (w world) register() *meter {
	m := &meter{down: make(chan struct{}, 1)}
	m.trust = x509.VerifyOptions{Roots: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	m.trust.Roots.AppendCertsFromPEM([]byte(clustertest.Get[*corev1.ConfigMap](w.Cluster, published).Data["requestheader-client-ca-file"]))
	m.answer(meterV1, `{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"meter.example.com/v1",
  "resources":[{"name":"readings","kind":"Reading","namespaced":true,"verbs":["get"]}]}`)
	m.answer("/openapi/v3", `{"paths":{"apis/meter.example.com/v1":{"serverRelativeURL":"/openapi/v3/apis/meter.example.com/v1?hash=A"}}}`)
	m.answer("/openapi/v3"+meterV1, `{"openapi":"3.0.0"}`)
	ca, _ := w.Serve("192.0.2.1:8443", m, "meter.default.svc")
	w.Create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.meter.example.com},
  spec: {group: meter.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1,
  service: {namespace: default, name: meter}, caBundle: ` + base64.StdEncoding.EncodeToString(ca) + `}}`)
	w.Settle()
	return m
}

func (w world) aggregate() *meter {
	defer w.Settle()
	w.Create(meterPort)
	w.Create(meterSlice)
	return w.register()
}

func TestAvailabilityFollowsTheServer(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		wantDown := func(reason string) {
			t.Helper()
			w.Settle()
			want(t, "the condition", w.conditions(meterService), "Available=False/"+reason)
			want(t, "the answer", w.code(meterV1+"/readings"), http.StatusServiceUnavailable)
			want(t, "discovery", w.discovered("meter.example.com"), "v1 is down")
		}
		wantUp := func() {
			t.Helper()
			w.Settle()
			want(t, "the condition", w.conditions(meterService), "Available=True/Passed")
			want(t, "discovery", w.discovered("meter.example.com"), "v1 readings v1.Reading")
			want(t, "OpenAPI", w.text(documentURL(w, meterV1[1:])), `{"openapi":"3.0.0"}`)
		}
		m := w.register()
		wantDown("ServiceNotFound")
		w.Create(meterPort)
		wantDown("MissingEndpoints")
		w.Create(meterSlice)
		wantUp()
		m.down <- struct{}{}
		w.Advance(30 * time.Second)
		wantDown("FailedDiscoveryCheck")
		<-m.down
		w.Advance(10 * time.Second)
		wantUp()
		w.patch(meterService, types.MergePatchType, `{"spec":{"service":{"port":1}}}`)
		wantDown("ServicePortError")
		otherCA, _ := w.Serve("192.0.2.2:8443", m, "meter.default.svc")
		w.patch(meterService, types.MergePatchType,
			`{"spec":{"service":{"port":443},"caBundle":"`+base64.StdEncoding.EncodeToString(otherCA)+`"}}`)
		wantDown("FailedDiscoveryCheck")
	})
}

func TestProxySendsOnlyTheVerifiedIdentity(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		m := w.aggregate()
		m.HandleFunc(meterV1+"/readings", func(w http.ResponseWriter, req *http.Request) {
			var told []string
			for name, values := range req.Header {
				if strings.HasPrefix(name, "X-Remote-") || strings.HasPrefix(name, "Impersonate-") ||
					name == "Authorization" || name == "Sec-Websocket-Protocol" {
					told = append(told, fmt.Sprint(name, values))
				}
			}
			slices.Sort(told)
			fmt.Fprint(w, req.URL.RawQuery, told)
		})
		body, err := w.request("GET", meterV1+"/readings?limit=1").
			SetHeader("Impersonate-User", "ann").SetHeader("Impersonate-Group", "system:masters").
			SetHeader("X-Remote-User", "root").SetHeader("X-Remote-Extra-Scope", "all").SetHeader("X-Remote-Uid", "0").
			SetHeader("Authorization", "Basic c2VjcmV0").
			SetHeader("Sec-WebSocket-Protocol", "base64url.bearer.authorization.k8s.io.c2VjcmV0, chat").DoRaw(t.Context())
		must(t, err)
		want(t, "the server heard", string(body),
			"limit=1[Sec-Websocket-Protocol[chat] X-Remote-Group[system:masters system:authenticated] X-Remote-User[ann]]")

		m.Handle(meterV1+"/elsewhere", http.RedirectHandler(meterV1, http.StatusFound))
		want(t, "the answer to a redirect", w.code(meterV1+"/elsewhere"), http.StatusServiceUnavailable)
	})
}

func TestProxyStreamsAWatchUntilTheClusterCloses(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		w.aggregate().HandleFunc(meterV1+"/readings", func(w http.ResponseWriter, req *http.Request) {
			for {
				fmt.Fprintln(w, "tick")
				w.(http.Flusher).Flush()
				select {
				case <-req.Context().Done():
					return
				case <-time.After(5 * time.Minute):
				}
			}
		})
		stream, err := w.request("GET", meterV1+"/readings?watch=true").Stream(t.Context())
		must(t, err)
		defer stream.Close()
		lines, start := bufio.NewScanner(stream), time.Now()
		for i := range 2 {
			want(t, "a line comes", lines.Scan(), true)
			want(t, "its time", time.Since(start), time.Duration(i)*5*time.Minute)
		}
		must(t, w.Close())
		want(t, "a line comes after the end", lines.Scan(), false)
	})
}

func TestDeadServerHoldsANamespace(t *testing.T) {
	for name, remedy := range map[string]func(world, *meter){
		"until it returns":    func(_ world, m *meter) { <-m.down },
		"until it is removed": func(w world, _ *meter) { must(w.t, w.request("DELETE", meterService).Do(w.t.Context()).Error()) },
	} {
		t.Run(name, func(t *testing.T) {
			control(t, func(t *testing.T, w world) {
				m := w.aggregate()
				m.down <- struct{}{}
				w.Advance(30 * time.Second)
				w.Delete(w.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: demo}}`))
				w.Advance(30 * time.Second)
				if status := w.field("/api/v1/namespaces/demo", "status"); !strings.Contains(status, "meter.example.com/v1") {
					t.Errorf("the namespace does not say what holds it: %s", status)
				}
				remedy(w, m)
				w.Advance(30 * time.Second)
				want(t, "the namespace exists", w.exists("/api/v1/namespaces/demo"), false)
			})
		})
	}
}

func TestEveryClusterDescribesItself(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		want(t, "a built-in APIService", w.conditions(apiServices+"v1.apps"), "Available=True/Local")
		groups := read[metav1.APIGroupList](w, "/apis").Groups
		want(t, "the first groups", groups[0].Name+" "+groups[1].Name, "apiregistration.k8s.io apps")
		paths := read[metav1.RootPaths](w, "/").Paths
		for _, path := range []string{
			"/api/v1", "/apis/", "/apis/apps", "/apis/apiextensions.k8s.io/v1", "/livez/ping", "/readyz/etcd", "/metrics", "/openapi/v3",
		} {
			want(t, path+" is listed", slices.Contains(paths, path), true)
			want(t, path, w.code(path), http.StatusOK)
		}
		for path, document := range read[handler3.OpenAPIV3Discovery](w, "/openapi/v3").Paths {
			want(t, "the document of "+path, w.code(document.ServerRelativeURL), http.StatusOK)
		}
		want(t, "requests are counted", strings.Contains(w.text("/metrics"), "apiserver_request_total{"), true)
		for _, path := range []string{
			"/nothing", "/apis/nothing", "/apis/apps/v9", "/apis/apps/v9/things", "/openapi/v3/", "/openapi/v3/apis/a/b/c",
		} {
			want(t, path, w.code(path), http.StatusNotFound)
		}

		original := clustertest.Get[*corev1.ConfigMap](w.Cluster, published)
		for _, spoil := range []func(){
			func() { clustertest.Edit(w.Cluster, published, func(m *corev1.ConfigMap) { m.Data = nil }) },
			func() { w.Delete(original) },
		} {
			spoil()
			w.Settle()
			want(t, "the published data", fmt.Sprint(clustertest.Get[*corev1.ConfigMap](w.Cluster, published).Data),
				fmt.Sprint(original.Data))
		}
	})
}

func TestWhatOthersPublishForAggregatedServersIsKept(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		const authorities, names = "requestheader-client-ca-file", "requestheader-allowed-names"
		own := clustertest.Get[*corev1.ConfigMap](w.Cluster, published).Data
		other, _ := w.Serve("192.0.2.2:8443", http.NotFoundHandler())
		clustertest.Edit(w.Cluster, published, func(m *corev1.ConfigMap) {
			m.Data[authorities], m.Data[names] = string(other)+"no certificate\n"+string(other), `["gateway"]`
		})
		w.Settle()
		data := clustertest.Get[*corev1.ConfigMap](w.Cluster, published).Data
		want(t, "the authorities", data[authorities], string(other)+own[authorities])
		want(t, "the names", data[names], `["gateway",`+own[names][1:])
	})
}

func TestOpenAPIV2HasWhatAnAggregatedServerSaysOfItsOwnPaths(t *testing.T) {
	serve(t, func(t *testing.T, w world) {
		w.aggregate().answer("/openapi/v2", `{"swagger":"2.0","definitions":{"meter.Reading":{"type":"object"}},"paths":{
  "`+meterV1+`/readings":{"get":{"responses":{"200":{"description":"OK","schema":{"$ref":"#/definitions/meter.Reading"}}}}},
  "/apis/foreign.example.com/v1/things":{}}}`)
		w.Advance(30 * time.Second)
		document := w.text("/openapi/v2")
		want(t, "its definition is there", strings.Contains(document, `"meter.Reading":`), true)
		want(t, "a foreign path is there", strings.Contains(document, "foreign.example.com"), false)
		must(t, w.request("DELETE", meterService).Do(t.Context()).Error())
		want(t, "it stays without the server", strings.Contains(w.text("/openapi/v2"), "meter.Reading"), false)
	})
}
