//go:build unix

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// startEnvtest starts controller-runtime's own environment on Setpoint. What the API server printed can be read after stop.
func startEnvtest(
	t *testing.T, controllers string, flags map[string]string,
) (env *envtest.Environment, stop func() (printed string)) {
	dependOnBinary(t)
	install := exec.Command(filepath.Join(binFolder, "setpoint"), "envtest")
	install.Env = isolatedEnv(binFolder)
	folder, err := install.Output()
	must(t, err)
	t.Setenv("KUBEBUILDER_ASSETS", strings.TrimSpace(string(folder)))
	t.Setenv("SETPOINT_CONTROLLERS", controllers)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())

	var printed bytes.Buffer
	env = &envtest.Environment{UseExistingCluster: new(false)}
	server := env.ControlPlane.GetAPIServer()
	server.Err = &printed
	for name, value := range flags {
		server.Configure().Set(name, value)
	}
	stop = func() string {
		must(t, env.Stop())
		return printed.String()
	}
	if _, err := env.Start(); err != nil {
		t.Fatal(err, "\n", stop())
	}
	t.Cleanup(func() { stop() })
	return env, stop
}

func TestEnvtestGetsTheServerThatItAsksFor(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, 1024) // of the kind that older versions of envtest make
	must(t, err)
	keyText, err := keyutil.MarshalPrivateKeyToPEM(rsaKey)
	must(t, err)
	keyFile := filepath.Join(t.TempDir(), "sa.key")
	must(t, os.WriteFile(keyFile, keyText, 0o600))
	t.Setenv("SETPOINT_IGNORE_FLAGS", "tracing-config-file")
	env, stop := startEnvtest(t, "", map[string]string{
		"v": "4", "tracing-config-file": "a-secret",
		"service-node-port-range": "20000-20001", "service-account-signing-key-file": keyFile,
	})
	ctx, admin := t.Context(), kubernetes.NewForConfigOrDie(env.Config)

	if nodes, err := admin.CoreV1().Nodes().List(ctx, metav1.ListOptions{}); err != nil || len(nodes.Items) > 0 {
		t.Errorf("the nodes are %v, %v; want none", nodes, err)
	}
	service, err := admin.CoreV1().Services("default").Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web"},
		Spec: corev1.ServiceSpec{
			Type:      corev1.ServiceTypeNodePort,
			ClusterIP: "10.0.0.254",
			Ports:     []corev1.ServicePort{{Port: 80}},
		},
	}, metav1.CreateOptions{})
	if err != nil || service.Spec.Ports[0].NodePort/2 != 10000 {
		t.Errorf("a Service in the given ranges is %v, %v", service, err)
	}

	accounts := admin.CoreV1().ServiceAccounts("default")
	_, err = accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		metav1.CreateOptions{})
	must(t, err) // No controller runs, so it did not exist yet.
	token, err := accounts.CreateToken(ctx, "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	must(t, err)
	review, err := admin.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token.Status.Token}},
		metav1.CreateOptions{})
	if err != nil || !review.Status.Authenticated || review.Status.Audiences[0] != env.Config.Host {
		t.Errorf("the review of a token for %s is %v, %v", env.Config.Host, review, err)
	}

	ann, err := env.AddUser(envtest.User{Name: "ann"}, nil)
	must(t, err)
	if _, err := kubernetes.NewForConfigOrDie(ann.Config()).CoreV1().Pods("").List(ctx,
		metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("a user with no role got %v", err)
	}
	kubectl, err := ann.Kubectl()
	must(t, err)
	stdout, _, err := kubectl.Run("auth", "whoami", "--cache-dir", t.TempDir())
	if said, _ := io.ReadAll(stdout); err != nil || !bytes.Contains(said, []byte("ann")) {
		t.Errorf("kubectl said %q, %v", said, err)
	}

	printed := stop()
	if strings.Count(printed, "warning: ") != 2 || !strings.Contains(printed, `"--tracing-config-file" has no effect`) ||
		!strings.Contains(printed, "signed with a new key") || strings.Contains(printed, "a-secret") {
		t.Errorf("the server printed:\n%s", printed)
	}
}

func TestEnvtestKeepsObjectsWhenOnlyTheAPIServerRestarts(t *testing.T) {
	env, _ := startEnvtest(t, "", nil)
	maps := kubernetes.NewForConfigOrDie(env.Config).CoreV1().ConfigMaps("default")
	created, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}, metav1.CreateOptions{})
	must(t, err)
	server := env.ControlPlane.GetAPIServer()
	must(t, server.Stop())
	must(t, server.Start())
	admin, err := env.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, nil)
	must(t, err)
	maps = kubernetes.NewForConfigOrDie(admin.Config()).CoreV1().ConfigMaps("default")
	if kept, err := maps.Get(t.Context(), "kept", metav1.GetOptions{}); err != nil || kept.UID != created.UID {
		t.Errorf("got %v and %v", kept, err)
	}
}

func TestEnvtestWithControllers(t *testing.T) {
	env, _ := startEnvtest(t, "*", nil)
	c := clustertest.Visit(t, env.Config)
	c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: nginx}]}}}}`)
	clustertest.Await(c, "web", func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == 1 })
}
