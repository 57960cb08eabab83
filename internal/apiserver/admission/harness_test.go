package admission_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type cluster = clustertest.Cluster

// run gives a test the default plugins, and no controller but the one that makes default accounts.
func run(t *testing.T, test func(*testing.T, *cluster)) {
	t.Helper()
	runWith(t, admission.Config{}, test)
}

func runWith(t *testing.T, config admission.Config, test func(*testing.T, *cluster)) {
	t.Helper()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"serviceaccount"}, Admission: config}, test)
}

// pod is a manifest with one container. The arguments are further fields.
func pod(metadata, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {%s}, spec: {containers: [{name: a, image: one, %s}], %s}}`,
		metadata, container, spec)
}

func createPod(c *cluster, metadata, spec, container string) *corev1.Pod {
	created := c.Create(pod(metadata, spec, container))
	return clustertest.Get[*corev1.Pod](c, created.GetNamespace()+"/"+created.GetName())
}

func configMap(metadata string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {%s}}`, metadata)
}

func namespace(name, labels string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}}`, name, labels)
}

func claim(name, size, spec string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}, %s}}`, name, size, spec)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func wantRefused(t *testing.T, c *cluster, manifest, text string) {
	t.Helper()
	_, err := c.TryCreate(manifest)
	wantError(t, err, text)
}

// wantYAML compares a value with the YAML that describes it.
func wantYAML[T any](t *testing.T, got T, want string) {
	t.Helper()
	var wanted T
	must(t, yaml.UnmarshalStrict([]byte(want), &wanted))
	gotText, err := yaml.Marshal(got)
	must(t, err)
	wantText, err := yaml.Marshal(wanted)
	must(t, err)
	if string(gotText) != string(wantText) {
		t.Errorf("got\n%swant\n%s", gotText, wantText)
	}
}

var dryRun = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

func parse[T any](t *testing.T, manifest string) *T {
	t.Helper()
	obj := new(T)
	must(t, yaml.UnmarshalStrict([]byte(manifest), obj))
	return obj
}

// warnings collects what the server warns a client of.
type warnings struct {
	mu    sync.Mutex
	heard []string
}

func (w *warnings) HandleWarningHeader(_ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heard = append(w.heard, text)
}

// warningsOf creates an object of the core group, and returns the warnings that come back.
func warningsOf(t *testing.T, c *cluster, path, manifest string) string {
	t.Helper()
	config, told := c.Config(), &warnings{}
	config.WarningHandler = told
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	must(t, client.CoreV1().RESTClient().Verb(http.MethodPost).Suffix(path).
		SetHeader("Content-Type", "application/yaml").Body([]byte("---\n"+manifest)).Do(t.Context()).Error())
	return strings.Join(told.heard, "\n")
}
