package apiserver_test

import (
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// attempt makes one request with an empty object, and returns the status and the body of the answer.
func attempt(t *testing.T, as *rest.Config, method, url string) (int, string) {
	t.Helper()
	client, err := rest.HTTPClientFor(as)
	must(t, err)
	req, err := http.NewRequestWithContext(t.Context(), method, as.Host+url, strings.NewReader("{}"))
	must(t, err)
	req.Header.Set("Content-Type", "application/json")
	response, err := client.Do(req)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

// discoveredRoutes lists the URLs of all group versions, and those of all resources and subresources.
func discoveredRoutes(t *testing.T, c *clustertest.Cluster) (versions, resources []string) {
	t.Helper()
	groups, err := c.Client.Discovery().ServerGroups()
	must(t, err)
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			root := path.Join("/apis", version.GroupVersion)
			if group.Name == "" {
				root = "/api/v1"
			}
			versions = append(versions, path.Dir(root), root)
			served, err := c.Client.Discovery().ServerResourcesForGroupVersion(version.GroupVersion)
			must(t, err)
			for _, r := range served.APIResources {
				name, subresource, _ := strings.Cut(r.Name, "/")
				collection := path.Join(root, name)
				if r.Namespaced {
					resources = append(resources, collection)
					collection = path.Join(root, "namespaces/default", name)
				}
				resources = append(resources, collection, collection+"?watch=true", path.Join(collection, "default", subresource),
					strings.Replace(collection, root, root+"/watch", 1))
			}
		}
	}
	slices.Sort(resources)
	return versions, slices.Compact(resources)
}

func TestEveryRouteRefusesAnonymousAndUnauthorizedUsers(t *testing.T) {
	serve(t, func(t *testing.T, c *clustertest.Cluster) {
		versions, resources := discoveredRoutes(t, c)
		if !slices.Contains(resources, "/api/v1/namespaces/default/serviceaccounts/default/token") {
			t.Fatalf("discovery lacks subresources: %v", resources)
		}
		public := []string{"/healthz", "/livez", "/readyz", "/version", "/version/"}
		discovery := slices.Concat(public, versions, []string{"/apis", "/openapi/v2", "/openapi/v3", "/openapi/v3/api/v1"})
		others := []string{
			"/", "/metrics", "/unknown", "/debug/pprof/", "/healthz/ping", "/healthz/../api/v1/secrets", "/version/x",
			"/.well-known/openid-configuration", "/openid/v1/jwks", "/apis/unknown.example/v1/widgets",
		}
		aboutOneself := []string{"selfsubjectreviews", "selfsubjectaccessreviews", "selfsubjectrulesreviews"}
		callers := []struct {
			name    string
			config  *rest.Config
			refusal int
			may     func(method, url string) bool
		}{
			{"an anonymous caller", c.WithToken(""), http.StatusUnauthorized,
				func(_, url string) bool { return slices.Contains(public, url) }},
			{"a bad token", c.WithToken("a.b.c"), http.StatusUnauthorized, func(string, string) bool { return false }},
			{"a user without rights", c.InProcess("nobody"), http.StatusForbidden, func(method, url string) bool {
				resource := strings.TrimSuffix(strings.TrimSuffix(url, "/default"), "?watch=true")
				return slices.Contains(discovery, url) ||
					method == http.MethodPost && !strings.Contains(url, "/watch/") && slices.Contains(aboutOneself, path.Base(resource))
			}},
		}
		before := c.Revision()
		for _, caller := range callers {
			for _, url := range slices.Concat(discovery, others, resources) {
				for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"} {
					want := caller.refusal
					if caller.may(method, url) {
						if method == http.MethodGet || !slices.Contains(discovery, url) {
							continue
						}
						want = http.StatusForbidden // these paths may only be read
					}
					if got, body := attempt(t, caller.config, method, url); got != want {
						t.Errorf("%s: %s %s gave %d, want %d: %.200s", caller.name, method, url, got, want, body)
					}
				}
			}
		}
		if c.Revision() != before {
			t.Error("a refused request stored something")
		}
		for _, url := range public {
			if got, _ := attempt(t, c.WithToken(""), http.MethodGet, url); got != http.StatusOK {
				t.Errorf("an anonymous caller got %d for %s", got, url)
			}
		}
		if got, _ := attempt(t, c.InProcess("nobody"), http.MethodGet, "/apis"); got != http.StatusOK {
			t.Errorf("a user got %d for discovery", got)
		}
	})
}
