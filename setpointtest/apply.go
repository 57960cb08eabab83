package setpointtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/setpoint/setpoint/internal/testkit/manifest"
)

// Apply creates or updates the objects in the given files and folders, by server-side apply. A folder that has a
// kustomization is built, as by "kubectl apply -k". An unknown field fails the test.
//
// CustomResourceDefinitions are applied first, and their kinds are served when Apply returns. A missing namespace is
// created. Apply does not wait for controllers to act: call [Cluster.Settle] for that.
func (c *Cluster) Apply(paths ...string) {
	c.t.Helper()
	var all []*unstructured.Unstructured
	for _, path := range paths {
		found, err := manifest.Read(path)
		c.must(err)
		all = append(all, found...)
	}
	c.must(c.objects.applyAll(all))
}

// ApplyYAML is like [Cluster.Apply], but takes the text of a manifest. A manifest without objects fails the test.
func (c *Cluster) ApplyYAML(text string) {
	c.t.Helper()
	c.must(c.objects.applyAll(c.parse(text)))
}

func (c *Cluster) parse(text string) []*unstructured.Unstructured {
	c.t.Helper()
	all, err := manifest.Parse([]byte(text))
	c.must(err)
	if len(all) == 0 {
		c.t.Fatalf("the manifest holds no objects")
	}
	return all
}

// applyOrder sorts the objects that others depend on first. Webhook configurations go last, because their webhooks
// could refuse the other objects.
func applyOrder(obj *unstructured.Unstructured) int {
	switch obj.GetKind() {
	case "Namespace", "CustomResourceDefinition":
		return -2
	case "ServiceAccount", "PriorityClass", "RuntimeClass":
		return -1
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		return 1
	}
	return 0
}

func (o *objects) applyAll(all []*unstructured.Unstructured) error {
	slices.SortStableFunc(all, func(a, b *unstructured.Unstructured) int { return applyOrder(a) - applyOrder(b) })
	for _, obj := range all {
		if err := o.apply(obj); err != nil {
			return fmt.Errorf("applying the %s %s: %w", obj.GetKind(), cmp.Or(obj.GetName(), obj.GetGenerateName()), err)
		}
	}
	return nil
}

func (o *objects) apply(obj *unstructured.Unstructured) error {
	ctx := context.Background()
	at, err := o.refTo(obj.GroupVersionKind(), obj.GetNamespace(), obj.GetName())
	if err != nil {
		return err
	}
	obj.SetNamespace(at.namespace)
	if err := o.ensureNamespace(ctx, at.namespace); err != nil {
		return err
	}
	if at.name == "" {
		_, err = at.Create(ctx, obj, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
		return err
	}
	body, err := obj.MarshalJSON()
	if err != nil {
		return err
	}
	_, err = at.Patch(ctx, at.name, types.ApplyPatchType, body,
		metav1.PatchOptions{FieldManager: testUser, Force: new(true), FieldValidation: metav1.FieldValidationStrict})
	if err != nil || at.kind.GroupKind() != apiextensionsv1.Kind("CustomResourceDefinition") {
		return err
	}
	return o.awaitServed(ctx, obj)
}

func (o *objects) ensureNamespace(ctx context.Context, name string) error {
	if name == "" {
		return nil
	}
	namespaces := o.client.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	_, err := namespaces.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		namespace := &unstructured.Unstructured{}
		namespace.SetName(name)
		namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
		_, err = namespaces.Create(ctx, namespace, metav1.CreateOptions{})
	}
	return err
}

// awaitServed waits until discovery lists each served version of a CRD. It polls, because discovery has no watch.
func (o *objects) awaitServed(ctx context.Context, crdManifest *unstructured.Unstructured) error {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(crdManifest.Object, &crd); err != nil {
		return err
	}
	backoff := wait.Backoff{Duration: time.Millisecond, Factor: 2, Steps: 15}
	for _, version := range crd.Spec.Versions {
		kind := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}
		if version.Served && wait.ExponentialBackoffWithContext(ctx, backoff, func(context.Context) (bool, error) {
			_, err := o.refTo(kind, "", "")
			return err == nil, nil
		}) != nil {
			return fmt.Errorf("%s is still not served: does another CRD have one of its names?", kind)
		}
	}
	return nil
}
