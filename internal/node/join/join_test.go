package join

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startCluster starts a cluster on loopback, and returns an admin's client and the configuration of a bootstrap token.
func startCluster(t *testing.T) (*clustertest.API, *rest.Config) {
	t.Helper()
	running, err := cluster.Start(t.Context(), cluster.Options{Listen: cluster.AnyLocalPort})
	must(t, err)
	t.Cleanup(func() { must(t, running.Close()) })
	admin := clustertest.Visit(t, running.Config())
	token, err := NewToken(t.Context(), admin.Client.CoreV1(), time.Hour)
	must(t, err)
	file, err := Kubeconfig(running.Config().Host, running.Config().CAData, token)
	must(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(file)
	must(t, err)
	return admin, config
}

func TestATokenIsNeededOncePerCluster(t *testing.T) {
	credential := Credential{Node: "a", File: filepath.Join(t.TempDir(), "node.pem")}
	for range 2 {
		_, bootstrap := startCluster(t)
		expired := rest.AnonymousClientConfig(bootstrap)
		expired.BearerToken = "abcdef.0123456789abcdef"
		if _, err := credential.Obtain(t.Context(), expired); err == nil || !strings.Contains(err.Error(), "setpoint token") {
			t.Errorf("with a bad token: got %v", err)
		}
		_, err := credential.Obtain(t.Context(), bootstrap)
		must(t, err)
		own, err := credential.Obtain(t.Context(), expired)
		must(t, err)
		_, err = kubernetes.NewForConfigOrDie(own).CoreV1().Nodes().Create(t.Context(),
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, metav1.CreateOptions{})
		must(t, err)

		must(t, credential.request(t.Context(), own)) // a renewal
		if err := (Credential{Node: "b", File: credential.File}).request(t.Context(), own); err == nil ||
			!strings.Contains(err.Error(), "CN=system:node:a") {
			t.Errorf("for another node's certificate: got %v", err)
		}
	}
}

func TestTheServerKnowsANodeByItsCertificate(t *testing.T) {
	admin, bootstrap := startCluster(t)
	_, otherCluster := startCluster(t)
	admin.Create(`{apiVersion: v1, kind: Pod, metadata: {name: p},
	  spec: {nodeName: a, tolerations: [{operator: Exists}], containers: [{name: c, image: i}]}}`)
	admin.Create(`{apiVersion: v1, kind: Node, metadata: {name: a}}`)
	for _, test := range []struct {
		node string
		of   *rest.Config
		want string
	}{
		{"a", bootstrap, "system:setpoint:apiserver asks for /containerLogs/" + admin.Namespace + "/p/c?tailLines=1"},
		{"b", bootstrap, `what answers is "system:node:b"`},
		{"a", otherCluster, "not a node of this cluster"},
	} {
		credential := Credential{Node: test.node, File: filepath.Join(t.TempDir(), "node.pem")}
		must(t, credential.request(t.Context(), test.of))
		certificate, err := tls.LoadX509KeyPair(credential.File, credential.File)
		must(t, err)
		endpoint := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.WriteString(w, req.TLS.PeerCertificates[0].Subject.CommonName+" asks for "+req.URL.String())
		}))
		endpoint.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAnyClientCert}
		endpoint.StartTLS()
		clustertest.Edit(admin, "a", func(node *corev1.Node) {
			node.Annotations = map[string]string{"setpoint.dev/endpoint": endpoint.Listener.Addr().String()}
		})
		result := admin.Client.CoreV1().Pods(admin.Namespace).GetLogs("p",
			&corev1.PodLogOptions{TailLines: new(int64(1))}).Do(t.Context())
		if got, _ := result.Raw(); !strings.Contains(string(got), test.want) &&
			(result.Error() == nil || !strings.Contains(result.Error().Error(), test.want)) {
			t.Errorf("got %q and %v, want %q", got, result.Error(), test.want)
		}
		endpoint.Close()
	}
}
