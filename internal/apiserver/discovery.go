package apiserver

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/server/mux"
)

// routeDiscovery serves the lists of groups, in the plain and in the aggregated form. The extensions
// get the rest of /apis/ that no built-in group version has claimed.
func (s *Server) routeDiscovery(router *mux.PathRecorderMux) {
	core := discovery.NewLegacyRootAPIHandler(discovery.DefaultAddresses{DefaultAddress: s.config.Address}, s.codecs, "/api")
	s.handleDocument(router, "/api", s.withAggregated(core, func() []metav1.APIGroup {
		return []metav1.APIGroup{{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}}
	}))
	named := s.withAggregated(http.HandlerFunc(s.listGroups), s.extended.Groups)
	router.Handle("/apis", named)
	router.HandlePrefix("/apis/", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/apis/" {
			named.ServeHTTP(w, req)
		} else {
			s.extended.ServeHTTP(w, req)
		}
	}))
}

func (s *Server) listGroups(w http.ResponseWriter, req *http.Request) {
	list := &metav1.APIGroupList{Groups: s.extended.Groups()}
	responsewriters.WriteObjectNegotiated(s.codecs, negotiation.DefaultEndpointRestrictions,
		schema.GroupVersion{}, w, req, http.StatusOK, list, false)
}

var discoveryCodecs = sync.OnceValue(func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	utilruntime.Must(discoveryv2.AddToScheme(scheme))
	return serializer.NewCodecFactory(scheme)
})

// withAggregated answers those who ask for it with the groups and all their resources at once.
func (s *Server) withAggregated(plain http.Handler, groups func() []metav1.APIGroup) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		codecs := discoveryCodecs()
		asked, _ := negotiation.NegotiateMediaTypeOptions(req.Header.Get("Accept"),
			codecs.SupportedMediaTypes(), aggregated.DiscoveryEndpointRestrictions)
		if !aggregated.IsAggregatedDiscoveryGVK(asked.Convert) {
			plain.ServeHTTP(w, req)
			return
		}
		list, err := s.aggregatedDiscovery(groups())
		hash := sha256.New()
		if err == nil {
			err = json.NewEncoder(hash).Encode(list)
		}
		if err != nil {
			s.writeError(w, req, err)
			return
		}
		aggregated.ServeHTTPWithETag(list, fmt.Sprintf("%X", hash.Sum(nil)), discoveryv2.SchemeGroupVersion, codecs, w, req)
	})
}

// aggregatedDiscovery adds the resources. A version whose resources are unknown is marked stale.
func (s *Server) aggregatedDiscovery(groups []metav1.APIGroup) (*discoveryv2.APIGroupDiscoveryList, error) {
	known, err := s.extended.Resources()
	if err != nil {
		return nil, err
	}
	for _, g := range s.groups {
		if !slices.ContainsFunc(groups, func(listed metav1.APIGroup) bool { return listed.Name == g.version.Group }) {
			continue
		}
		installed, err := g.install()
		if err != nil {
			return nil, err
		}
		known[g.version] = installed.resources
	}
	list := &discoveryv2.APIGroupDiscoveryList{}
	for _, group := range groups {
		detailed := discoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: group.Name}}
		for _, v := range group.Versions {
			version := discoveryv2.APIVersionDiscovery{Version: v.Version, Freshness: discoveryv2.DiscoveryFreshnessStale}
			if resources, found := known[schema.GroupVersion{Group: group.Name, Version: v.Version}]; found {
				version.Resources, version.Freshness = resources, discoveryv2.DiscoveryFreshnessCurrent
			}
			detailed.Versions = append(detailed.Versions, version)
		}
		list.Items = append(list.Items, detailed)
	}
	return list, nil
}
