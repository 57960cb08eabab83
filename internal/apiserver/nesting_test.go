package apiserver_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestCustomResourcesCannotBeNestedWithoutEnd(t *testing.T) {
	const things = "/apis/example.com/v1/things"
	nested := func(levels int) string { return strings.Repeat(`{"a":`, levels) + "1" + strings.Repeat("}", levels) }
	thing := func(levels int) string {
		return `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"a"},"a":` + nested(levels-1) + "}"
	}
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com},
		  spec: {group: example.com, scope: Cluster, names: {plural: things, kind: Thing}, versions: [{name: v1, served: true, storage: true,
		    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
		c.Settle()
		send := func(want int, method, path, contentType, body string) string {
			t.Helper()
			got := sendRaw(t, c, method, things+path, contentType, strings.NewReader(body), len(body))
			if got.code != want || want == http.StatusBadRequest && !strings.Contains(got.body, "nested too deeply") {
				t.Errorf("got %d, want %d: %.300s", got.code, want, got.body)
			}
			return got.body
		}
		send(400, "POST", "", "application/json", thing(251))
		send(400, "POST", "", "application/json", thing(9000))
		send(400, "PATCH", "/a?fieldManager=test", "application/apply-patch+yaml", "a:\n"+strings.Repeat("- ", 9000)+"x")

		deepest := send(201, "POST", "", "application/json", thing(250))
		send(200, "PUT", "/a", "application/json", deepest)
		send(200, "PATCH", "/a", "application/merge-patch+json", `{"text":"\"`+strings.Repeat("[", 1000)+`"}`)
		send(400, "PATCH", "/a", "application/json-patch+json",
			fmt.Sprintf(`[{"op":"add","path":%q,"value":%s}]`, strings.Repeat("/a", 200), nested(200)))
		send(200, "GET", "", "", "")
	})
}
