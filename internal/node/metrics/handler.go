package metrics

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// Version is the API version that Handler serves.
var Version = v1beta1.SchemeGroupVersion

// Resources lists what Handler serves, for discovery.
func Resources() []metav1.APIResource {
	verbs := []string{"get", "list"}
	return []metav1.APIResource{
		{Name: "nodes", Kind: "NodeMetrics", Verbs: verbs},
		{Name: "pods", Kind: "PodMetrics", Verbs: verbs, Namespaced: true},
	}
}

var codecs = sync.OnceValue(func() serializer.CodecFactory {
	scheme := runtime.NewScheme()
	utilruntime.Must(v1beta1.AddToScheme(scheme))
	utilruntime.Must(metav1.AddMetaToScheme(scheme))
	return serializer.NewCodecFactory(scheme)
})

// Handler serves /apis/metrics.k8s.io/v1beta1. It leaves authentication and authorization to the server in front of it.
// If meter is nil, it reports only simulated nodes.
func Handler(source Source, meter Meter) http.Handler {
	resolver := &request.RequestInfoFactory{APIPrefixes: sets.NewString("apis"), GrouplessAPIPrefixes: sets.NewString()}
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodGet && strings.TrimSuffix(req.URL.Path, "/") == "/apis/"+Version.String() {
			discovery.NewAPIVersionHandler(codecs(), Version, discovery.APIResourceListerFunc(Resources)).ServeHTTP(w, req)
			return
		}
		info, err := resolver.NewRequestInfo(req)
		if err != nil || !isServed(info) {
			err = apierrors.NewGenericServerResponse(http.StatusNotFound, "", Version.WithResource("").GroupResource(),
				"", "", 0, false)
		} else {
			err = serve(w, req, source, meter, info)
		}
		if err != nil {
			responsewriters.ErrorNegotiated(err, codecs(), Version, w, req)
		}
	})
}

func isServed(info *request.RequestInfo) bool {
	if info.APIGroup != Version.Group || info.APIVersion != Version.Version || info.Subresource != "" {
		return false
	}
	return info.Resource == "nodes" && info.Namespace == "" ||
		info.Resource == "pods" && (info.Namespace != "" || info.Verb != "get")
}

func serve(w http.ResponseWriter, req *http.Request, source Source, meter Meter, info *request.RequestInfo) error {
	resource := Version.WithResource(info.Resource).GroupResource()
	if info.Verb != "get" && info.Verb != "list" {
		return apierrors.NewMethodNotSupported(resource, info.Verb)
	}
	media, _, err := negotiation.NegotiateOutputMediaType(req, codecs(), tables{})
	if err != nil {
		return err
	}
	wanted, err := newQuery(req, info)
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	answer, err := measure(req.Context(), source, meter, info, wanted)
	if err != nil {
		return err
	}
	items, err := meta.ExtractList(answer)
	if err != nil {
		return err
	}
	version := Version
	switch {
	case info.Verb == "get" && len(items) == 0:
		return apierrors.NewNotFound(resource, info.Name)
	case media.Convert != nil:
		answer, version = tableOf(items), metav1.SchemeGroupVersion
	case info.Verb == "get":
		answer = items[0]
	}
	responsewriters.WriteObjectNegotiated(codecs(), tables{}, version, w, req, http.StatusOK, answer, false)
	return nil
}

func measure(
	ctx context.Context, source Source, meter Meter, info *request.RequestInfo, wanted query,
) (runtime.Object, error) {
	nodes, err := source.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	pods, err := source.Pods(ctx, info.Namespace)
	if err != nil {
		return nil, err
	}
	now := metav1.NewTime(time.Now().Truncate(time.Second))
	if info.Resource == "nodes" {
		nodes = matching(wanted, nodes)
		return ofNodes(nodes, pods, meter.read(ctx, nodes), now), nil
	}
	pods = matching(wanted, pods)
	return ofPods(nodes, pods, meter.read(ctx, nodesWithPods(nodes, pods)), now), nil
}

// A query selects nodes or Pods.
type query struct {
	labels labels.Selector
	fields fields.Selector
}

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

func newQuery(req *http.Request, info *request.RequestInfo) (q query, err error) {
	if info.Verb == "get" {
		return query{labels.Everything(), fields.OneTermEqualSelector(nameField, info.Name)}, nil
	}
	parameters := req.URL.Query()
	if q.labels, err = labels.Parse(parameters.Get("labelSelector")); err != nil {
		return q, err
	}
	q.fields, err = fields.ParseAndTransformSelector(parameters.Get("fieldSelector"),
		runtime.DefaultMetaV1FieldSelectorConversion)
	return q, err
}

func matching[T metav1.Object](q query, all []T) []T {
	return slices.DeleteFunc(slices.Clone(all), func(obj T) bool {
		return !q.labels.Matches(labels.Set(obj.GetLabels())) ||
			!q.fields.Empty() && !q.fields.Matches(fields.Set{nameField: obj.GetName(), namespaceField: obj.GetNamespace()})
	})
}
