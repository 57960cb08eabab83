package apiserver

import (
	"context"
	"reflect"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/api/objectwalk"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// A fastWrite does for one write what the library's handler of its verb would.
type fastWrite struct {
	FastPath
	*fastRoute
	inprocess.TypedWrite
	ctx context.Context
}

func (w *fastWrite) run() (runtime.Object, error) {
	switch {
	case w.Verb == "create" && (w.creater != nil || w.Subresource == ""):
		return w.create()
	case w.creater != nil:
	case w.Verb == "update":
		return w.update()
	case w.Verb == "patch" && w.Edit != nil:
		return w.updateTo(func(old registry.Object) registry.Object {
			edited := registry.Clone(old)
			w.Edit(edited)
			return w.asDecoded(edited)
		})
	case w.Verb == "delete" && w.Subresource == "":
		return w.delete()
	}
	return nil, registry.ErrNoFastPath
}

func optionsKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind}
}

func (w *fastWrite) attributes(operation admission.Operation, options, obj, old runtime.Object) admission.Attributes {
	return admission.NewAttributesRecord(obj, old, w.kind, w.Namespace,
		w.Name, w.Resource, w.Subresource, operation, options, false, w.user)
}

func (w *fastWrite) validate(attributes admission.Attributes) error {
	return w.server.admission.(admission.ValidationInterface).Validate(w.ctx, attributes, w.types)
}

// asDecoded makes a private object what the handler would have decoded.
func (w *fastWrite) asDecoded(obj registry.Object) registry.Object {
	owners := obj.GetManagedFields()
	obj.SetManagedFields(nil)
	objectwalk.Share(obj, nil, nil)
	w.server.scheme.Default(obj)
	if len(owners) > 0 {
		obj.SetManagedFields(owners)
	}
	return obj
}

// trackAndMutate records who owns the fields, and then runs the mutating phase of admission.
func (w *fastWrite) trackAndMutate(obj, old registry.Object, attributes admission.Attributes) error {
	tracker, err := w.tracker()
	if err != nil {
		return err
	}
	dropRepeatedOwners(obj)
	tracker.Track(old, obj, w.manager)
	tracked := obj.GetManagedFields()
	if err := w.server.admission.(admission.MutationInterface).Admit(w.ctx, attributes, w.types); err != nil {
		return err
	}
	if admitted := obj.GetManagedFields(); !slices.Equal(tracked, admitted) &&
		managedfields.ValidateManagedFields(admitted) != nil {
		obj.SetManagedFields(tracked)
	}
	dropRepeatedOwners(obj)
	return nil
}

func dropRepeatedOwners(obj metav1.Object) {
	owners := obj.GetOwnerReferences()
	for i := len(owners) - 1; i > 0; i-- {
		if slices.ContainsFunc(owners[:i],
			func(earlier metav1.OwnerReference) bool { return objectwalk.Equal(&earlier, &owners[i]) }) {
			owners = slices.Concat(owners[:i], owners[i+1:])
			obj.SetOwnerReferences(owners)
		}
	}
}

func (w *fastWrite) create() (runtime.Object, error) {
	obj := w.asDecoded(registry.Clone(w.Body.(registry.Object)))
	if w.creater == nil {
		if obj.GetResourceVersion() != "" || w.storage.Current(w.ctx, w.Name) != nil {
			// The library's handler gives the proper errors.
			return nil, registry.ErrNoFastPath
		}
		rest.WipeObjectMetaSystemFields(obj)
	}
	options := &metav1.CreateOptions{TypeMeta: optionsKind("CreateOptions")}
	attributes := w.attributes(admission.Create, options, obj, nil)
	if err := w.trackAndMutate(obj, nil, attributes); err != nil {
		return nil, err
	}
	if w.creater != nil {
		_, err := w.creater.Create(w.ctx, w.Name, obj,
			func(context.Context, runtime.Object) error { return w.validate(attributes) }, options)
		return nil, err
	}
	return w.storage.Create(w.ctx, obj, func() error {
		err := w.validate(attributes)
		w.server.scheme.Default(obj) // as reading it from storage would, for what admission has added
		return err
	})
}

func (w *fastWrite) update() (runtime.Object, error) {
	sent := w.Body.(registry.Object)
	// Without these it may be meant as a create, or be refused for its version.
	current := w.storage.Current(w.ctx, w.Name)
	if version, err := strconv.ParseUint(sent.GetResourceVersion(), 10, 64); err != nil ||
		version == 0 || current == nil || current.GetUID() != sent.GetUID() {
		return nil, registry.ErrNoFastPath
	}
	if current.GetResourceVersion() != sent.GetResourceVersion() {
		return nil, w.storage.Conflict(w.Name)
	}
	return w.updateTo(func(old registry.Object) registry.Object {
		if w.Subresource == "status" {
			if obj, same := w.withStatusOf(sent, old); same {
				return obj
			}
		}
		return w.asDecoded(registry.Clone(sent))
	})
}

// withStatusOf copies only the status, if nothing else differs from the stored object. No plugin changes
// anything in place on its way to a status, and webhooks and policies get a copy.
func (w *fastWrite) withStatusOf(sent, old registry.Object) (obj registry.Object, same bool) {
	statusOf := func(obj registry.Object) reflect.Value {
		fields := reflect.ValueOf(obj).Elem()
		return fields.Field(fields.NumField() - 1)
	}
	obj = objectwalk.ShallowCopy(sent)
	statusOf(obj).Set(statusOf(old))
	if !objectwalk.Identical(reflect.ValueOf(obj), reflect.ValueOf(old)) {
		return nil, false
	}
	whole := reflect.ValueOf(obj).Elem()
	whole.SetZero()
	statusOf(obj).Set(statusOf(sent))
	status := statusOf(w.asDecoded(registry.Clone(obj)))
	whole.Set(reflect.ValueOf(old).Elem())
	statusOf(obj).Set(status)
	return obj, true
}

func (w *fastWrite) updateTo(next func(old registry.Object) registry.Object) (runtime.Object, error) {
	options := &metav1.UpdateOptions{TypeMeta: optionsKind("UpdateOptions")}
	var attributes admission.Attributes
	return w.storage.Update(w.ctx, w.Name, func(old registry.Object) (registry.Object, error) {
		obj := next(old)
		attributes = w.attributes(admission.Update, options, obj, old)
		return obj, w.trackAndMutate(obj, old, attributes)
	}, func() error { return w.validate(attributes) })
}

func (w *fastWrite) delete() (runtime.Object, error) {
	options := w.Deletion.DeepCopy()
	options.TypeMeta = optionsKind("DeleteOptions")
	return w.storage.Delete(w.ctx, w.Name, options, func(old registry.Object) error {
		attributes := w.attributes(admission.Delete, options, nil, old)
		if err := w.server.admission.(admission.MutationInterface).Admit(w.ctx, attributes, w.types); err != nil {
			return err
		}
		return w.validate(attributes)
	})
}
