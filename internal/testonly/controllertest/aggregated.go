package controllertest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// ReportServer is an aggregated API server that cannot be watched, and whose objects have no resourceVersion.
type ReportServer struct {
	mu      sync.Mutex // guards reports
	reports []metav1.PartialObjectMetadata
}

// ServeReports registers a ReportServer for reports.example.com that supports only the given verbs.
func ServeReports(c *clustertest.Cluster, verbs ...string) *ReportServer {
	s := &ReportServer{}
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
		items := slices.DeleteFunc(slices.Clone(s.reports),
			func(report metav1.PartialObjectMetadata) bool { return !matches(report) })
		return metav1.PartialObjectMetadataList{
			TypeMeta: metav1.TypeMeta{APIVersion: "example.com/v1", Kind: "ReportList"}, Items: items,
		}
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
	c.Create(`{apiVersion: v1, kind: Service, metadata: {name: reports},
		spec: {type: ExternalName, externalName: reports.test}}`)
	c.Create(fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com},
		spec: {group: example.com,
		version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: default, name: reports},
		caBundle: %s}}`,
		base64.StdEncoding.EncodeToString(ca)))
	c.Advance(15 * time.Second)
	return s
}

// Add stores a report, and returns an owner reference to it.
func (s *ReportServer) Add(namespace, name string, owners ...metav1.OwnerReference) metav1.OwnerReference {
	s.mu.Lock()
	defer s.mu.Unlock()
	uid := types.UID("uid-" + name)
	s.reports = append(s.reports, metav1.PartialObjectMetadata{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: uid, OwnerReferences: owners},
	})
	return metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Report", Name: name, UID: uid}
}

// Want checks the names of the stored reports.
func (s *ReportServer) Want(t *testing.T, want ...string) {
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
