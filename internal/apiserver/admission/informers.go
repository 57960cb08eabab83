package admission

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/admissionregistration"
	"k8s.io/client-go/informers/core"
	"k8s.io/client-go/informers/internalinterfaces"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// The library's plugins read through informers, which would lag behind the store. The stand-ins here
// never do. Each has just the methods that the library calls; the embedded interfaces are nil.

// webhookInformers offers the stored namespaces, and one fixed set of webhook configurations.
type webhookInformers struct {
	informers.SharedInformerFactory
	namespaces, configurations cache.Indexer
}

func (f webhookInformers) Core() core.Interface { return core.New(f, "", nil) }

func (f webhookInformers) Admissionregistration() admissionregistration.Interface {
	return admissionregistration.New(f, "", nil)
}

func (f webhookInformers) InformerFor(obj runtime.Object, _ internalinterfaces.NewInformerFunc) cache.SharedIndexInformer {
	if _, isNamespace := obj.(*corev1.Namespace); isNamespace {
		return &syncedInformer{indexer: f.namespaces}
	}
	return &syncedInformer{indexer: f.configurations}
}

// A syncedInformer is always up to date, and has no events to tell.
type syncedInformer struct {
	cache.SharedIndexInformer
	indexer cache.Indexer
}

func (*syncedInformer) HasSynced() bool { return true }

func (i *syncedInformer) GetIndexer() cache.Indexer { return i.indexer }

func (i *syncedInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return i, nil
}

// storedNamespaces looks namespaces up in the store.
type storedNamespaces struct {
	cache.Indexer
	store registry.Cache
}

func (n storedNamespaces) GetByKey(name string) (any, bool, error) {
	ns, found := registry.Get[*corev1.Namespace](n.store, "", name)
	return ns, found, nil
}

func namespaceLister(store registry.Cache) corelisters.NamespaceLister {
	return corelisters.NewNamespaceLister(storedNamespaces{store: store})
}
