package policystatus

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/cel/openapi/resolver"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/control"
)

// servedKinds is what the server says of the group versions that one policy names.
type servedKinds struct {
	mapper *meta.DefaultRESTMapper
	// schemas are by name. They stay undecoded until they are needed, since a policy needs few of them.
	schemas map[schema.GroupVersion]map[string]json.RawMessage
}

// askAbout passes over a group version that is not served, since a policy may come before the kinds that it matches.
func askAbout(v control.View, of *admissionregistrationv1.ValidatingAdmissionPolicySpec) (served servedKinds, failures error) {
	served = servedKinds{meta.NewDefaultRESTMapper(nil), map[schema.GroupVersion]map[string]json.RawMessage{}}
	for version := range versionsOf(of) {
		if err := served.add(v, version); !apierrors.IsNotFound(err) {
			failures = errors.Join(failures, err)
		}
	}
	return served, failures
}

// versionsOf leaves out what cannot be served, and so also wildcards, which are not type-checked.
func versionsOf(policy *admissionregistrationv1.ValidatingAdmissionPolicySpec) sets.Set[schema.GroupVersion] {
	versions := sets.New[schema.GroupVersion]()
	add := func(gv schema.GroupVersion) {
		if (gv.Group == "" || len(validation.IsDNS1123Subdomain(gv.Group)) == 0) && len(validation.IsDNS1123Label(gv.Version)) == 0 {
			versions.Insert(gv)
		}
	}
	if policy.MatchConstraints != nil {
		for _, rule := range policy.MatchConstraints.ResourceRules {
			for _, group := range rule.APIGroups {
				for _, version := range rule.APIVersions {
					add(schema.GroupVersion{Group: group, Version: version})
				}
			}
		}
	}
	if policy.ParamKind != nil {
		add(schema.FromAPIVersionAndKind(policy.ParamKind.APIVersion, "").GroupVersion())
	}
	return versions
}

func (s servedKinds) add(v control.View, version schema.GroupVersion) error {
	resources, resourcesErr := v.Resources(version)
	text, textErr := v.OpenAPI(version)
	if err := cmp.Or(resourcesErr, textErr); err != nil {
		return err
	}
	for _, r := range resources {
		if !strings.Contains(r.Name, "/") {
			// The scope plays no part in finding a resource's kind.
			s.mapper.AddSpecific(version.WithKind(r.Kind), version.WithResource(r.Name), version.WithResource(r.Name),
				meta.RESTScopeRoot)
		}
	}
	var document struct {
		Components struct {
			Schemas map[string]json.RawMessage `json:"schemas"`
		} `json:"components"`
	}
	err := json.Unmarshal(text, &document)
	s.schemas[version] = document.Components.Schemas
	return err
}

// ResolveSchema implements resolver.SchemaResolver.
func (s servedKinds) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	schemas := s.schemas[kind.GroupVersion()]
	lookUp := func(ref string) (*spec.Schema, bool) {
		decoded := &spec.Schema{}
		return decoded, json.Unmarshal(schemas[strings.TrimPrefix(ref, "#/components/schemas/")], decoded) == nil
	}
	for name, text := range schemas {
		var describes struct {
			Kinds []schema.GroupVersionKind `json:"x-kubernetes-group-version-kind"`
		}
		if json.Unmarshal(text, &describes) == nil && slices.Contains(describes.Kinds, kind) {
			return resolver.PopulateRefs(lookUp, name)
		}
	}
	return nil, resolver.ErrSchemaNotFound
}
