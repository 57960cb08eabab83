package main

import (
	"fmt"
	"slices"
	"strings"
)

// discover lists the resources of each group version, by its path.
func (s *server) discover() (resources map[string][]any, preferred leaves, err error) {
	groups := s.get("/apis")
	if groups.body["groups"] == nil {
		return nil, nil, fmt.Errorf("listing the groups: %d %s", groups.status, text(groups.body, "message"))
	}
	resources, preferred = map[string][]any{"/api/v1": list(s.get("/api/v1").body, "resources")}, leaves{}
	for _, group := range list(groups.body, "groups") {
		preferred["/apis/"+text(group, "name")] = "prefers " + text(group, "preferredVersion", "version")
		for _, version := range list(group, "versions") {
			root := "/apis/" + text(version, "groupVersion")
			resources[root] = list(s.get(root).body, "resources")
		}
	}
	return resources, preferred, nil
}

// served describes the version, the groups, and each resource and subresource. It leaves out the groups that
// apidiff defines, which come and go, and the one in which Setpoint serves its traces.
func (s *server) served() (leaves, error) {
	resources, served, err := s.discover()
	if err != nil {
		return nil, err
	}
	version := s.get("/version").body
	served["/version"] = text(version, "major") + "." + text(version, "minor")
	sorted := func(resource any, key string) []string {
		words := strings.Fields(strings.Trim(fmt.Sprint(list(resource, key)), "[]"))
		return slices.Sorted(slices.Values(words))
	}
	for root, all := range resources {
		for _, r := range all {
			served[root+"/"+text(r, "name")] = fmt.Sprintf("kind %s, singular %q, namespaced %v, verbs %v, short %v, in %v",
				strings.Trim(text(r, "group")+"/"+text(r, "version")+"/"+text(r, "kind"), "/"), text(r, "singularName"),
				get(r, "namespaced"), sorted(r, "verbs"), sorted(r, "shortNames"), sorted(r, "categories"))
		}
	}
	for path := range served {
		if strings.Contains(path, ownName) || strings.HasPrefix(path, "/apis/trace.setpoint.dev") {
			delete(served, path)
		}
	}
	return served, nil
}
