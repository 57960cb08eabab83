package extension

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A definition is one stored state of a CustomResourceDefinition (CRD). It never changes.
type definition struct {
	*crdv1.CustomResourceDefinition
	stored *apiextensions.CustomResourceDefinition
	// server is nil until the definition is established. Later states share it while they serve the same.
	server *customServer
}

func (d *definition) serves(version schema.GroupVersion) bool {
	return d.server != nil && d.Spec.Group == version.Group &&
		apihelpers.HasServedCRDVersion(d.CustomResourceDefinition, version.Version)
}

// servingKey differs between any two states of a CRD that are served differently.
func (d *definition) servingKey() string {
	return fmt.Sprint(d.UID, d.Generation, d.Status.AcceptedNames)
}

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
	// It was converted to be stored.
	utilruntime.Must(LoadTypes().Scheme.Convert(stored.DeepCopy(), next.CustomResourceDefinition, nil))
	if isEstablished(next.CustomResourceDefinition) {
		if last != nil && last.server != nil && last.servingKey() == next.servingKey() {
			next.server = last.server
		} else {
			next.server = a.newCustomServer()
		}
		next.server.setCRD(next.CustomResourceDefinition)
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
