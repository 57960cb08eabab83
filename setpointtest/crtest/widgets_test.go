package crtest_test

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A bug is one that can be planted in the widget operator.
type bug string

const (
	correct       bug = ""
	notIdempotent bug = "not idempotent"
	trustsCache   bug = "trusts a stale cache"
	leaks         bug = "leaks on a crash"
	loops         bug = "loops on status"
	lacksRule     bug = "lacks an RBAC rule"
)

// A cloud creates disks. A create is idempotent only if it has a token.
type cloud struct {
	mu    sync.Mutex
	disks map[string]string // the token of each disk, by ID
}

func (c *cloud) create(token string) (id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, other := range c.disks {
		if token != "" && token == other {
			return id
		}
	}
	id = "disk-" + rand.Text()
	c.disks[id] = token
	return id
}

func (c *cloud) list() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.disks))
}

// widgets gives each Widget a Secret, a disk in the cloud, and a ConfigMap.
type widgets struct {
	client.Client
	bug   bug
	cloud *cloud
}

func newWidget() *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetGroupVersionKind(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"})
	return widget
}

func (w widgets) setup(mgr manager.Manager) error {
	w.Client = mgr.GetClient()
	return builder.ControllerManagedBy(mgr).For(newWidget()).Owns(&corev1.ConfigMap{}).Complete(w)
}

func (w widgets) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	widget := newWidget()
	if err := w.Get(ctx, req.NamespacedName, widget); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	setStatus := func(field, value string) (reconcile.Result, error) {
		if err := unstructured.SetNestedField(widget.Object, value, "status", field); err != nil {
			return reconcile.Result{}, err
		}
		return reconcile.Result{}, w.Status().Update(ctx, widget)
	}
	status, _, _ := unstructured.NestedStringMap(widget.Object, "status")
	var configs corev1.ConfigMapList
	if err := w.List(ctx, &configs, client.MatchingLabels{"widget": req.Name}); err != nil {
		return reconcile.Result{}, err
	}

	switch {
	case status["secret"] == "":
		if err := w.create(ctx, widget, &corev1.Secret{}, w.bug == notIdempotent); err != nil {
			return reconcile.Result{}, err
		}
		return setStatus("secret", req.Name)
	case status["disk"] == "" && w.bug == leaks:
		return setStatus("disk", w.cloud.create(""))
	case status["disk"] == "":
		return setStatus("disk", w.cloud.create(string(widget.GetUID())))
	case len(configs.Items) == 0:
		config := &corev1.ConfigMap{}
		if w.bug == trustsCache {
			config.GenerateName = req.Name + "-"
		}
		return reconcile.Result{RequeueAfter: 300 * time.Millisecond}, w.create(ctx, widget, config, false)
	case w.bug == loops:
		return setStatus("checkedAt", time.Now().Format(time.RFC3339Nano))
	}
	return reconcile.Result{}, nil
}

func (w widgets) create(ctx context.Context, widget, child client.Object, mustBeNew bool) error {
	child.SetNamespace(widget.GetNamespace())
	child.SetLabels(map[string]string{"widget": widget.GetName()})
	if child.GetGenerateName() == "" {
		child.SetName(widget.GetName())
	}
	if err := controllerutil.SetControllerReference(widget, child, w.Scheme()); err != nil {
		return err
	}
	if err := w.Create(ctx, child); mustBeNew || client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return nil
}
