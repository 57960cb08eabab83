package control

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/engine/host"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
)

const (
	requestTimeout = time.Minute

	acceptWhole = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// Servers that cannot trim an object send all of it, and the rest is ignored.
	acceptMetadata = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
	acceptMetadataList = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," +
		"application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// A client makes requests for any resource as one identity.
type client struct {
	whole, metadata *rest.RESTClient
	encoder         runtime.Encoder
	fieldManager    string
	fastPath        host.FastPath        // optional
	term            *leaderelection.Term // guards the fast path
}

func newClient(config *rest.Config, fieldManager, controller string) (*client, *http.Client, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = path.Join(fieldManager, controller) // servers name the manager after the first part
	config.GroupVersion = &schema.GroupVersion{Version: "v1"}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, acceptWhole
	config.WarningHandler = rest.NoWarnings{}        // they are for the author of the template
	if config.QPS > 0 && config.RateLimiter == nil { // or each of the two clients would get that rate
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, cmp.Or(config.Burst, rest.DefaultBurst))
	}
	connection, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, nil, err
	}
	c := &client{fieldManager: fieldManager, encoder: protobuf.NewSerializer(clientscheme.Scheme, clientscheme.Scheme)}
	config.NegotiatedSerializer = clientscheme.Codecs.WithoutConversion()
	if c.whole, err = rest.RESTClientForConfigAndClient(config, connection); err != nil {
		return nil, nil, err
	}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	c.metadata, err = rest.RESTClientForConfigAndClient(config, connection)
	return c, connection, err
}

func collection(via *rest.RESTClient, method string, resource Resource, namespace string) *rest.Request {
	root := "/apis"
	if resource.Group == "" {
		root = "/api"
	}
	return via.Verb(method).AbsPath(path.Join(root, resource.Group, resource.Version)).
		NamespaceIfScoped(namespace, namespace != "").Resource(resource.Resource)
}

func (c *client) reading(resource Resource, metadataOnly bool, accept string, options *metav1.ListOptions) *rest.Request {
	via := c.metadata
	if !metadataOnly {
		via, accept = c.whole, acceptWhole
	}
	return collection(via, http.MethodGet, resource, "").SetHeader("Accept", accept).
		SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (c *client) list(ctx context.Context, resource Resource, metadataOnly bool, options metav1.ListOptions) (runtime.Object, error) {
	result := c.reading(resource, metadataOnly, acceptMetadataList, &options).Do(ctx)
	if !metadataOnly {
		return result.Get()
	}
	items := &metav1.PartialObjectMetadataList{}
	return items, decodeMetadata(result, items)
}

func (c *client) watch(ctx context.Context, resource Resource, metadataOnly bool, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.reading(resource, metadataOnly, acceptMetadata, &options).Watch(ctx)
}

func (c *client) get(ctx context.Context, ref Ref) (*metav1.PartialObjectMetadata, error) {
	return send(ctx, collection(c.metadata, http.MethodGet, ref.Resource, ref.Namespace).Name(ref.Name))
}

// listPage is how many objects a check lists at a time.
const listPage = 500

// first returns the metadata of the first wanted object of a collection, or nil. A server may send a page
// that is short or empty though more follow, so only the lack of a continue token ends the search.
func (c *client) first(ctx context.Context, in Ref, options metav1.ListOptions, wanted func(Object) bool) (*metav1.PartialObjectMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for {
		page := &metav1.PartialObjectMetadataList{}
		request := collection(c.metadata, http.MethodGet, in.Resource, in.Namespace).SetHeader("Accept", acceptMetadataList).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
		if err := decodeMetadata(request.Do(ctx), page); err != nil {
			return nil, err
		}
		for i := range page.Items {
			if wanted(&page.Items[i]) {
				return &page.Items[i], nil
			}
		}
		if page.Continue == "" {
			return nil, nil
		}
		options.Continue, options.Limit = page.Continue, listPage
	}
}

// fetch returns the JSON that answers a question.
func (c *client) fetch(ctx context.Context, r request) ([]byte, error) {
	query, err := url.ParseQuery(r.query)
	if err != nil {
		return nil, err
	}
	method := http.MethodGet
	if r.body != "" {
		method = http.MethodPost
	}
	call := collection(c.whole, method, r.of.Resource, r.of.Namespace).SetHeader("Accept", runtime.ContentTypeJSON)
	if r.of.Name != "" {
		call.Name(r.of.Name)
	}
	if r.subresource != "" {
		call.SubResource(r.subresource)
	}
	if r.body != "" {
		call.SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(r.body))
	}
	for name, values := range query {
		for _, value := range values {
			call.Param(name, value)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := call.Do(ctx)
	body, _ := result.Raw()
	return body, result.Error() // unlike Raw's error, it has the server's own message
}

// fetchList joins the pages of a list that the server has split unasked.
func (c *client) fetchList(ctx context.Context, r request) ([]byte, error) {
	query, err := url.ParseQuery(r.query)
	if err != nil || query.Has("limit") {
		return c.fetch(ctx, r)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var items []json.RawMessage
	for {
		body, err := c.fetch(ctx, r)
		var page struct {
			metav1.TypeMeta `json:",inline"`
			Metadata        metav1.ListMeta   `json:"metadata"`
			Items           []json.RawMessage `json:"items"`
		}
		if err != nil {
			return nil, err
		} else if err := json.Unmarshal(body, &page); err != nil {
			return nil, fmt.Errorf("the answer of %s is malformed: %w", r.of.Resource, err)
		}
		switch items = append(items, page.Items...); {
		case page.Metadata.Continue != "":
			query.Set("continue", page.Metadata.Continue)
			r.query = query.Encode()
		case query.Has("continue"):
			page.Items = items
			return json.Marshal(page)
		default:
			return body, nil
		}
	}
}

// takeFastPath returns the stored object, or an empty one where the server would answer with a Status.
func (c *client) takeFastPath(ctx context.Context, w *Write) (answer Object, taken bool, err error) {
	taken = true // a write after the end of the term goes no further
	err = c.term.Guarded(func() (err error) {
		var stored runtime.Object
		stored, taken, err = c.fastPath(ctx, inprocess.TypedWrite{
			Verb: string(w.Verb), Resource: w.Target.Resource.GroupVersionResource, Subresource: w.Subresource,
			Namespace: w.Target.Namespace, Name: w.Target.Name, Body: w.body, Edit: w.edit, Deletion: w.deletion,
		})
		if answer, _ = stored.(Object); answer == nil {
			answer = &metav1.PartialObjectMetadata{}
		}
		return err
	})
	return answer, taken, err
}

// write returns at least the metadata of the server's answer, which is empty if that was a Status.
func (c *client) write(ctx context.Context, w *Write) (Object, error) {
	if c.fastPath != nil && (w.body == nil || isBuiltIn(w.body)) {
		if answer, taken, err := c.takeFastPath(ctx, w); taken {
			return answer, err
		}
	}
	method := map[Verb]string{Create: http.MethodPost, Update: http.MethodPut, Patch: http.MethodPatch, Delete: http.MethodDelete, DeleteCollection: http.MethodDelete}[w.Verb]
	request := collection(c.metadata, method, w.Target.Resource, w.Target.Namespace)
	if w.read != nil || w.applies {
		request = request.Name(w.Target.Name)
	}
	if w.applies {
		request = request.Param("fieldManager", c.fieldManager).Param("force", "true")
	}
	if w.Subresource != "" {
		request = request.SubResource(w.Subresource)
	}
	if pass := trace.PassOf(ctx); pass != nil {
		request = request.SetHeader(trace.PassHeader, pass.Header())
	}
	body, contentType, err := c.encode(w)
	if err != nil {
		return nil, err
	}
	if request.SetHeader("Content-Type", contentType).Body(body); w.Verb == DeleteCollection {
		return nil, request.SetHeader("Accept", acceptMetadataList).Timeout(requestTimeout).Do(ctx).Error()
	}
	return send(ctx, request)
}

func (c *client) encode(w *Write) (body []byte, contentType string, err error) {
	defer recoverInto(&err, "encoding the object")
	switch {
	case w.whole != nil:
		return w.whole, runtime.ContentTypeJSON, nil
	case w.applies:
		return w.patch, string(types.ApplyPatchType), nil
	case w.Verb == Patch:
		return w.patch, string(types.MergePatchType), nil
	case w.Verb == Delete, w.Verb == DeleteCollection:
		body, err = json.Marshal(w.deletion)
		return body, runtime.ContentTypeJSON, err
	case !isBuiltIn(w.body):
		body, err = encodeJSON(w.body, w.Target.Resource.GroupVersionKind())
		return body, runtime.ContentTypeJSON, err
	default:
		kinds, _, err := clientscheme.Scheme.ObjectKinds(w.body)
		if err != nil {
			return nil, "", err
		}
		if w.Subresource == scaleSubresource { // its kind may be served by an extension that speaks only JSON
			body, err = encodeJSON(w.body, kinds[0])
			return body, runtime.ContentTypeJSON, err
		}
		// Encoding needs the kind set, and a plan's object may be shared.
		stamped := objectwalk.ShallowCopy(w.body)
		stamped.GetObjectKind().SetGroupVersionKind(kinds[0])
		body, err = runtime.Encode(c.encoder, stamped)
		return body, runtime.ContentTypeProtobuf, err
	}
}

func send(ctx context.Context, request *rest.Request) (*metav1.PartialObjectMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer := &metav1.PartialObjectMetadata{}
	return answer, decodeMetadata(request.SetHeader("Accept", acceptMetadata).Do(ctx), answer)
}

// decodeMetadata leaves into empty if the server answered with a Status of success.
func decodeMetadata[T runtime.Object](result rest.Result, into T) error {
	if err := result.Error(); err != nil {
		return err
	}
	obj, err := result.Get()
	if runtime.IsNotRegisteredError(err) {
		whole, _ := result.Raw()
		return json.Unmarshal(whole, into)
	}
	if trimmed, ok := obj.(T); ok {
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(trimmed).Elem())
	}
	return err
}
