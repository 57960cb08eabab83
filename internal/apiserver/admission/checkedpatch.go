package admission

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"

	"github.com/setpoint/setpoint/internal/api/quantity"
)

// A checkedPatcher refuses a policy's patch that leaves a huge quantity in a built-in object. It has the library
// decode the result as unstructured, checks that, and only then decodes it into the object's type.
type checkedPatcher struct{ patch.Patcher }

func (p checkedPatcher) Patch(ctx context.Context, r patch.Request, costBudget int64) (runtime.Object, error) {
	types, kind := r.ObjectInterfaces, r.VersionedAttributes.VersionedKind
	if _, custom := r.VersionedAttributes.VersionedObject.Object().(runtime.Unstructured); custom {
		return p.Patcher.Patch(ctx, r, costBudget)
	}
	r.ObjectInterfaces = unstructuredCreater{types}
	patched, err := p.Patcher.Patch(ctx, r, costBudget)
	untyped, changed := patched.(*unstructured.Unstructured)
	if err != nil || !changed {
		return patched, err
	}
	if untyped.GroupVersionKind() != kind {
		return nil, fmt.Errorf("the patch changes the kind of the object to %v", untyped.GroupVersionKind())
	}
	document, err := untyped.MarshalJSON()
	if err != nil {
		return nil, err
	}
	if err := quantity.CheckJSON(document, reflect.TypeOf(r.VersionedAttributes.VersionedObject.Object())); err != nil {
		return nil, err
	}
	strict := json.NewSerializerWithOptions(
		json.DefaultMetaFactory, types.GetObjectCreater(), types.GetObjectTyper(), json.SerializerOptions{Strict: true})
	return runtime.Decode(strict, document)
}

type unstructuredCreater struct{ admission.ObjectInterfaces }

func (c unstructuredCreater) GetObjectCreater() runtime.ObjectCreater { return c }

func (unstructuredCreater) New(schema.GroupVersionKind) (runtime.Object, error) {
	return &unstructured.Unstructured{}, nil
}
