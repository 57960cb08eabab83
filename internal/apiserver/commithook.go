package apiserver

import (
	"context"
	"reflect"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/apiserver/extension"
	"github.com/setpoint/setpoint/internal/apiserver/tracerecorder"
	"github.com/setpoint/setpoint/internal/storage/store"
)

// A commitHook passes the writes of one resource to the trace's recorder and to Hooks.Observe. Either may be nil.
type commitHook struct {
	recorder *tracerecorder.Recorder
	observe  func(Write)
	source   tracerecorder.Source
	// apiVersion and kind are those of a built-in resource. A custom resource carries its own.
	apiVersion, kind string
}

// commitHookFor returns nil if nobody wants the resource's writes. Sample is an empty object of the resource.
func (e *embeddedStorage) commitHookFor(resource schema.GroupResource, sample runtime.Object) store.CommitHook {
	_, custom := sample.(runtime.Unstructured)
	h := &commitHook{observe: e.observe, source: tracerecorder.Source{Resource: resource, Custom: custom}}
	// Events and Leases are not traced, because they would soon push all other changes out of the recorder.
	if resource != corev1.Resource("events") && resource != coordinationv1.Resource("leases") {
		h.recorder = e.recorder
	}
	if h.recorder == nil && h.observe == nil {
		return nil
	}
	if custom {
		return h
	}
	version := resource.WithVersion("v1").GroupVersion()
	kinds, _, err := e.types.ObjectKinds(sample)
	for _, kind := range kinds {
		if kind.Version != runtime.APIVersionInternal {
			version = kind.GroupVersion()
		}
	}
	if err != nil { // CRDs and APIServices have their own scheme, and are held as internal types without JSON names
		h.source.External = func(obj runtime.Object) (runtime.Object, error) {
			return extension.LoadTypes().Scheme.ConvertToVersion(obj, version)
		}
	}
	h.apiVersion, h.kind = version.String(), reflect.TypeOf(sample).Elem().Name()
	return h
}

// Committed implements store.CommitHook. The recorder is told here, so that it has each cause before its effects.
func (h *commitHook) Committed(ctx context.Context, obj runtime.Object, c store.Change) {
	if h.recorder == nil {
		return
	}
	w := tracerecorder.Write{
		Source:     &h.source,
		APIVersion: h.apiVersion,
		Kind:       h.kind,
		Revision:   c.Revision,
		Old:        tracerecorder.Version{Object: c.Old.Object, JSON: c.Old.Data},
		New:        tracerecorder.Version{Object: c.New.Object, JSON: c.New.Data},
		Size:       max(c.Old.Size, c.New.Size),
	}
	if h.source.Custom {
		w.APIVersion, w.Kind = obj.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	}
	w.User, w.Subresource = originOf(ctx)
	h.recorder.Add(ctx, obj.(metav1.Object), w)
}

// Completed implements store.CommitHook. Observe is told here, so that it gets objects as a client would read them.
func (h *commitHook) Completed(ctx context.Context, result runtime.Object, outcome store.Outcome) (err error) {
	if h.observe == nil {
		return nil
	}
	if h.source.External != nil {
		if result, err = h.source.External(result); err != nil {
			return err
		}
	}
	w := Write{Resource: h.source.Resource, Object: result, Removed: outcome == store.Deleted}
	w.User, w.Subresource = originOf(ctx)
	h.observe(w)
	return nil
}

// originOf returns who made a write, and through which subresource. A write without a request is the server's own.
func originOf(ctx context.Context) (userName, subresource string) {
	userName = user.APIServerUser
	if requester, known := request.UserFrom(ctx); known {
		userName = requester.GetName()
	}
	if info, known := request.RequestInfoFrom(ctx); known {
		subresource = info.Subresource
	}
	return userName, subresource
}
