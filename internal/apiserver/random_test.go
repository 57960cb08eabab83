package apiserver_test

import (
	"encoding/json"
	"math/rand"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// plausibleWords get random objects past the first checks of a rule and into its branches.
var plausibleWords = strings.Fields(`a a b example.com/a 10.0.0.1 10.0.0.0/8 ::1 / 10% * true v1 default
	TCP Always Never OnFailure RollingUpdate Recreate Indexed In Exists NoSchedule Localhost NodePort LoadBalancer ExternalName
	ClientIP Local IPv4 Resource Pods Object Utilization ReadWriteOnce Prefix Container Fail ServiceAccount ClusterRole cpu True`)

func newFiller(seed int64) *randfill.Filler {
	return randfill.New().RandSource(rand.NewSource(seed)).NilChance(0.3+0.1*float64(seed%6)).NumElements(0, 2).MaxDepth(14).Funcs(
		func(s *string, c randfill.Continue) { *s = plausibleWords[c.Intn(len(plausibleWords))] },
		func(n *int32, c randfill.Continue) { *n = []int32{-1, 0, 1, 80, 1<<31 - 1}[c.Intn(5)] },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(int64(c.Intn(3000)-500), resource.DecimalSI)
		},
		func(v *intstr.IntOrString, c randfill.Continue) {
			*v = intstr.Parse([]string{"0", "1", "-1", "50%", "a"}[c.Intn(5)])
		},
		func(raw *runtime.RawExtension, _ randfill.Continue) { raw.Raw = []byte("{}") },
		func(meta *metav1.ObjectMeta, _ randfill.Continue) { meta.Name = "random" },
		func(*metav1.TypeMeta, randfill.Continue) {},
	)
}

// Validation meets whatever a client leaves out, so every kind gets objects that are filled at random.
func TestRandomObjectsNeverCauseAnInternalError(t *testing.T) {
	const objectsPerKind = 60
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
		_, lists, err := c.Client.Discovery().ServerGroupsAndResources()
		must(t, err)
		for _, list := range lists {
			version, _ := schema.ParseGroupVersion(list.GroupVersion)
			for _, served := range list.APIResources {
				kind := version.WithKind(served.Kind)
				if strings.Contains(served.Name, "/") || !slices.Contains(served.Verbs, "create") || !scheme.Scheme.Recognizes(kind) {
					continue
				}
				root, namespace := "/apis", ""
				if version.Group == "" {
					root = "/api"
				}
				if served.Namespaced {
					namespace = "namespaces/default"
				}
				collection := path.Join(root, list.GroupVersion, namespace, served.Name) + "?dryRun=All"
				for seed := range int64(objectsPerKind) {
					obj, _ := scheme.Scheme.New(kind)
					newFiller(seed).Fill(obj)
					body, err := json.Marshal(obj)
					must(t, err)
					got := sendRaw(t, c, http.MethodPost, collection, runtime.ContentTypeJSON, strings.NewReader(string(body)), len(body))
					if got.code == 0 || got.code >= http.StatusInternalServerError {
						t.Errorf("%s, seed %d: got %d: %.300s", kind, seed, got.code, got.body)
						break
					}
				}
			}
		}
	})
}
