package controllers_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// A reportServer is an aggregated server with few verbs, whose objects have no versions.
type reportServer struct {
	mu      sync.Mutex
	reports []metav1.PartialObjectMetadata
}

func serveReports(c *clustertest.Cluster, verbs ...string) *reportServer {
	s := &reportServer{}
	const root = "/apis/example.com/v1"
	mux := http.NewServeMux()
	answer := func(pattern, verb string, respond func(matches func(metav1.PartialObjectMetadata) bool) any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if verb != "" && !slices.Contains(verbs, verb) || r.URL.Query().Has("watch") {
				http.Error(w, "not allowed", http.StatusMethodNotAllowed)
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(respond(func(report metav1.PartialObjectMetadata) bool {
				return slices.Contains([]string{"", report.Namespace}, r.PathValue("namespace")) &&
					slices.Contains([]string{"", report.Name}, r.PathValue("name"))
			}))
		})
	}
	list := func(matches func(metav1.PartialObjectMetadata) bool) any {
		items := slices.DeleteFunc(slices.Clone(s.reports), func(report metav1.PartialObjectMetadata) bool { return !matches(report) })
		return metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "ReportList"}, Items: items}
	}
	remove := func(matches func(metav1.PartialObjectMetadata) bool) any {
		s.reports = slices.DeleteFunc(s.reports, matches)
		return metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess}
	}
	answer("GET "+root, "", func(func(metav1.PartialObjectMetadata) bool) any {
		return metav1.APIResourceList{GroupVersion: "example.com/v1", APIResources: []metav1.APIResource{
			{Name: "reports", Kind: "Report", Namespaced: true, Verbs: verbs},
		}}
	})
	answer("GET "+root+"/reports", "list", list)
	answer("GET "+root+"/namespaces/{namespace}/reports", "list", list)
	answer("DELETE "+root+"/namespaces/{namespace}/reports", "deletecollection", remove)
	answer("DELETE "+root+"/namespaces/{namespace}/reports/{name}", "delete", remove)
	answer(root+"/", "any other", nil)
	ca, _ := c.Serve("reports.test:443", mux, "reports.default.svc")
	c.Create(`{apiVersion: v1, kind: Service, metadata: {name: reports}, spec: {type: ExternalName, externalName: reports.test}}`)
	c.Create(fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}, spec: {group: example.com,
		version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: reports}, caBundle: %s}}`,
		base64.StdEncoding.EncodeToString(ca)))
	c.Advance(15 * time.Second)
	return s
}

func (s *reportServer) add(namespace, name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
	s.mu.Lock()
	defer s.mu.Unlock()
	uid := types.UID("uid-" + name)
	s.reports = append(s.reports, metav1.PartialObjectMetadata{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uid, OwnerReferences: owners},
	})
	return metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Report", Name: name, UID: uid}
}

func (s *reportServer) want(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for _, report := range s.reports {
		names = append(names, report.Name)
	}
	if !slices.Equal(names, want) {
		t.Fatalf("the reports are %q, want %q", names, want)
	}
}

func TestANamespaceTakesObjectsThatCannotBeWatched(t *testing.T) {
	for _, verbs := range []string{"list delete", "delete deletecollection"} {
		t.Run(verbs, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.Embedded, options, func(t *testing.T, c *clustertest.Cluster) {
				reports, ns := serveReports(c, strings.Fields(verbs)...), create(c)
				reports.add("demo", "inside")
				reports.add("default", "outside")
				c.Delete(ns)
				c.Advance(3 * time.Second)
				wantExists[*corev1.Namespace](t, c, "demo", false)
				reports.want(t, "outside")
			})
		})
	}
}

func TestGarbageThatCannotBeWatchedIsCollected(t *testing.T) {
	opts := clustertest.Options{Controllers: []string{"garbagecollector"}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		reports := serveReports(c, "list", "delete")
		top := c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: top}}`)
		reports.add("default", "unowned")
		middle := reports.add("default", "middle", metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "top", UID: top.GetUID()})
		c.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: bottom}}`)
		clustertest.Edit(c, "bottom", func(m *corev1.ConfigMap) { m.OwnerReferences = []metav1.OwnerReference{middle} })
		c.Advance(time.Minute) // at first its owner is newer than the last list
		wantExists[*corev1.ConfigMap](t, c, "bottom", true)

		c.Delete(top)
		c.Advance(2 * time.Second)
		reports.want(t, "unowned")
		wantExists[*corev1.ConfigMap](t, c, "bottom", false)
	})
}
