package openapi

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/common"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/openapi/prerelease"
)

// NewBuiltInModels describes the built-in kinds with all their fields, since stored objects may have any of them.
// [Models.Published] leaves out those that the version does not know.
func NewBuiltInModels(scheme *runtime.Scheme, set features.Set) *Models {
	libraries := []common.GetOpenAPIDefinitions{GetOpenAPIDefinitions}
	for kind := range scheme.AllKnownTypes() {
		if features.IsPrerelease(kind.GroupVersion()) {
			libraries = append(libraries, prerelease.GetOpenAPIDefinitions)
			break
		}
	}
	m := NewModels(scheme, libraries...)
	if unknown := set.UnknownFields(); len(unknown) > 0 {
		m.published = NewModels(scheme, func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
			return withoutFields(m.define(ref), unknown)
		})
		m.published.version = set.GitVersion()
	}
	return m
}

// Published returns the models that clients are shown.
func (m *Models) Published() *Models {
	if m.published == nil {
		return m
	}
	return m.published
}

// withoutFields takes names such as "core.PodSpec.resources", and changes the definitions.
func withoutFields(definitions map[string]common.OpenAPIDefinition, fields []string) map[string]common.OpenAPIDefinition {
	for name, definition := range definitions {
		parts := strings.Split(strings.TrimPrefix(name, "io.k8s.api."), ".") // the group, the version and the type
		if len(parts) != 3 {
			continue
		}
		prefix := parts[0] + "." + parts[2] + "."
		for _, field := range fields {
			if property, found := strings.CutPrefix(field, prefix); found {
				delete(definition.Schema.Properties, property)
				definition.Schema.Required = slices.DeleteFunc(definition.Schema.Required,
					func(required string) bool { return required == property })
				definitions[name] = definition
			}
		}
	}
	return definitions
}
