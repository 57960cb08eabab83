package openapi

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/openapi/prerelease"
)

// NewBuiltInModels describes the built-in kinds of a scheme, as [Models.AsOf] does.
func NewBuiltInModels(scheme *runtime.Scheme, set features.Set) *Models {
	for kind := range scheme.AllKnownTypes() {
		if features.IsPrerelease(kind.GroupVersion()) {
			return NewModels(scheme, GetOpenAPIDefinitions, prereleaseDefinitions).AsOf(set)
		}
	}
	return NewModels(scheme).AsOf(set)
}

// prereleaseDefinitions mends the references to other packages, which the generator names by their Go paths.
func prereleaseDefinitions(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	modelName := func(name string) string {
		if strings.Contains(name, "/") {
			return util.ToRESTFriendlyName(name)
		}
		return name
	}
	definitions := prerelease.GetOpenAPIDefinitions(func(name string) spec.Ref { return ref(modelName(name)) })
	for _, definition := range definitions {
		for i, name := range definition.Dependencies {
			definition.Dependencies[i] = modelName(name)
		}
	}
	return definitions
}

// AsOf returns models that still have every field, since a stored object may have any. Those that they publish lack
// the fields that the version does not know.
func (m *Models) AsOf(set features.Set) *Models {
	unknown := set.UnknownFields()
	if len(unknown) == 0 {
		return m
	}
	older := *m
	older.published = NewModels(m.scheme, func(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
		return withoutFields(m.define(ref), unknown)
	})
	older.published.version = set.GitVersion()
	return &older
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
	byType := map[string][]string{}
	for _, field := range fields {
		end := strings.LastIndexByte(field, '.')
		byType[field[:end]] = append(byType[field[:end]], field[end+1:])
	}
	for name, definition := range definitions {
		parts := strings.Split(name, ".") // which end with the group, the version and the type
		if unknown := byType[parts[max(len(parts)-3, 0)]+"."+parts[len(parts)-1]]; unknown != nil {
			definitions[name] = withoutProperties(definition, unknown)
		}
	}
	return definitions
}

// withoutProperties also lets go of the types that only they refer to.
func withoutProperties(definition common.OpenAPIDefinition, names []string) common.OpenAPIDefinition {
	schema := &definition.Schema
	for _, name := range names {
		delete(schema.Properties, name)
	}
	schema.Required = slices.DeleteFunc(schema.Required, func(name string) bool { return slices.Contains(names, name) })
	if text, err := json.Marshal(schema); err == nil {
		definition.Dependencies = slices.DeleteFunc(definition.Dependencies,
			func(name string) bool { return !bytes.Contains(text, []byte(name+`"`)) })
	}
	return definition
}
