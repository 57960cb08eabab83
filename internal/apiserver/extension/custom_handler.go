package extension

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/finalizer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
)

// A customServer is the library's handler for one CRD, for as long as its servingKey stays the same. The handler sees
// that CRD alone and gets no events, because on a change it would leave goroutines that nothing can end.
type customServer struct {
	handler func() (customHandler, error)
	crds    cache.Indexer
	current context.Context // ends the watches, whose objects would keep the old schema
	end     context.CancelFunc
}

type customHandler interface {
	http.Handler
	finalizer.CRClientGetter
}

func (a *API) newCustomServer() *customServer {
	s := &customServer{crds: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
	s.current, s.end = context.WithCancel(context.Background())
	s.handler = sync.OnceValues(func() (customHandler, error) {
		c := a.config
		quantitycel.Limit()
		const servers = 1
		// It needs no handlers for discovery and no controller, since it gets only requests for established
		// resources. Without a map of base schemas it would ignore the definition's list types.
		return crdserver.NewCustomResourceDefinitionHandler(nil, nil, staticInformer{crds: s.crds}, c.NotFound,
			customPlacement(c.Env), c.Admission, nil, c.WebhookServices, c.WebhookClients, servers, c.Env.Authorizer,
			c.RequestTimeout, c.MinWatchTimeout, map[string]*spec.Schema{}, c.MaxRequestBytes)
	})
	return s
}

// setCRD gives the handler a later state of the CRD. It hides when that was established, because the handler would
// delay creates for two seconds to let other servers catch up.
func (s *customServer) setCRD(crd *crdv1.CustomResourceDefinition) {
	copied := *crd
	copied.Status = *crd.Status.DeepCopy()
	apihelpers.FindCRDCondition(&copied, crdv1.Established).LastTransitionTime = metav1.Time{}
	utilruntime.Must(s.crds.Update(&copied)) // fails only for an object without metadata
}

// watchGrace lets watchers read the last events of a resource before they are cut off.
const watchGrace = time.Second

func (s *customServer) retire() {
	if s != nil {
		time.AfterFunc(watchGrace, s.end)
	}
}

// A staticInformer has content and no events.
type staticInformer struct {
	cache.SharedIndexInformer
	crds cache.Indexer
}

func (i staticInformer) Informer() cache.SharedIndexInformer { return i }

func (i staticInformer) Lister() crdlisters.CustomResourceDefinitionLister {
	return crdlisters.NewCustomResourceDefinitionLister(i.crds)
}

func (staticInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}
