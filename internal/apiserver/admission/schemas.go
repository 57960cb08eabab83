package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kube-openapi/pkg/spec3"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

// schemas tells mutating policies how to merge an apply configuration into each kind.
type schemas struct {
	env *Env

	mu     sync.Mutex
	parsed map[schema.GroupVersion]parsedSchema
}

type parsedSchema struct {
	document  []byte
	converter managedfields.TypeConverter
}

func newSchemas(env *Env) *schemas {
	return &schemas{env: env, parsed: map[schema.GroupVersion]parsedSchema{}}
}

// Run implements patch.TypeConverterManager, with nothing to poll.
func (*schemas) Run(context.Context) {}

// GetTypeConverter implements patch.TypeConverterManager.
func (s *schemas) GetTypeConverter(kind schema.GroupVersionKind) managedfields.TypeConverter {
	if scheme.Scheme.Recognizes(kind) {
		return s.env.Models
	}
	return lazyConverter(sync.OnceValues(func() (managedfields.TypeConverter, error) { return s.published(kind.GroupVersion()) }))
}

// published reads a custom kind's schema from the server's OpenAPI, and parses it again if it has changed.
func (s *schemas) published(version schema.GroupVersion) (managedfields.TypeConverter, error) {
	document, err := s.env.Client.Discovery().RESTClient().Get().AbsPath("/openapi/v3/apis", version.Group, version.Version).
		// The library passes none; the server bounds every request.
		SetHeader("Accept", runtime.ContentTypeJSON).DoRaw(context.Background())
	if err != nil {
		// unwrapped, or its status would answer the request
		return nil, fmt.Errorf("reading the schema of %s: %s", version, err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.parsed[version]; bytes.Equal(known.document, document) {
		return known.converter, nil
	}
	api := spec3.OpenAPI{}
	if err := json.Unmarshal(document, &api); err != nil {
		return nil, fmt.Errorf("parsing the schema of %s: %w", version, err)
	}
	if api.Components == nil {
		return nil, fmt.Errorf("%s publishes no schema", version)
	}
	converter, err := managedfields.NewTypeConverter(api.Components.Schemas, false)
	if err != nil {
		return nil, fmt.Errorf("parsing the schema of %s: %w", version, err)
	}
	s.parsed[version] = parsedSchema{document, converter}
	return converter, nil
}

// A lazyConverter spares JSON patches the schema, which they are handed and never use.
type lazyConverter func() (managedfields.TypeConverter, error)

func (load lazyConverter) ObjectToTyped(obj runtime.Object, options ...typed.ValidationOptions) (*typed.TypedValue, error) {
	converter, err := load()
	if err != nil {
		return nil, err
	}
	return converter.ObjectToTyped(obj, options...)
}

func (load lazyConverter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	converter, err := load()
	if err != nil {
		return nil, err
	}
	return converter.TypedToObject(value)
}
