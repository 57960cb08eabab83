package registry

import (
	"cmp"
	"path"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// Storage handles the requests for one kind.
type Storage[T Object] struct {
	*genericregistry.Store
	Env *Env

	kind    *Kind[T]
	version schema.GroupVersion
}

// ShortNames implements rest.ShortNamesProvider.
func (s *Storage[T]) ShortNames() []string { return s.kind.ShortNames }

// Categories implements rest.CategoriesProvider.
func (s *Storage[T]) Categories() []string { return s.kind.Categories }

func (k *Kind[T]) open(env *Env, version schema.GroupVersion) (Routes, error) {
	s, err := k.newStorage(env, version)
	if err != nil {
		return nil, err
	}
	if k.Start != nil {
		env.startHooks = append(env.startHooks, s.newStartHook())
	}
	if env.opened == nil {
		env.opened = map[reflect.Type]rest.Storage{}
	}
	env.opened[reflect.TypeFor[T]()] = s
	return k.routes(s), nil
}

func (k *Kind[T]) routes(s *Storage[T]) Routes {
	routes := Routes{k.Resource: s}
	// First, because it may set hooks on the store that the subresources copy.
	if k.Routes != nil {
		for name, route := range k.Routes(s) {
			routes[path.Join(k.Resource, name)] = route
		}
	}
	if k.Status != nil {
		routes[k.Resource+"/status"] = s.statusRoute()
	}
	if k.Scale != nil {
		routes[k.Resource+"/scale"] = &scaleRoute[T]{s}
	}
	return routes
}

func (k *Kind[T]) newStorage(env *Env, version schema.GroupVersion) (*Storage[T], error) {
	list, err := env.Scheme.New(version.WithKind(kindName[T]() + "List"))
	if err != nil {
		return nil, err
	}
	resource := version.WithResource(k.Resource).GroupResource()
	rules := newStrategy(k, env, version)
	store := &genericregistry.Store{
		NewFunc:                   func() runtime.Object { return newObject[T]() },
		NewListFunc:               list.DeepCopyObject,
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: version.WithResource(strings.ToLower(kindName[T]())).GroupResource(),
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		ResetFieldsStrategy:       rules,
		ReturnDeletedObject:       k.DeleteReturnsObject,
		TableConvertor:            newTable(shown(k.Columns, env.Features)),
	}
	if k.Grace != nil {
		store.DeleteStrategy = gracefulStrategy[T]{rules}
	}
	if k.TTL > 0 {
		store.TTLFunc = func(runtime.Object, uint64, bool) (uint64, error) { return uint64(k.TTL.Seconds()), nil }
	}
	codec := env.Codecs.CodecForVersions(
		protobuf.NewSerializer(env.Scheme, env.Scheme),
		env.Codecs.UniversalDeserializer(), version, runtime.InternalGroupVersioner)
	where := env.Storage(resource, cmp.Or(k.StoragePrefix, "/"+k.Resource), codec)
	where.StorageConfig.EncodeVersioner = version
	options := &generic.StoreOptions{RESTOptions: where, AttrFunc: k.selectable}
	if value := k.Fields[k.IndexedField]; value != nil {
		options.TriggerFunc = storage.IndexerFuncs{k.IndexedField: func(obj runtime.Object) string { return value(obj.(T)) }}
	}
	if err := store.CompleteWithOptions(options); err != nil {
		return nil, err
	}
	return &Storage[T]{Store: store, Env: env, kind: k, version: version}, nil
}

func (k *Kind[T]) selectable(stored runtime.Object) (labels.Set, fields.Set, error) {
	obj := stored.(T)
	values := make(fields.Set, len(k.Fields)+2)
	values[nameField], values[namespaceField] = obj.GetName(), obj.GetNamespace()
	for name, value := range k.Fields {
		values[name] = value(obj)
	}
	return obj.GetLabels(), values, nil
}

// StorageOf returns the Storage of another kind, which must have been opened. Writes to it pass no admission.
func StorageOf[T Object](env *Env) *Storage[T] {
	return env.opened[reflect.TypeFor[T]()].(*Storage[T])
}
