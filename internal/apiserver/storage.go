package apiserver

import (
	"cmp"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/resources/core"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// deleteCollectionWorkers lets the deletes of one request share commits.
const deleteCollectionWorkers = 16

// embeddedStorage opens resources in the store, and finds the built-in ones again by name or by Go type. Its mu guards
// the two maps. Commits read them through Get, so mu is never held while calling into the store.
type embeddedStorage struct {
	store        *store.Store
	permitCreate func(schema.GroupResource, runtime.Object) error
	observe      func(Write)             // optional
	recorder     *tracerecorder.Recorder // optional
	audit        AuditConfig
	types        *runtime.Scheme

	mu     sync.RWMutex
	opened map[schema.GroupResource]*store.Resource
	byType map[reflect.Type]*store.Resource
}

func newEmbeddedStorage(config Config, types *runtime.Scheme) *embeddedStorage {
	return &embeddedStorage{
		store: config.Store, observe: config.Observe, recorder: config.Trace, audit: config.Audit, types: types,
		opened: map[schema.GroupResource]*store.Resource{}, byType: map[reflect.Type]*store.Resource{},
	}
}

func (e *embeddedStorage) options(resource schema.GroupResource, prefix string, codec runtime.Codec) generic.RESTOptions {
	return generic.RESTOptions{
		StorageConfig:           (&storagebackend.Config{Codec: codec}).ForResource(resource),
		Decorator:               e.open,
		ResourcePrefix:          prefix,
		EnableGarbageCollection: true,
		DeleteCollectionWorkers: deleteCollectionWorkers,
	}
}

// open is a generic.StorageDecorator.
func (e *embeddedStorage) open(backend *storagebackend.ConfigForResource, prefix string, _ func(runtime.Object) (string, error),
	newObject, _ func() runtime.Object, _ storage.AttrFunc, indexes storage.IndexerFuncs, _ *cache.Indexers,
) (storage.Interface, factory.DestroyFunc, error) {
	config := store.ResourceConfig{
		Prefix:       prefix,
		Name:         backend.GroupResource,
		Codec:        backend.Codec,
		New:          newObject,
		Encoded:      backend.GroupResource == corev1.Resource("events"),
		CommitHook:   e.commitHookFor(backend.GroupResource, newObject()),
		PermitCreate: func(obj runtime.Object) error { return e.permitCreate(backend.GroupResource, obj) },
	}
	config.ListsWhole = !config.Encoded // upstream has no watch cache for Events
	config.ShareMemory = !config.Encoded && strings.HasPrefix(reflect.TypeOf(newObject()).Elem().PkgPath(), "k8s.io/api/")
	_, custom := newObject().(runtime.Unstructured)
	config.PermitReads = func(obj runtime.Object) (keys []string) {
		if namespace := obj.(metav1.Object).GetNamespace(); namespace != "" {
			keys = append(keys, e.holding(reflect.TypeFor[*corev1.Namespace]()).Prefix()+namespace)
		}
		if custom {
			keys = append(keys, e.holding(reflect.TypeFor[*apiextensions.CustomResourceDefinition]()).Prefix()+
				backend.GroupResource.String())
		}
		return keys
	}
	if backend.GroupResource == corev1.Resource("services") {
		config.Clash = func(a, b runtime.Object) bool { return core.ServicesClash(a.(*corev1.Service), b.(*corev1.Service)) }
	}
	config.CommitHook = e.audit.withOwnWrites(backend.GroupResource.WithVersion(e.versionOf(newObject())), config.CommitHook)
	if custom {
		permit := config.PermitCreate
		config.PermitCreate = func(obj runtime.Object) error {
			return cmp.Or(permit(obj), extension.PermitCreate(e, backend.GroupResource, obj.(metav1.Object).GetName()))
		}
	}
	for field, value := range indexes {
		config.Index = &store.FieldIndex{Field: field, Value: value}
	}
	resource, err := e.store.Resource(config)
	if err != nil {
		return nil, nil, err
	}
	if !custom {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.opened[backend.GroupResource], e.byType[reflect.TypeOf(newObject())] = resource, resource
	}
	return resource, func() {}, nil
}

// versionOf returns the version in which a built-in kind is stored.
func (e *embeddedStorage) versionOf(sample runtime.Object) string {
	kinds, _, _ := e.types.ObjectKinds(sample)
	for _, kind := range kinds {
		if kind.Version != runtime.APIVersionInternal {
			return kind.Version
		}
	}
	return "v1" // CRDs and APIServices have their own scheme
}

func (e *embeddedStorage) holding(goType reflect.Type) *store.Resource {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.byType[goType]
}

// Get implements registry.Cache.
func (e *embeddedStorage) Get(goType reflect.Type, namespace, name string) runtime.Object {
	resource := e.holding(goType)
	if resource == nil {
		return nil
	}
	return resource.Peek(namespacePrefix(resource, namespace) + name)
}

// List implements registry.Cache.
func (e *embeddedStorage) List(goType reflect.Type, namespace string) []runtime.Object {
	resource := e.holding(goType)
	if resource == nil {
		return nil
	}
	return resource.PeekAll(namespacePrefix(resource, namespace))
}

func namespacePrefix(resource *store.Resource, namespace string) string {
	if namespace == "" {
		return resource.Prefix()
	}
	return resource.Prefix() + namespace + "/"
}

// Stored returns the part of the store that holds a built-in resource, or nil for any other.
func (s *Server) Stored(resource schema.GroupResource) *store.Resource {
	s.storage.mu.RLock()
	defer s.storage.mu.RUnlock()
	return s.storage.opened[resource]
}
