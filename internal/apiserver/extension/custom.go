package extension

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdlisters "k8s.io/apiextensions-apiserver/pkg/client/listers/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/finalizer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A definition is one stored state of a CustomResourceDefinition. It never changes.
type definition struct {
	*crdv1.CustomResourceDefinition
	stored *apiextensions.CustomResourceDefinition
	// server is nil until the definition is established. Later states share it while they serve the same.
	server *customServer
}

func (d *definition) serves(version schema.GroupVersion) bool {
	return d.server != nil && d.Spec.Group == version.Group && apihelpers.HasServedCRDVersion(d.CustomResourceDefinition, version.Version)
}

// edition differs between any two states that serve differently.
func (d *definition) edition() string { return fmt.Sprint(d.UID, d.Generation, d.Status.AcceptedNames) }

// definition returns the current state of a definition, or nil.
func (a *API) definition(name string) *definition {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored, found := registry.Get[*apiextensions.CustomResourceDefinition](a.config.Env.Cache, "", name)
	if !found {
		return nil
	}
	return a.refresh(stored)
}

// allDefinitions returns the current state of every definition, sorted by name.
func (a *API) allDefinitions() (all []*definition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	current := map[string]*definition{}
	for _, stored := range registry.List[*apiextensions.CustomResourceDefinition](a.config.Env.Cache, "") {
		current[stored.Name] = a.refresh(stored)
		all = append(all, current[stored.Name])
	}
	for name, d := range a.definitions {
		if current[name] == nil {
			d.server.retire()
		}
	}
	a.definitions = current
	return all
}

// refresh brings a definition up to date. The caller has held mu since it read stored.
func (a *API) refresh(stored *apiextensions.CustomResourceDefinition) *definition {
	last := a.definitions[stored.Name]
	if last != nil && last.stored == stored {
		return last
	}
	next := &definition{CustomResourceDefinition: &crdv1.CustomResourceDefinition{}, stored: stored}
	utilruntime.Must(LoadTypes().Scheme.Convert(stored.DeepCopy(), next.CustomResourceDefinition, nil)) // it was converted to be stored
	if isEstablished(next.CustomResourceDefinition) {
		if last != nil && last.server != nil && last.edition() == next.edition() {
			next.server = last.server
		} else {
			next.server = a.newCustomServer()
		}
		next.server.show(next.CustomResourceDefinition)
	}
	if last != nil && last.server != next.server {
		last.server.retire()
	}
	a.definitions[stored.Name] = next
	return next
}

// isEstablished also looks at the names, since anybody who may write the status can set the condition.
func isEstablished(crd *crdv1.CustomResourceDefinition) bool {
	names := crd.Status.AcceptedNames
	return apihelpers.IsCRDConditionTrue(crd, crdv1.Established) &&
		names.Plural == crd.Spec.Names.Plural && names.Singular != "" && names.Kind != "" && names.ListKind != ""
}

func (a *API) serveCustom(w http.ResponseWriter, req *http.Request, info *request.RequestInfo) {
	d := a.definition(info.Resource + "." + info.APIGroup)
	if d == nil || !d.serves(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}) {
		a.config.NotFound.ServeHTTP(w, req)
		return
	}
	handler, err := d.server.handler()
	if err != nil {
		a.writeError(w, req, err)
		return
	}
	if info.Verb == "watch" {
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		defer context.AfterFunc(d.server.current, cancel)()
		req = req.WithContext(ctx)
	}
	handler.ServeHTTP(w, req)
}

func (a *API) writeError(w http.ResponseWriter, req *http.Request, err error) {
	responsewriters.ErrorNegotiated(err, a.config.Env.Codecs, schema.GroupVersion{}, w, req)
}

// A customServer is the library's handler for one edition of one definition. The handler is shown
// that definition alone and hears of no change: when it does, it leaves goroutines that nothing can end.
type customServer struct {
	handler func() (customHandler, error)
	shown   cache.Indexer
	current context.Context // ends the watches, whose objects would keep the old schema
	end     context.CancelFunc
}

type customHandler interface {
	http.Handler
	finalizer.CRClientGetter
}

func (a *API) newCustomServer() *customServer {
	s := &customServer{shown: cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)}
	s.current, s.end = context.WithCancel(context.Background())
	s.handler = sync.OnceValues(func() (customHandler, error) {
		c := a.config
		quantitycel.Limit()
		const servers = 1
		// It needs no handlers for discovery and no controller, since it gets only requests for established
		// resources. Without a map of base schemas it would ignore the definition's list types.
		return crdserver.NewCustomResourceDefinitionHandler(nil, nil, silentInformer{shown: s.shown}, c.NotFound,
			customPlacement(c.Env), c.Admission, nil, c.WebhookServices, c.WebhookClients, servers, c.Env.Authorizer,
			c.RequestTimeout, c.MinWatchTimeout, map[string]*spec.Schema{}, c.MaxRequestBytes)
	})
	return s
}

// show lets the handler see a later state. It hides when the definition was established: the handler
// would delay creates for two seconds, to let other servers catch up.
func (s *customServer) show(crd *crdv1.CustomResourceDefinition) {
	shown := *crd
	shown.Status = *crd.Status.DeepCopy()
	apihelpers.FindCRDCondition(&shown, crdv1.Established).LastTransitionTime = metav1.Time{}
	utilruntime.Must(s.shown.Update(&shown)) // fails only for an object without metadata
}

// watchGrace lets watchers read the last events of a resource before they are cut off.
const watchGrace = time.Second

func (s *customServer) retire() {
	if s != nil {
		time.AfterFunc(watchGrace, s.end)
	}
}

// A silentInformer has content and no events.
type silentInformer struct {
	cache.SharedIndexInformer
	shown cache.Indexer
}

func (i silentInformer) Informer() cache.SharedIndexInformer { return i }

func (i silentInformer) Lister() crdlisters.CustomResourceDefinitionLister {
	return crdlisters.NewCustomResourceDefinitionLister(i.shown)
}

func (silentInformer) AddEventHandler(cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	return nil, nil
}
