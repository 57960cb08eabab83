package apiserver_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// numbered joins n items, each with its number in place of #.
func numbered(n int, item string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ",")
}

// The libraries would take time by the square of these requests' sizes, and go on when the client has left.
func TestWorkThatCannotBeInterruptedIsBounded(t *testing.T) {
	const (
		configMaps  = inDefault + "/configmaps"
		deployments = "/apis/apps/v1/namespaces/default/deployments"
		things      = "/apis/example.com/v1/things"
		thing       = `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"%s"%s}%s}`

		merge, strategic, jsonPatch = "application/merge-patch+json",
			"application/strategic-merge-patch+json", "application/json-patch+json"
	)
	owners := func(uid string) string {
		return `"ownerReferences":[` + numbered(400, `{"apiVersion":"v1","kind":"K","name":"#","uid":"`+uid+`"}`) + "]"
	}
	containers := func(items string) string { return `{"spec":{"template":{"spec":{"containers":[` + items + `]}}}}` }
	env := func(n int) string { return `{"name":"a","image":"i","env":[` + numbered(n, `{"name":"v#"}`) + "]}" }
	wide := "{" + numbered(50_001, `"#":""`) + "}"
	badLabels := `"labels":{` + numbered(500, `"#!":""`) + "}"

	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(web)
		c.Create(strings.NewReplacer("name: web", "name: long", "{name: a, image: one}", env(5001)).Replace(web))
		c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com},
		  spec: {group: example.com, scope: Cluster, names: {plural: things, kind: Thing}, versions: [{name: v1, served: true, storage: true,
		    schema: {openAPIV3Schema: {type: object, properties: {
		      list: {type: array, items: {type: integer}},
		      map: {type: object, additionalProperties: {type: integer}},
		      set: {type: array, x-kubernetes-list-type: set, items: {type: integer}},
		      ruled: {type: array, items: {type: integer, x-kubernetes-validations: [{rule: self < 0}]}}}}}}]}}`)
		c.Settle()
		invalidSet := configMaps + "?labelSelector=a+in+(" + numbered(500, "-#") + ")"
		if got := sendText(t, c, "GET", invalidSet, "", ""); got.code != http.StatusBadRequest || len(got.body) > 1000 {
			t.Errorf("a selector with many invalid values: got %d, and %d bytes", got.code, len(got.body))
		}
		for _, tc := range []struct {
			name, method, path, contentType, body string
			want                                  int
		}{
			{"many owners", "POST", configMaps, "", `{"metadata":{"name":"a",` + owners("#") + "}}", 201},
			{"repeated owners", "POST", configMaps, "", `{"metadata":{"name":"b",` + owners("same") + "}}", 400},
			{"a long custom list", "POST", things, "", fmt.Sprintf(thing, "a", "", `,"list":[`+numbered(25_000, "0")+"]"), 201},
			{"a small custom resource", "POST", things, "", fmt.Sprintf(thing, "small", "", ""), 201},
			{"repeated custom owners", "POST", things, "", fmt.Sprintf(thing, "b", ","+owners("same"), ""), 400},
			{"repeated custom owners, patched", "PATCH", things + "/small", jsonPatch,
				`[{"op":"add","path":"/metadata/` + strings.Replace(owners("same"), `":`, `","value":`, 1)[1:] + "}]", 400},

			{"a wide map", "POST", configMaps, "", `{"metadata":{"name":"b"},"data":` + wide + "}", 400},
			{"a wide map, merged", "PATCH", configMaps + "/a", strategic, `{"data":` + wide + "}", 400},
			{"a wide custom map", "PATCH", things + "/small", merge, `{"map":` + wide + "}", 400},
			{"a long list", "POST", configMaps, "", `{"metadata":{"name":"b","finalizers":[` + numbered(50_001, `""`) + "]}}", 400},

			{"many errors", "POST", configMaps, "", `{"metadata":{"name":"b"},"data":{` + numbered(500, `"#!":""`) + "}}", 422},
			{"many errors, patched", "PATCH", configMaps + "/a", merge, `{"data":{` + numbered(500, `"#!":""`) + "}}", 422},
			{"many errors in a status", "PATCH", inDefault + "/status", merge, `{"metadata":{` + badLabels + "}}", 422},
			{"many bad labels", "PATCH", things + "/small", merge, `{"metadata":{` + badLabels + "}}", 422},
			{"many bad items", "PATCH", things + "/small", merge, `{"list":[` + numbered(4000, `""`) + "]}", 422},
			{"many bad values", "PATCH", things + "/small", merge, `{"map":{` + numbered(4000, `"#":""`) + "}}", 422},
			{"many duplicates", "PATCH", things + "/small", merge, `{"set":[` + numbered(2000, `#,#`) + "]}", 422},
			{"many broken rules", "PATCH", things + "/small", merge, `{"ruled":[` + numbered(4000, `1`) + "]}", 422},

			{"merging with a long list", "PATCH", deployments + "/long", strategic, containers(env(1)), 413},
			{"merging beside a long list", "PATCH", deployments + "/long", strategic, containers(`{"name":"b","image":"two"}`), 200},
			{"merging a long list", "PATCH", deployments + "/web", strategic, containers(env(5001)), 413},
			{"merging again and again", "PATCH", deployments + "/web", strategic, containers(numbered(30, env(100))), 413},
			{"replacing a long list", "PATCH", deployments + "/web", strategic,
				containers(`{"name":"a","args":[` + numbered(6000, `""`) + "]}"), 200},
			{"many moves in a long list", "PATCH", things + "/a", jsonPatch,
				"[" + numbered(9000, `{"op":"remove","path":"/list/0"}`) + "]", 413},
			{"some moves in a long list", "PATCH", things + "/a", jsonPatch,
				"[" + numbered(200, `{"op":"remove","path":"/list/0"}`) + "]", 200},
		} {
			got := sendText(t, c, tc.method, tc.path, tc.contentType, tc.body)
			if got.code != tc.want {
				t.Errorf("%s: got %d, want %d: %.300s", tc.name, got.code, tc.want, got.body)
			} else if got.code == http.StatusUnprocessableEntity {
				var status metav1.Status
				must(t, json.Unmarshal([]byte(got.body), &status))
				if n := len(status.Details.Causes); n != 100 {
					t.Errorf("%s: got %d errors, want the first 100", tc.name, n)
				}
			}
		}
	})
}
