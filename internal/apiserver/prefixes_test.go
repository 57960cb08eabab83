package apiserver_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/app/cluster"
)

// A CRD can have the name of any built-in resource whose group has a dot.
func TestCustomResourcesNeverMixWithBuiltInOnes(t *testing.T) {
	onFolder(t, cluster.Options{Nodes: 1}, func(t *testing.T, c *restartable) {
		c.advance(time.Second)
		var namesakes []servedResource
		for _, r := range c.served {
			if strings.Contains(r.version.Group, ".") && !strings.Contains(r.Name, "/") && r.version.Version == "v1" {
				namesakes = append(namesakes, r)
				c.create(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
					metadata: {name: %[1]s.%[2]s, annotations: {api-approved.kubernetes.io: unapproved}},
					spec: {group: %[2]s, scope: %[4]s, names: {plural: %[1]s, kind: %[3]s},
						versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`,
					r.Name, r.version.Group, r.Kind, map[bool]string{true: "Namespaced", false: "Cluster"}[r.Namespaced]))
			}
		}
		c.advance(time.Second)
		custom := func(r servedResource) string { r.version.Version = "v1beta1"; return r.path("default") }
		for _, r := range namesakes {
			c.mustSend(http.MethodPost, custom(r), runtime.ContentTypeJSON,
				fmt.Appendf(nil, `{"apiVersion": "%s/v1beta1", "kind": %q, "metadata": {"name": "custom"}}`, r.version.Group, r.Kind))
		}
		c.advance(time.Second)
		c.restartInTime()
		for _, r := range namesakes {
			if got := c.names(custom(r)); !slices.Equal(got, []string{"custom"}) {
				t.Errorf("%s has %v", custom(r), got)
			}
			if slices.Contains(r.Verbs, "list") && slices.Contains(c.names(r.path("")), "custom") {
				t.Errorf("%s has the custom object", r.path(""))
			}
		}
		c.mustSend(http.MethodDelete, crdsPath+"/apiservices.apiregistration.k8s.io", "", nil)
		c.advance(time.Second)
		if left := c.names(crdsPath); len(left) != len(namesakes)-1 {
			t.Errorf("%d of %d CRDs are left after one was deleted", len(left), len(namesakes))
		}
		c.get("/apis/apiregistration.k8s.io/v1/apiservices/v1.apps")
	})
}

// The first release crashed as it stored a custom resource among the APIServices, and then refused its own folder.
// The files are what it left. They must never be made anew, and their keys guard nothing.
func TestAFolderWithAMisplacedCustomResourceOpens(t *testing.T) {
	dir := t.TempDir()
	files, err := filepath.Glob("testdata/misplaced/*.gz")
	must(t, err)
	for _, name := range files {
		packed, err := os.ReadFile(name)
		must(t, err)
		unpacker, err := gzip.NewReader(strings.NewReader(string(packed)))
		must(t, err)
		content, err := io.ReadAll(unpacker)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, strings.TrimSuffix(filepath.Base(name), ".gz")), content, 0o600))
	}
	onFolder(t, cluster.Options{DataDir: dir, Controllers: []string{"none"}}, func(t *testing.T, c *restartable) {
		for range 2 {
			c.get("/api/v1/namespaces/default/configmaps/kept")
			if spec := c.asJSON(c.get("/apis/apiregistration.k8s.io/v9/apiservices/x").Object["spec"]); string(spec) != `{"size":3}` {
				t.Errorf("the custom resource has the spec %s", spec)
			}
			answer, _ := c.send(http.MethodGet, "/apis/apiregistration.k8s.io/v1/apiservices/x", "", nil)
			if !strings.Contains(string(answer), `"NotFound"`) {
				t.Errorf("as an APIService it is %s", answer)
			}
			c.restart()
		}
	})
}
