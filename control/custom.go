package control

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
)

// isBuiltIn tells the types that have protobuf. client-go's scheme cannot: programs add their own to it.
func isBuiltIn(obj Object) bool {
	return strings.HasPrefix(reflect.TypeOf(obj).Elem().PkgPath(), "k8s.io/api/")
}

func encodeJSON(obj Object, kind schema.GroupVersionKind) ([]byte, error) {
	stamped := clone(obj) // an Unstructured keeps its kind in a map, which a shallow copy would share
	stamped.GetObjectKind().SetGroupVersionKind(kind)
	return json.Marshal(stamped)
}

// A customSource lists and watches a kind in JSON, so that its Go type needs no scheme and no list type.
//
// An object that does not fit the type is left out. Failing instead would let one user's object stop
// the cache for everybody.
type customSource struct {
	client    *client
	resource  Resource
	newObject func() Object
	log       *slog.Logger
}

func (s customSource) request(options metav1.ListOptions) *rest.Request {
	return collection(s.client.whole, http.MethodGet, s.resource, "").SetHeader("Accept", runtime.ContentTypeJSON).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (s customSource) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	result := s.request(options).Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var page struct {
		Metadata metav1.ListMeta
		Items    []json.RawMessage
	}
	if err := json.Unmarshal(body, &page); err != nil {
		return nil, err
	}
	list := &internalversion.List{ListMeta: page.Metadata}
	for _, item := range page.Items {
		if obj, fits := s.decode(item); fits {
			list.Items = append(list.Items, obj)
		}
	}
	return list, nil
}

// decode returns just the name and version of an object that does not fit.
func (s customSource) decode(data []byte) (obj Object, fits bool) {
	obj = s.newObject()
	err := utiljson.Unmarshal(data, obj)
	if err == nil {
		return obj, true
	}
	var partial metav1.PartialObjectMetadata
	_ = utiljson.Unmarshal(data, &partial) // the server has checked the metadata
	s.log.Error("Ignoring an object that does not fit its Go type", "kind", s.resource.Kind, "namespace", partial.Namespace, "name", partial.Name, "err", err)
	obj = s.newObject()
	obj.SetNamespace(partial.Namespace)
	obj.SetName(partial.Name)
	obj.SetResourceVersion(partial.ResourceVersion)
	return obj, false
}

func (s customSource) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	body, err := s.request(options).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcher(customEvents{s, body, json.NewDecoder(body)}, reporter), nil
}

// customEvents is a watch.Decoder.
type customEvents struct {
	source customSource
	body   io.Closer
	stream *json.Decoder
}

func (e customEvents) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType
		Object json.RawMessage
	}
	if err := e.stream.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		status := &metav1.Status{}
		return event.Type, status, json.Unmarshal(event.Object, status)
	}
	obj, fits := e.source.decode(event.Object)
	if !fits {
		return watch.Deleted, obj, nil
	}
	return event.Type, obj, nil
}

func (e customEvents) Close() { _ = e.body.Close() }
