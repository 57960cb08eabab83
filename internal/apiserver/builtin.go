package apiserver

import (
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/apiserver/openapi"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources"
)

// builtIn is what the servers of a process share if they have the same features. It never changes.
type builtIn struct {
	scheme     *runtime.Scheme
	codecs     serializer.CodecFactory
	models     *openapi.Models
	quantities *quantity.Checker
}

// builtIns has a func() (*builtIn, error) for the text of each features.Set.
var builtIns sync.Map

func loadBuiltIn(set features.Set) (*builtIn, error) {
	load, _ := builtIns.LoadOrStore(set.String(), sync.OnceValues(func() (*builtIn, error) { return newBuiltIn(set) }))
	return load.(func() (*builtIn, error))()
}

func newBuiltIn(set features.Set) (*builtIn, error) {
	scheme, err := registry.NewScheme(resources.Groups(), set)
	if err != nil {
		return nil, err
	}
	codecs := serializer.NewCodecFactory(scheme,
		serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf())
	return &builtIn{scheme, codecs, openapi.NewModels(scheme), quantity.NewChecker(scheme)}, nil
}

// withFeatures lets the handlers of subresources and reviews use features.From.
func (s *Server) withFeatures(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		next.ServeHTTP(w, req.WithContext(features.NewContext(req.Context(), s.config.Features)))
	})
}
