package apiserver_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type rawAnswer struct {
	code   int
	header http.Header
	body   string
}

// sendRaw makes a request as an administrator, with no client library in between.
func sendRaw(t *testing.T, c *clustertest.Cluster, method, path, contentType string, body io.Reader, length int) rawAnswer {
	config := c.Config()
	req, err := http.NewRequestWithContext(t.Context(), method, config.Host+path, body)
	must(t, err)
	req.Header.Set("Content-Type", contentType)
	req.ContentLength = int64(length)
	response, err := config.Transport.RoundTrip(req)
	if err != nil {
		return rawAnswer{body: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return rawAnswer{response.StatusCode, response.Header, string(text)}
}

func TestBadInputIsTheClientsFault(t *testing.T) {
	const (
		configMaps = "/api/v1/namespaces/default/configmaps"
		pods       = "/api/v1/namespaces/default/pods"
		deployment = "/apis/apps/v1/namespaces/default/deployments/web"
		applied    = deployment + "?fieldManager=test"

		json, yaml              = "application/json", "application/yaml"
		apply, jsonPatch        = "application/apply-patch+yaml", "application/json-patch+json"
		mergePatch, strategic   = "application/merge-patch+json", "application/strategic-merge-patch+json"
		deploymentHead, podHead = "apiVersion: apps/v1\nkind: Deployment\n",
			`{"metadata":{"name":"p"},"spec":{"containers":[{"name":"c","image":"i",`
	)
	laughs := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		laughs += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	wideAliases := "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a, ", 100_000) + "]"
	nested := strings.Repeat("[", 1<<20)
	doubling := `[{"op":"add","path":"/x","value":{"a":"` + strings.Repeat("x", 1000) + `"}}`
	for i := range 60 {
		doubling += fmt.Sprintf(`,{"op":"copy","from":"/x","path":"/x/%d"}`, i)
	}

	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(web)
		revision := c.Revision()
		for name, tc := range map[string]struct {
			method, path, contentType, body string
			want                            int
		}{
			"a body over the limit":   {"POST", configMaps, json, strings.Repeat(" ", 3<<20+1), 413},
			"YAML over the limit":     {"POST", configMaps, yaml, strings.Repeat("#", 3<<20+1), 413},
			"nested JSON":             {"POST", configMaps, json, `{"data":` + nested, 400},
			"nested YAML":             {"POST", configMaps, yaml, "data: " + nested, 400},
			"a nested patch":          {"PATCH", deployment, mergePatch, `{"spec":` + nested, 400},
			"nested aliases":          {"POST", configMaps, yaml, laughs, 413},
			"wide aliases":            {"POST", configMaps, yaml, wideAliases, 413},
			"wide aliases, applied":   {"PATCH", applied, apply, wideAliases, 413},
			"wide aliases as options": {"DELETE", deployment, yaml, wideAliases, 413},
			"an alias of itself":      {"POST", configMaps, yaml, "a: &a [*a]", 413},
			"a doubling patch":        {"PATCH", deployment, jsonPatch, doubling + "]", 422},
			"a huge quantity": {
				"POST", pods, json, podHead + `"resources":{"limits":{"cpu":"1e2000000000"},"requests":{"cpu":1}}}]}}`, 400,
			},
			"a tiny quantity":      {"POST", pods, json, podHead + `"resources":{"limits":{"cpu":"1e-2000000000"}}}]}}`, 400},
			"a bare huge quantity": {"POST", pods, json, podHead + `"resources":{"limits":{"cpu":1e-2000000000}}}]}}`, 400},
			"a tiny quantity, patched": {"PATCH", deployment, jsonPatch,
				`[{"op":"add","path":"/spec/template/spec/containers/0/resources/limits","value":{"cpu":"1e-2000000000"}}]`, 422},
			"a tiny quantity, applied": {
				"PATCH", applied, apply, deploymentHead + "spec: {template: {spec: {overhead: {cpu: '1e-2000000000'}}}}", 400,
			},
			"a hash that looks like one": {
				"PATCH", deployment + "?dryRun=All", mergePatch, `{"metadata":{"labels":{"commit":"1e543210"}}}`, 200,
			},
			"bad protobuf":         {"POST", configMaps, "application/vnd.kubernetes.protobuf", "k8s\x00\xff\xff\xff", 400},
			"an unknown encoding":  {"POST", configMaps, "text/plain", "hello", 415},
			"no body":              {"POST", configMaps, json, "", 400},
			"null":                 {"POST", configMaps, json, "null", 422},
			"a version on create":  {"POST", configMaps, json, `{"metadata":{"name":"a","resourceVersion":"1"}}`, 400},
			"a version of letters": {"PATCH", deployment, mergePatch, `{"metadata":{"resourceVersion":"abc"}}`, 400},
			"a list from letters":  {"GET", configMaps + "?resourceVersion=abc", "", "", 400},
			"a get from letters":   {"GET", deployment + "?resourceVersion=abc", "", "", 400},
			"a watch from letters": {"GET", configMaps + "?watch=1&resourceVersion=abc", "", "", 400},
			"a list beyond all":    {"GET", configMaps + "?limit=1&resourceVersion=18446744073709551615", "", "", 504},
			"a bad continue token": {"GET", configMaps + "?continue=abc", "", "", 400},
			"a bad selector":       {"GET", configMaps + "?labelSelector=a%20b", "", "", 400},
			"a long set": {
				"GET", configMaps + "?labelSelector=a%20in%20(" + strings.Repeat("b,%20", 1000) + "),c/d", "", "", 200,
			},
			"an unknown field to pick": {"GET", configMaps + "?fieldSelector=a=b", "", "", 400},
			"a dot for a namespace":    {"GET", "/api/v1/namespaces/%2E/configmaps", "", "", 400},
			"a missing merge key": {
				"PATCH", deployment, strategic, `{"spec":{"template":{"spec":{"containers":[{"image":"x"}]}}}}`, 400,
			},
			"an unknown directive":       {"PATCH", deployment, strategic, `{"spec":{"$patch":"what"}}`, 400},
			"an object as a key to keep": {"PATCH", deployment, strategic, `{"$retainKeys":[{}]}`, 400},
			"a watch of nothing":         {"GET", "/api/v1/watch", "", "", 404},
			"a write to the version":     {"POST", "/version", json, "{}", 405},
			"applying the wrong type":    {"PATCH", applied, apply, deploymentHead + "spec: {replicas: many}", 400},
			"applying an unknown":        {"PATCH", applied, apply, deploymentHead + "spec: {what: 1}", 400},
			"applying a bad quantity": {
				"PATCH", applied, apply, deploymentHead +
					"spec: {template: {spec: {containers: [{name: a, resources: {limits: {cpu: lots}}}]}}}", 400,
			},
		} {
			got := sendRaw(t, c, tc.method, tc.path, tc.contentType, strings.NewReader(tc.body), len(tc.body))
			if got.code != tc.want {
				t.Errorf("%s: got %d, want %d: %.300s", name, got.code, tc.want, got.body)
			}
		}
		if c.Revision() != revision {
			t.Error("something was stored")
		}
	})
}

func TestYAMLAsPeopleSaveIt(t *testing.T) {
	const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels: &same {k: v}\ndata: *same\n"
	for name, body := range map[string]string{
		"with aliases":           manifest,
		"with CRLF":              strings.ReplaceAll(manifest, "\n", "\r\n"),
		"with a byte-order mark": "\ufeff" + manifest,
		"with comments":          "# a & b * c\n---\n" + manifest + "# end\n---\n",
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, func(t *testing.T, c *clustertest.Cluster) {
				got := sendRaw(t, c, "POST", "/api/v1/namespaces/default/configmaps",
					"application/yaml", strings.NewReader(body), len(body))
				if got.code != http.StatusCreated || clustertest.Get[*corev1.ConfigMap](c, "a").Data["k"] != "v" {
					t.Errorf("got %d: %s", got.code, got.body)
				}
			})
		})
	}
}
