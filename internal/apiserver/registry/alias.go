package registry

import (
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/setpoint/setpoint/internal/api/features"
)

// An Alias is a Version whose type T has the same fields as Hub, as when a beta has become stable unchanged. It has
// Hub's defaults, rules and field selectors.
type Alias[T, Hub Object] struct{}

func (Alias[T, Hub]) version() *Version[T, Hub] {
	return &Version[T, Hub]{ToHub: sameAs[Hub, T], FromHub: sameAs[T, Hub]}
}

func (a Alias[T, Hub]) register(scheme *runtime.Scheme, version schema.GroupVersion, set features.Set) error {
	hubKinds, _, err := scheme.ObjectKinds(newObject[Hub]())
	if err != nil {
		return err
	}
	if err := a.version().register(scheme, version, set); err != nil {
		return err
	}
	scheme.AddTypeDefaultingFunc(newObject[T](), func(sent any) {
		hub := sameAs[Hub](sent.(T))
		scheme.Default(hub)
		copyFields(hub, sent.(T))
	})
	return scheme.AddFieldLabelConversionFunc(version.WithKind(kindName[T]()),
		func(label, value string) (string, string, error) {
			return scheme.ConvertFieldLabel(hubKinds[0], label, value)
		})
}

func (a Alias[T, Hub]) open(env *Env, version schema.GroupVersion) (Routes, error) {
	return a.version().open(env, version)
}

// An UnstoredAlias serves the Unstored routes of Hub as type T too, which has the same fields.
type UnstoredAlias[T, Hub Object] Unstored

func (UnstoredAlias[T, Hub]) register(scheme *runtime.Scheme, _ schema.GroupVersion, _ features.Set) error {
	convert := func(in, out any, _ conversion.Scope) error {
		copyFields(in.(runtime.Object), out.(runtime.Object))
		return nil
	}
	return errors.Join(scheme.AddConversionFunc(newObject[T](), newObject[Hub](), convert),
		scheme.AddConversionFunc(newObject[Hub](), newObject[T](), convert))
}

func (u UnstoredAlias[T, Hub]) open(env *Env, _ schema.GroupVersion) (Routes, error) {
	return u(env), nil
}

func sameAs[To, From Object](from From) To {
	to := newObject[To]()
	copyFields(from, to)
	return to
}

// copyFields leaves the kind of the target as it is.
func copyFields(from, to runtime.Object) {
	kind := to.GetObjectKind().GroupVersionKind()
	text, err := json.Marshal(from)
	utilruntime.Must(err) // the types of k8s.io/api survive their own encoding
	utilruntime.Must(json.Unmarshal(text, to))
	to.GetObjectKind().SetGroupVersionKind(kind)
}
