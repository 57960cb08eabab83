package apiclient

import (
	"context"
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Write is one request that changes the cluster.
type Write struct {
	Verb        object.Verb
	Target      object.Ref
	Subresource string
	Payload
}

// A Payload is what a write sends. Which fields are set depends on the verb.
type Payload struct {
	// Read is the version that the write is based on. It is nil for a new object.
	Read object.Object
	// Body is that of a create or an update.
	Body object.Object
	// RawBody, if set, is sent in its place. It is JSON, and has the fields that Body's Go type lacks.
	RawBody []byte
	// Patch is a JSON merge patch, or with IsApply a server-side apply.
	Patch   []byte
	IsApply bool
	// Edit optionally does to a copy of the stored object what Patch does, which lets the fast path take the write.
	Edit     func(runtime.Object)
	Deletion metav1.DeleteOptions
}

// A FastPath hands a write to an API server in the same process, without encoding it. If it has not taken the write,
// nothing has been stored. The result must not be changed, and is nil where the server would answer with a Status.
type FastPath func(context.Context, inprocess.TypedWrite) (stored runtime.Object, taken bool, err error)

// UseFastPath has the client offer its writes to a fast path for as long as the term lasts. Call it before any request.
func (c *Client) UseFastPath(fastPath FastPath, term *leaderelection.Term) {
	c.fastPath, c.term = fastPath, term
}

var methods = map[object.Verb]string{
	object.Create:           http.MethodPost,
	object.Update:           http.MethodPut,
	object.Patch:            http.MethodPatch,
	object.Delete:           http.MethodDelete,
	object.DeleteCollection: http.MethodDelete,
}

// Write returns at least the metadata of the server's answer, which is empty if that was a Status.
func (c *Client) Write(ctx context.Context, w *Write) (object.Object, error) {
	if c.fastPath != nil && (w.Body == nil || object.IsBuiltIn(w.Body)) {
		if answer, taken, err := c.takeFastPath(ctx, w); taken {
			return answer, err
		}
	}
	request := newRequest(c.metadata, methods[w.Verb], w.Target.Resource, w.Target.Namespace)
	if w.Read != nil || w.IsApply {
		request = request.Name(w.Target.Name)
	}
	if w.IsApply {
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
	request.SetHeader("Content-Type", contentType).Body(body)
	if w.Verb == object.DeleteCollection {
		return nil, request.SetHeader("Accept", acceptMetadataList).Timeout(RequestTimeout).Do(ctx).Error()
	}
	return send(ctx, request)
}

// takeFastPath returns the stored object, or an empty one where the server would answer with a Status.
func (c *Client) takeFastPath(ctx context.Context, w *Write) (answer object.Object, taken bool, err error) {
	taken = true // a write after the end of the term goes no further
	err = c.term.Guarded(func() (err error) {
		var stored runtime.Object
		stored, taken, err = c.fastPath(ctx, inprocess.TypedWrite{
			Verb: string(w.Verb), Resource: w.Target.Resource.GroupVersionResource, Subresource: w.Subresource,
			Namespace: w.Target.Namespace, Name: w.Target.Name, Body: w.Body, Edit: w.Edit, Deletion: w.Deletion,
		})
		answer, _ = stored.(object.Object)
		if answer == nil {
			answer = &metav1.PartialObjectMetadata{}
		}
		return err
	})
	return answer, taken, err
}

func (c *Client) encode(w *Write) (body []byte, contentType string, err error) {
	defer object.RecoverInto(&err, "encoding the object")
	switch {
	case w.RawBody != nil:
		return w.RawBody, runtime.ContentTypeJSON, nil
	case w.IsApply:
		return w.Patch, string(types.ApplyPatchType), nil
	case w.Verb == object.Patch:
		return w.Patch, string(types.MergePatchType), nil
	case w.Verb == object.Delete, w.Verb == object.DeleteCollection:
		body, err = json.Marshal(w.Deletion)
		return body, runtime.ContentTypeJSON, err
	case !object.IsBuiltIn(w.Body):
		body, err = encodeJSON(w.Body, w.Target.Resource.GroupVersionKind())
		return body, runtime.ContentTypeJSON, err
	default:
		kinds, _, err := clientscheme.Scheme.ObjectKinds(w.Body)
		if err != nil {
			return nil, "", err
		}
		if w.Subresource == object.ScaleSubresource { // its kind may be served by an extension that speaks only JSON
			body, err = encodeJSON(w.Body, kinds[0])
			return body, runtime.ContentTypeJSON, err
		}
		// Encoding needs the kind set, and a plan's object may be shared.
		stamped := objectwalk.ShallowCopy(w.Body)
		stamped.GetObjectKind().SetGroupVersionKind(kinds[0])
		body, err = runtime.Encode(c.encoder, stamped)
		return body, runtime.ContentTypeProtobuf, err
	}
}

func encodeJSON(obj object.Object, kind schema.GroupVersionKind) ([]byte, error) {
	stamped := object.Clone(obj) // an Unstructured keeps its kind in a map, which a shallow copy would share
	stamped.GetObjectKind().SetGroupVersionKind(kind)
	return json.Marshal(stamped)
}
