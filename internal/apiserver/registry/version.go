package registry

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Version serves the objects of the Kind of Hub, which an earlier Group declares, as type T too:
// in another version, or in another group. Requests are converted at the edge, so admission, the
// Kind's rules and the store see only Hub.
type Version[T, Hub Object] struct {
	// Default fills in what a client left out, before ToHub.
	Default func(obj T)
	// ToHub and FromHub convert. They get a copy, which they may take apart.
	ToHub   func(obj T) Hub
	FromHub func(obj Hub) T
	// FromHubGated follows FromHub, with what depends on a feature.
	FromHubGated func(obj T, set features.Set)
	// Fields maps this version's field selectors to the Kind's.
	Fields map[string]string
	// Validate replaces the Kind's ValidateInVersion.
	Validate func(obj Hub, set features.Set) field.ErrorList
	// ValidateCreate and ValidateUpdate add to the Kind's rules.
	ValidateCreate func(obj Hub, set features.Set) field.ErrorList
	ValidateUpdate func(obj, old Hub, set features.Set) field.ErrorList
}

func (v *Version[T, Hub]) register(scheme *runtime.Scheme, version schema.GroupVersion, set features.Set) error {
	hubKinds, _, err := scheme.ObjectKinds(newObject[Hub]())
	if err != nil {
		return err
	}
	hubList, err := scheme.New(hubKinds[0].GroupVersion().WithKind(kindName[Hub]() + "List"))
	if err != nil {
		return err
	}
	list, err := scheme.New(version.WithKind(kindName[T]() + "List"))
	if err != nil {
		return err
	}
	scheme.AddKnownTypes(hubVersion(version.Group), newObject[Hub](), hubList)
	if v.Default != nil {
		scheme.AddTypeDefaultingFunc(newObject[T](), func(obj any) { v.Default(obj.(T)) })
	}
	if err := registerConversion(scheme, list, hubList, v.ToHub); err != nil {
		return err
	}
	fromHub := func(hub Hub) T {
		obj := v.FromHub(hub)
		if v.FromHubGated != nil {
			v.FromHubGated(obj, set)
		}
		return obj
	}
	if err := registerConversion(scheme, hubList, list, fromHub); err != nil {
		return err
	}
	return scheme.AddFieldLabelConversionFunc(version.WithKind(kindName[T]()), v.hubField)
}

func (v *Version[T, Hub]) hubField(label, value string) (string, string, error) {
	if label == nameField || label == namespaceField {
		return label, value, nil
	}
	if hubLabel, known := v.Fields[label]; known {
		return hubLabel, value, nil
	}
	return "", "", fmt.Errorf("field label not supported: %s", label)
}

// registerConversion covers single objects and lists.
func registerConversion[From, To Object](scheme *runtime.Scheme, fromList, toList runtime.Object, convert func(From) To) error {
	err := scheme.AddConversionFunc(newObject[From](), newObject[To](), func(in, out any, _ conversion.Scope) error {
		reflect.ValueOf(out).Elem().Set(reflect.ValueOf(convert(clone(in.(From)))).Elem())
		return nil
	})
	if err != nil {
		return err
	}
	return scheme.AddConversionFunc(fromList, toList, func(in, out any, _ conversion.Scope) error {
		from, to := in.(runtime.Object), out.(runtime.Object)
		items, err := meta.ExtractList(from)
		if err != nil {
			return err
		}
		for i, item := range items {
			items[i] = convert(clone(item.(From)))
		}
		fieldOf(to, "ListMeta").Set(fieldOf(from, "ListMeta"))
		return meta.SetList(to, items)
	})
}

func (v *Version[T, Hub]) open(env *Env, version schema.GroupVersion) (Routes, error) {
	hub, found := env.opened[reflect.TypeFor[Hub]()].(*Storage[Hub])
	if !found {
		return nil, fmt.Errorf("%s in %s comes before the kind that stores it", kindName[T](), version)
	}
	kind, store := *hub.kind, *hub.Store
	kind.ValidateInVersion = v.Validate
	rules := versionStrategy[T, Hub]{newStrategy(&kind, env, version), v}
	store.CreateStrategy, store.UpdateStrategy, store.ResetFieldsStrategy = rules, rules, rules
	return kind.routes(&Storage[Hub]{Store: &store, Env: env, kind: &kind, version: version}), nil
}

type versionStrategy[T, Hub Object] struct {
	*strategy[Hub]
	version *Version[T, Hub]
}

func (s versionStrategy[T, Hub]) Validate(ctx context.Context, obj runtime.Object) field.ErrorList {
	errs := s.strategy.Validate(ctx, obj)
	if s.version.ValidateCreate != nil {
		errs = append(errs, s.version.ValidateCreate(obj.(Hub), s.features)...)
	}
	return errs
}

func (s versionStrategy[T, Hub]) ValidateUpdate(ctx context.Context, obj, old runtime.Object) field.ErrorList {
	errs := s.strategy.ValidateUpdate(ctx, obj, old)
	if s.version.ValidateUpdate != nil {
		errs = append(errs, s.version.ValidateUpdate(obj.(Hub), old.(Hub), s.featuresFor(old.(Hub)))...)
	}
	return errs
}
