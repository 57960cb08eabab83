package extension

import (
	"sync"

	crdinstall "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/install"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresourcedefinition"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	serviceinstall "k8s.io/kube-aggregator/pkg/apis/apiregistration/install"
	servicev1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	serviceopenapi "k8s.io/kube-aggregator/pkg/generated/openapi"
	serviceregistry "k8s.io/kube-aggregator/pkg/registry/apiservice/etcd"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/openapi"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A Group serves CustomResourceDefinitions or APIServices.
type Group struct {
	Version schema.GroupVersion
	Routes  registry.Routes
}

// Types describe the two kinds. Their libraries bring their own hub versions, so they have a scheme
// apart from the other built-in kinds.
type Types struct {
	Scheme *runtime.Scheme
	Codecs serializer.CodecFactory
	Models *openapi.Models
}

// LoadTypes returns what all servers of a process share. It never changes.
var LoadTypes = sync.OnceValue(func() Types {
	scheme := runtime.NewScheme()
	crdinstall.Install(scheme)
	serviceinstall.Install(scheme)
	unversioned := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, unversioned)
	scheme.AddUnversionedTypes(unversioned, &metav1.Status{}, &metav1.APIResourceList{})
	return Types{
		scheme, serializer.NewCodecFactory(scheme),
		openapi.NewModels(scheme, crdopenapi.GetOpenAPIDefinitions, serviceopenapi.GetOpenAPIDefinitions),
	}
})

type apiServiceStore = serviceregistry.REST

func (a *API) openKinds() ([]Group, error) {
	types := LoadTypes()
	in := func(version schema.GroupVersion) placement {
		return placement{a.config.Env, types.Codecs.LegacyCodec(version), version, groupPrefix}
	}
	crds, err := customresourcedefinition.NewREST(types.Scheme, in(crdv1.SchemeGroupVersion))
	if err != nil {
		return nil, err
	}
	if !a.config.Env.Features.Enabled(features.DefinitionColumns) {
		crds.TableConvertor = rest.NewDefaultTableConvertor(crds.DefaultQualifiedResource)
	}
	// The library panics if it cannot open the store, so damaged data must be found first.
	services, err := in(servicev1.SchemeGroupVersion).open(servicev1.Resource("apiservices"), newAPIService)
	if err != nil {
		return nil, err
	}
	a.serviceStore = serviceregistry.NewREST(types.Scheme, services)
	return []Group{
		{servicev1.SchemeGroupVersion, registry.Routes{
			"apiservices": a.serviceStore, "apiservices/status": serviceregistry.NewStatusREST(types.Scheme, a.serviceStore),
		}},
		{crdv1.SchemeGroupVersion, registry.Routes{
			"customresourcedefinitions":        crds,
			"customresourcedefinitions/status": customresourcedefinition.NewStatusREST(types.Scheme, crds),
		}},
	}, nil
}

// A placement keeps a resource under its group's name, as upstream does for extensions.
type placement struct {
	env     *registry.Env
	codec   runtime.Codec
	version runtime.GroupVersioner
	prefix  func(schema.GroupResource) string
}

func customPlacement(env *registry.Env) placement {
	return placement{env: env, codec: unstructured.UnstructuredJSONScheme, prefix: customPrefix}
}

// GetRESTOptions implements generic.RESTOptionsGetter.
func (p placement) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	options := p.env.Storage(resource, p.prefix(resource), p.codec)
	options.StorageConfig.EncodeVersioner = p.version
	return options, nil
}

// open checks that the resource's saved objects can be read.
func (p placement) open(resource schema.GroupResource, newObject func() runtime.Object) (generic.RESTOptions, error) {
	options, err := p.GetRESTOptions(resource, nil)
	if err != nil {
		return options, err
	}
	_, destroy, err := options.Decorator(options.StorageConfig, options.ResourcePrefix, nil, newObject, nil, nil, nil, nil)
	if err == nil {
		destroy()
	}
	return options, err
}
