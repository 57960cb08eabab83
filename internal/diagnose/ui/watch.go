package ui

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/pager"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// These are the shortest times from one list of a kind to the next.
const (
	relistAfter        = time.Second
	relistAfterRefusal = 5 * time.Second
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

// follow keeps one kind current until the context ends.
//
// It lists again whenever a watch has ended. client-go's reflector would resume from the last resourceVersion, which
// means nothing to a server that has begun anew, and would not tell when it has caught up.
func (m *mirror) follow(ctx context.Context, client *reader.Client, resource control.Resource) {
	in := reader.Collection{Resource: resource}
	if resource.Namespaced {
		in.Namespace = m.namespace
	}
	for {
		began, pause := time.Now(), relistAfter
		err := m.listAndWatch(ctx, client, in)
		if ctx.Err() != nil {
			err = nil // The probe that has ended the connection has the cause.
		}
		m.watchEnded(resource, err)
		if isRefusal(err) {
			pause = relistAfterRefusal
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause - time.Since(began)):
		}
	}
}

// isRefusal reports whether the server has said that there is nothing of a kind for this user to see.
func isRefusal(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }

func (m *mirror) listAndWatch(ctx context.Context, client *reader.Client, in reader.Collection) error {
	list, _, err := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Page(ctx, in, options)
	}).ListWithAlloc(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var objects []control.Object
	err = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		objects = append(objects, item.(control.Object))
		return nil
	})
	if err != nil {
		return err
	}
	changes, err := client.Watch(ctx, in, metav1.ListOptions{ResourceVersion: list.(metav1.ListInterface).GetResourceVersion()})
	if err != nil {
		return err
	}
	defer changes.Stop()
	m.watchBegan(in.Resource, objects)
	for change := range changes.ResultChan() {
		switch change.Type {
		case watch.Added, watch.Modified:
			m.put(in.Resource, change.Object.(control.Object))
		case watch.Deleted:
			m.remove(in.Resource, change.Object.(control.Object).GetUID())
		case watch.Error:
			return apierrors.FromObject(change.Object)
		}
	}
	return nil
}
