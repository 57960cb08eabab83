package apiserver

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/apiserver/openapi"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources"
	"github.com/setpoint/setpoint/internal/apiserver/unknownfields"
)

// builtIn is what the servers of a process share if they have the same features. It never changes.
type builtIn struct {
	scheme     *runtime.Scheme
	codecs     serializer.CodecFactory
	models     *openapi.Models
	quantities *quantity.Checker
	unknown    *unknownfields.Pruner
}

// builtIns has a func() (*builtIn, error) for the text of each features.Set.
var builtIns sync.Map

func loadBuiltIn(set features.Set) (*builtIn, error) {
	load, _ := builtIns.LoadOrStore(set.String(), sync.OnceValues(func() (*builtIn, error) { return newBuiltIn(set) }))
	return load.(func() (*builtIn, error))()
}

func newBuiltIn(set features.Set) (*builtIn, error) {
	scheme, err := registry.NewScheme(resources.GroupsFor(set), set)
	if err != nil {
		return nil, err
	}
	codecs := serializer.NewCodecFactory(scheme,
		serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf())
	return &builtIn{scheme, codecs, openapi.NewBuiltInModels(scheme, set), quantity.NewChecker(scheme), unknownfields.New(set)}, nil
}
