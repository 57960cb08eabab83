package ui

import (
	"context"
	"errors"
	"net/url"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// scopeFor returns the namespace to show, or "" for all. A user who may not list all Pods gets the fallback.
func scopeFor(ctx context.Context, client *reader.Client, opts Options) (string, error) {
	pods := reader.Collection{Resource: kinds.Pods.Resource, Namespace: opts.Namespace, MetadataOnly: true}
	_, err := client.Page(ctx, pods, metav1.ListOptions{Limit: 1})
	switch {
	case !apierrors.IsForbidden(err):
		return opts.Namespace, err
	case opts.Namespace == "":
		return opts.Fallback, nil
	}
	return opts.Namespace, nil // The web UI shows which reads are forbidden.
}

// follow keeps the mirror current until the context ends.
func (m *mirror) follow(ctx context.Context, client *reader.Client) {
	var following sync.WaitGroup
	for _, resource := range mirrored {
		in := reader.Collection{Resource: resource}
		if resource.Namespaced {
			in.Namespace = m.namespace
		}
		source := &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				// An error is not recorded here, because the watch before or after this list gets the same one.
				return client.Page(ctx, in, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				changes, err := client.Watch(ctx, in, options)
				m.setProblem(resource, describeWatchError(resource, err))
				return changes, err
			},
		}
		following.Go(func() { cache.NewReflector(source, nil, reflectorStore{m, resource}, 0).RunWithContext(ctx) })
	}
	following.Wait()
}

func describeWatchError(resource control.Resource, err error) string {
	var unreached *url.Error
	switch {
	case err == nil:
		return ""
	case apierrors.IsForbidden(err):
		return "You are not allowed to watch " + resource.String() + "."
	case errors.As(err, &unreached):
		return "The cluster does not answer, so this may be out of date: " + unreached.Err.Error()
	}
	return "This may be out of date: " + err.Error()
}

// A reflectorStore passes what a reflector sees of one resource to the mirror.
type reflectorStore struct {
	mirror   *mirror
	resource control.Resource
}

func (i reflectorStore) Add(obj any) error { return i.Update(obj) }

func (i reflectorStore) Update(obj any) error {
	i.mirror.put(i.resource, obj.(control.Object))
	return nil
}

func (i reflectorStore) Delete(obj any) error {
	i.mirror.remove(i.resource, obj.(control.Object).GetUID())
	return nil
}

func (i reflectorStore) Replace(items []any, _ string) error {
	objects := make([]control.Object, len(items))
	for n, item := range items {
		objects[n] = item.(control.Object)
	}
	i.mirror.replace(i.resource, objects)
	return nil
}

func (reflectorStore) Resync() error { return nil }
