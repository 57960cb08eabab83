package apiclient

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Collection is the objects of a resource in one namespace, or in all for "".
type Collection struct {
	Resource  object.Resource
	Namespace string
}

func (c *Client) listRequest(in Collection, metadataOnly bool, accept string, options *metav1.ListOptions) *rest.Request {
	via := c.metadata
	if !metadataOnly {
		via, accept = c.typed, acceptWhole
	}
	return newRequest(via, http.MethodGet, in.Resource, in.Namespace).SetHeader("Accept", accept).
		SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// List returns one page: of a built-in type, or a PartialObjectMetadataList.
func (c *Client) List(
	ctx context.Context, in Collection, metadataOnly bool, options metav1.ListOptions,
) (runtime.Object, error) {
	result := c.listRequest(in, metadataOnly, acceptMetadataList, &options).Do(ctx)
	if !metadataOnly {
		return result.Get()
	}
	items := &metav1.PartialObjectMetadataList{}
	return items, decodeMetadata(result, items)
}

// Watch watches a built-in type, or the metadata of any.
func (c *Client) Watch(
	ctx context.Context, in Collection, metadataOnly bool, options metav1.ListOptions,
) (watch.Interface, error) {
	options.Watch = true
	return c.listRequest(in, metadataOnly, acceptMetadata, &options).Watch(ctx)
}

// JSONRequest returns a list or a watch whose answer is JSON, which the caller decodes.
func (c *Client) JSONRequest(in Collection, options metav1.ListOptions) *rest.Request {
	return c.listRequest(in, false, "", &options).SetHeader("Accept", runtime.ContentTypeJSON)
}

// GetMetadata reads one object's metadata.
func (c *Client) GetMetadata(ctx context.Context, ref object.Ref) (*metav1.PartialObjectMetadata, error) {
	return send(ctx, newRequest(c.metadata, http.MethodGet, ref.Resource, ref.Namespace).Name(ref.Name))
}

// PageSize is how many objects are listed at a time.
const PageSize = 500

// FindFirst returns the metadata of the first wanted object of a collection, or nil. A server may send a page
// that is short or empty though more follow, so only the lack of a continue token ends the search.
func (c *Client) FindFirst(
	ctx context.Context, in object.Ref, options metav1.ListOptions, wanted func(object.Object) bool,
) (*metav1.PartialObjectMetadata, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	for {
		page := &metav1.PartialObjectMetadataList{}
		request := newRequest(c.metadata, http.MethodGet, in.Resource, in.Namespace).SetHeader("Accept", acceptMetadataList).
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
		options.Continue, options.Limit = page.Continue, PageSize
	}
}

// A Query is a request that changes nothing, and is answered in JSON.
type Query struct {
	// Of is an object, or without a name a collection.
	Of          object.Ref
	Subresource string
	// Params is the URL's encoded query string.
	Params string
	// Body makes the request a POST, as for a SubjectAccessReview.
	Body string
}

// Query returns the JSON of the server's answer.
func (c *Client) Query(ctx context.Context, r Query) ([]byte, error) {
	query, err := url.ParseQuery(r.Params)
	if err != nil {
		return nil, err
	}
	method := http.MethodGet
	if r.Body != "" {
		method = http.MethodPost
	}
	call := newRequest(c.typed, method, r.Of.Resource, r.Of.Namespace).SetHeader("Accept", runtime.ContentTypeJSON)
	if r.Of.Name != "" {
		call.Name(r.Of.Name)
	}
	if r.Subresource != "" {
		call.SubResource(r.Subresource)
	}
	if r.Body != "" {
		call.SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(r.Body))
	}
	for name, values := range query {
		for _, value := range values {
			call.Param(name, value)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	result := call.Do(ctx)
	body, _ := result.Raw()
	return body, result.Error() // unlike Raw's error, it has the server's own message
}

// QueryList is Query for a list. Unless the query sets a limit, it joins the pages into which the server splits it.
func (c *Client) QueryList(ctx context.Context, r Query) ([]byte, error) {
	query, err := url.ParseQuery(r.Params)
	if err != nil || query.Has("limit") {
		return c.Query(ctx, r)
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	var items []json.RawMessage
	for {
		body, err := c.Query(ctx, r)
		var page struct {
			metav1.TypeMeta `json:",inline"`
			Metadata        metav1.ListMeta   `json:"metadata"`
			Items           []json.RawMessage `json:"items"`
		}
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(body, &page); err != nil {
			return nil, fmt.Errorf("the answer of %s is malformed: %w", r.Of.Resource, err)
		}
		items = append(items, page.Items...)
		switch {
		case page.Metadata.Continue != "":
			query.Set("continue", page.Metadata.Continue)
			r.Params = query.Encode()
		case query.Has("continue"):
			page.Items = items
			return json.Marshal(page)
		default:
			return body, nil
		}
	}
}
