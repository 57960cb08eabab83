// Package openapi describes the built-in kinds: for clients, and for the server's own field management.
package openapi

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/setpoint/setpoint/internal/base/version"
)

// Models are the schemas of a scheme's types. Each is built when it is first needed, since all of
// them together take longer than the rest of a start.
type Models struct {
	scheme      *runtime.Scheme
	libraries   []common.GetOpenAPIDefinitions
	namer       func() *apiopenapi.DefinitionNamer
	definitions func() map[string]common.OpenAPIDefinition
	converters  map[schema.GroupVersionKind]func() (managedfields.TypeConverter, error)
	deduced     managedfields.TypeConverter
	version     string
	published   *Models // nil if they are these
}

var _ managedfields.TypeConverter = (*Models)(nil)

// NewModels describes the types that are in the scheme now. Types that are not of k8s.io/api
// need their libraries' definitions.
func NewModels(scheme *runtime.Scheme, libraries ...common.GetOpenAPIDefinitions) *Models {
	m := &Models{
		scheme:     scheme,
		libraries:  libraries,
		version:    version.Kubernetes().GitVersion,
		converters: map[schema.GroupVersionKind]func() (managedfields.TypeConverter, error){},
		deduced:    managedfields.NewDeducedTypeConverter(),
	}
	m.namer = sync.OnceValue(func() *apiopenapi.DefinitionNamer { return apiopenapi.NewDefinitionNamer(withoutHubs(scheme)) })
	m.definitions = sync.OnceValue(func() map[string]common.OpenAPIDefinition {
		return m.define(func(name string) spec.Ref {
			return spec.MustCreateRef("#/components/schemas/" + common.EscapeJsonPointer(name))
		})
	})
	for kind := range scheme.AllKnownTypes() {
		m.converters[kind] = sync.OnceValues(func() (managedfields.TypeConverter, error) { return m.buildConverter(kind) })
	}
	return m
}

func (m *Models) define(ref common.ReferenceCallback) map[string]common.OpenAPIDefinition {
	if len(m.libraries) == 0 {
		return GetOpenAPIDefinitions(ref)
	}
	definitions := map[string]common.OpenAPIDefinition{}
	for _, define := range m.libraries {
		maps.Copy(definitions, define(ref))
	}
	return definitions
}

// withoutHubs leaves out the hub versions, which are no concern of clients.
func withoutHubs(scheme *runtime.Scheme) *runtime.Scheme {
	public := runtime.NewScheme()
	for kind := range scheme.AllKnownTypes() {
		if obj, err := scheme.New(kind); err == nil && kind.Version != runtime.APIVersionInternal {
			public.AddKnownTypeWithName(kind, obj)
		}
	}
	return public
}

func (m *Models) info() *spec.Info {
	return &spec.Info{InfoProps: spec.InfoProps{Title: "Kubernetes", Version: m.version}}
}

// V2 returns a new configuration for building an OpenAPI v2 document.
func (m *Models) V2() *common.Config {
	return &common.Config{
		Info:                  m.info(),
		ProtocolList:          []string{"https"},
		GetOperationIDAndTags: apiopenapi.GetOperationIDAndTags,
		GetDefinitionName:     m.namer().GetDefinitionName,
		GetDefinitions:        m.define,
	}
}

// V3 returns a new configuration for building an OpenAPI v3 document.
func (m *Models) V3() *common.OpenAPIV3Config {
	return &common.OpenAPIV3Config{
		Info:                  m.info(),
		GetOperationIDAndTags: apiopenapi.GetOperationIDAndTags,
		GetDefinitionName:     m.namer().GetDefinitionName,
		Definitions:           withOwnExtensions(m.definitions()),
	}
}

// withOwnExtensions copies as much of the definitions as the builder writes to.
func withOwnExtensions(shared map[string]common.OpenAPIDefinition) map[string]common.OpenAPIDefinition {
	own := maps.Clone(shared)
	for name, definition := range shared {
		if definition.Schema.Extensions != nil {
			definition.Schema.Extensions = maps.Clone(definition.Schema.Extensions)
			own[name] = definition
		}
	}
	return own
}

func (m *Models) buildConverter(kind schema.GroupVersionKind) (managedfields.TypeConverter, error) {
	name, err := m.scheme.ToOpenAPIDefinitionName(kind)
	if err != nil {
		return nil, err
	}
	schemas, err := builder3.BuildOpenAPIDefinitionsForResources(m.V3(), name)
	if err != nil {
		return nil, err
	}
	return managedfields.NewTypeConverter(schemas, false)
}

// ObjectToTyped implements managedfields.TypeConverter.
func (m *Models) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	kind := obj.GetObjectKind().GroupVersionKind()
	build := m.converters[kind]
	if build == nil {
		return nil, runtime.NewNotRegisteredErrForKind(m.scheme.Name(), kind)
	}
	converter, err := build()
	if err != nil {
		return nil, err
	}
	return converter.ObjectToTyped(obj, opts...)
}

// TypedToObject implements managedfields.TypeConverter. It needs no schema.
func (m *Models) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	return m.deduced.TypedToObject(value)
}
