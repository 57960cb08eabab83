package cache

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	strictjson "sigs.k8s.io/json"

	"github.com/setpoint/setpoint/internal/api/quantity"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A customSource lists and watches a kind in JSON, so that its Go type needs no scheme and no list type.
//
// An object that does not fit the type is cached as an Undecodable. Failing instead would let one user's object
// stop the cache for everybody.
type customSource struct {
	client    *apiclient.Client
	table     *Table
	newObject func() object.Object
}

// An Undecodable is the metadata of an object that does not fit its Go type. It is not reconciled. A plan that reads it
// fails, because one that took it for absent might delete what belongs to it.
type Undecodable struct {
	metav1.PartialObjectMetadata
	Err error
}

func (s customSource) request(options metav1.ListOptions) *rest.Request {
	return s.client.JSONRequest(s.table.collection(), options)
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
		list.Items = append(list.Items, s.decode(item))
	}
	return list, nil
}

func (s customSource) decode(data []byte) object.Object {
	obj := s.newObject()
	err := s.unmarshal(data, obj)
	if err == nil {
		return obj
	}
	m := &Undecodable{Err: err}
	_ = utiljson.Unmarshal(data, &m.PartialObjectMetadata) // the server has checked the metadata
	s.table.log.Error("Ignoring an object that does not fit its Go type",
		"kind", s.table.resource.Kind, "namespace", m.Namespace, "name", m.Name, "err", err)
	return m
}

func (s customSource) unmarshal(data []byte, into object.Object) (err error) {
	defer object.RecoverInto(&err, "decoding it")
	if err := quantity.CheckJSON(data, reflect.TypeOf(into)); err != nil {
		return err
	}
	unknown, err := strictjson.UnmarshalStrict(data, into, strictjson.DisallowUnknownFields)
	if len(unknown) > 0 {
		s.table.unknownFields.Store(true)
	}
	return err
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
	return event.Type, e.source.decode(event.Object), nil
}

func (e customEvents) Close() { _ = e.body.Close() }
