package extension

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints"
	"k8s.io/apiserver/pkg/endpoints/discovery"
)

// parsePath reads /apis/GROUP/VERSION/…, and reports whether the path ends by the version.
func parsePath(path string) (gv schema.GroupVersion, exact bool) {
	group, rest, _ := strings.Cut(strings.TrimPrefix(path, "/apis/"), "/")
	version, rest, _ := strings.Cut(rest, "/")
	return schema.GroupVersion{Group: group, Version: version}, rest == ""
}

// customVersions returns the established definitions by the group versions that they serve.
func customVersions(all []*definition) map[schema.GroupVersion][]*definition {
	served := map[schema.GroupVersion][]*definition{}
	for _, d := range all {
		for _, v := range d.Spec.Versions {
			if gv := (schema.GroupVersion{Group: d.Spec.Group, Version: v.Name}); d.serves(gv) {
				served[gv] = append(served[gv], d)
			}
		}
	}
	return served
}

// Groups lists all that is served under /apis, the built-in groups too, in the order of preference.
func (a *API) Groups() (groups []metav1.APIGroup) {
	priorities := map[schema.GroupVersion]priority{}
	for gv := range customVersions(a.allDefinitions()) {
		priorities[gv] = customPriority
	}
	for _, service := range a.apiServices() {
		// The server's own may be about to go, after their definition.
		if service.Spec.Service != nil || service.Labels[managedLabel] == "" {
			priorities[versionOf(service)] = priority{service.Spec.GroupPriorityMinimum, service.Spec.VersionPriority}
		}
	}
	for _, s := range a.config.StandIns {
		if a.standsIn(s) {
			priorities[s.Version] = standInPriority
		}
	}
	for _, gv := range a.config.BuiltIn {
		priorities[gv] = builtInPriority(gv)
	}
	ofGroup := map[string]int32{}
	for gv, p := range priorities {
		ofGroup[gv.Group] = max(ofGroup[gv.Group], p.group)
	}
	for _, gv := range slices.SortedFunc(maps.Keys(priorities), func(x, y schema.GroupVersion) int {
		return cmp.Or(cmp.Compare(ofGroup[y.Group], ofGroup[x.Group]), cmp.Compare(x.Group, y.Group),
			cmp.Compare(priorities[y].version, priorities[x].version),
			version.CompareKubeAwareVersionStrings(y.Version, x.Version))
	}) {
		if gv.Group == "" {
			continue
		}
		entry := metav1.GroupVersionForDiscovery{GroupVersion: gv.String(), Version: gv.Version}
		if len(groups) == 0 || groups[len(groups)-1].Name != gv.Group {
			groups = append(groups, metav1.APIGroup{Name: gv.Group, PreferredVersion: entry})
		}
		last := &groups[len(groups)-1]
		last.Versions = append(last.Versions, entry)
	}
	return groups
}

// Resources returns the resources of each extension's group version, for aggregated discovery.
// It leaves out those of an aggregated server that is down.
func (a *API) Resources() (map[schema.GroupVersion][]discoveryv2.APIResourceDiscovery, error) {
	known := map[schema.GroupVersion][]discoveryv2.APIResourceDiscovery{}
	local := map[schema.GroupVersion][]metav1.APIResource{}
	for _, s := range a.config.StandIns {
		if a.standsIn(s) {
			local[s.Version] = s.Resources()
		}
	}
	for gv, definitions := range customVersions(a.allDefinitions()) {
		local[gv] = customResources(gv, definitions)
	}
	for gv, plain := range local {
		resources, err := toAggregated(gv, plain)
		if err != nil {
			return nil, err
		}
		known[gv] = resources
	}
	for _, r := range a.allRemotes() {
		if r.isSimulated() && r.api.standIn(r.version) != nil {
			continue
		}
		delete(known, r.version)
		if probeResult := r.probeResult.Load(); probeResult != nil && probeResult.resources != nil {
			known[r.version] = probeResult.resources
		}
	}
	return known, nil
}

// toAggregated turns a plain list into the aggregated form, in which every kind names its group and version.
func toAggregated(gv schema.GroupVersion, plain []metav1.APIResource) ([]discoveryv2.APIResourceDiscovery, error) {
	for i := range plain {
		if r := &plain[i]; r.Version == "" {
			r.Group, r.Version = gv.Group, gv.Version
		}
	}
	resources, err := endpoints.ConvertGroupVersionIntoToDiscovery(plain)
	return append([]discoveryv2.APIResourceDiscovery{}, resources...), err
}

func (a *API) serveGroup(w http.ResponseWriter, req *http.Request, name string) {
	for _, group := range a.Groups() {
		if group.Name == name {
			discovery.NewAPIGroupHandler(a.config.Env.Codecs, group).ServeHTTP(w, req)
			return
		}
	}
	a.config.NotFound.ServeHTTP(w, req)
}

func (a *API) serveVersion(w http.ResponseWriter, req *http.Request, gv schema.GroupVersion) {
	definitions := customVersions(a.allDefinitions())[gv]
	if definitions == nil {
		a.config.NotFound.ServeHTTP(w, req)
		return
	}
	list := discovery.APIResourceListerFunc(func() []metav1.APIResource { return customResources(gv, definitions) })
	discovery.NewAPIVersionHandler(a.config.Env.Codecs, gv, list).ServeHTTP(w, req)
}

func customResources(gv schema.GroupVersion, definitions []*definition) (resources []metav1.APIResource) {
	for _, d := range definitions {
		names := d.Status.AcceptedNames
		whole := metav1.APIResource{
			Name: names.Plural, SingularName: names.Singular, Kind: names.Kind,
			ShortNames: names.ShortNames, Categories: names.Categories,
			Namespaced: d.Spec.Scope == crdv1.NamespaceScoped,
			Verbs:      []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"},
		}
		if apihelpers.IsCRDConditionTrue(d.CustomResourceDefinition, crdv1.Terminating) {
			whole.Verbs = []string{"delete", "deletecollection", "get", "list", "watch"}
		}
		var subresources crdv1.CustomResourceSubresources
		for _, v := range d.Spec.Versions {
			if v.Storage {
				whole.StorageVersionHash = discovery.StorageVersionHash(gv.Group, v.Name, names.Kind)
			}
			if v.Name == gv.Version && v.Subresources != nil {
				subresources = *v.Subresources
			}
		}
		resources = append(resources, whole)
		part := metav1.APIResource{Namespaced: whole.Namespaced, Verbs: []string{"get", "patch", "update"}}
		if subresources.Status != nil {
			part.Name, part.Kind = names.Plural+"/status", names.Kind
			resources = append(resources, part)
		}
		if subresources.Scale != nil {
			part.Name, part.Group, part.Version, part.Kind = names.Plural+"/scale", "autoscaling", "v1", "Scale"
			resources = append(resources, part)
		}
	}
	return resources
}
