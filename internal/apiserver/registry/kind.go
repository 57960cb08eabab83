// Package registry serves a kind from its declaration. It decides what is the same for all kinds:
// how metadata is validated, when the generation rises, and how spec and status are kept apart.
package registry

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// An Object is a pointer to an API type with metadata.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Kind declares how objects of type T are served. Only Resource is required.
//
// A write passes through Default, admission, Drop, Prepare…, Validate… and Warn, in that order.
type Kind[T Object] struct {
	// Resource is the plural name in URLs.
	Resource      string
	ShortNames    []string
	Categories    []string
	ClusterScoped bool
	// StoragePrefix is the start of the kind's keys, where upstream's is not "/" and Resource.
	StoragePrefix string

	// Default fills in what a client left out. It also runs on reads from storage.
	Default func(obj T)
	// DefaultGated follows Default, with the defaults that depend on a feature.
	DefaultGated func(obj T, set features.Set)
	// Drop clears the fields of features that are off, with check.Drop. The client is warned of each. A feature that
	// the stored object uses counts as on for the whole of an update.
	Drop func(at check.Field, obj T)
	// PrepareCreate and PrepareUpdate set what the server owns. features.From gives them the Set.
	PrepareCreate func(ctx context.Context, obj T)
	PrepareUpdate func(ctx context.Context, obj, old T)
	// Ignores names the fields besides the status that no writer comes to own, since PrepareUpdate restores them.
	Ignores []string
	// Generation reports whether an update raises metadata.generation. Without it the kind has none.
	Generation func(obj, old T) bool
	// DropRaisesGeneration counts a dropped field as a change, for a kind that upstream compares before it drops.
	DropRaisesGeneration bool

	// ValidName checks names. The default is a DNS subdomain.
	ValidName validation.ValidateNameFunc
	// PlainFinalizers accepts finalizers without a domain, as upstream does for some kinds.
	PlainFinalizers bool
	// Validate checks all but the metadata, on create and on update. See [check.Ratchet] for the latter.
	Validate func(obj T, set features.Set) field.ErrorList
	// ValidateCreate and ValidateUpdate add the rules for just one of the two.
	ValidateCreate func(obj T, set features.Set) field.ErrorList
	ValidateUpdate func(obj, old T, set features.Set) field.ErrorList
	// ValidateInVersion is the part of Validate that each Version states for itself.
	ValidateInVersion func(obj T, set features.Set) field.ErrorList
	// Warn lists what is accepted but unwise.
	Warn func(obj T, set features.Set) []string
	// WarnAlways repeats the warnings for an update that does not raise the generation.
	WarnAlways bool

	// CreateOnUpdate lets a PUT create the object.
	CreateOnUpdate bool
	// UpdateNeedsVersion refuses a PUT without a resource version.
	UpdateNeedsVersion bool
	// Grace makes deletion graceful. It returns the seconds that obj has to shut down.
	Grace func(obj T, requested *int64) int64
	// DefaultPropagation is what happens to dependents when a delete does not say.
	DefaultPropagation rest.GarbageCollectionPolicy
	// DeleteReturnsObject answers a delete with the object instead of a Status.
	DeleteReturnsObject bool
	// TTL is how long an object lives after its last write. The default is for ever.
	TTL time.Duration

	// FastPath lets plain writes of the kind and its status bypass the library's handlers: see [FastPath]. Set it for
	// a kind that is written often enough to show in a profile, and only if Routes leaves the resource itself alone.
	FastPath bool

	// Fields are the field selectors besides metadata.name and metadata.namespace.
	Fields map[string]func(obj T) string
	// FieldsNeed names the features without which some of the Fields cannot be selected.
	FieldsNeed map[string]features.Feature
	// IndexedField is the one of Fields by which many watchers divide the objects among them.
	IndexedField string
	// Columns follow Name in tables. The default is Age.
	Columns []Column[T]

	Status *Status[T]
	Scale  *Scale[T]
	// Routes adds subresources by name, and may replace the resource itself under the name "".
	Routes func(s *Storage[T]) Routes
	// Start runs once all kinds are open. It is for the objects that every cluster has: see Storage.Ensure.
	Start func(ctx context.Context, s *Storage[T]) error
	// Manager is the field manager of the objects of Start, unless that is ServerManager.
	Manager string
	// Essential names the objects of Start that a cluster cannot do without. It runs again when one is deleted.
	Essential []types.NamespacedName
}

// Routes are request handlers by name.
type Routes map[string]rest.Storage

// Status declares the status subresource. T's Status field can then be written only through it.
type Status[T Object] struct {
	// SetOnCreate keeps the status that a create brings, which is otherwise dropped.
	SetOnCreate bool
	// Prepare may restore what a status write must not change, beyond the spec. It only assigns fields of obj,
	// whose maps and slices can be old's.
	Prepare func(obj, old T)
	// PrepareGated follows Prepare, with what depends on a feature.
	PrepareGated func(obj, old T, set features.Set)
	// Ignores names those fields, so that a status write does not come to own them.
	Ignores  []string
	Validate func(obj, old T, set features.Set) field.ErrorList
	// Warn lists what is accepted in a status but unwise.
	Warn func(obj T, set features.Set) []string
	// ValidateRequest adds the rules that depend on who asks, once those of Validate have passed.
	ValidateRequest func(ctx context.Context, env *Env, obj, old T) field.ErrorList
}

func newObject[T runtime.Object]() T {
	return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T)
}

func kindName[T runtime.Object]() string { return reflect.TypeFor[T]().Elem().Name() }

func clone[T Object](obj T) T { return obj.DeepCopyObject().(T) }

func fieldOf(obj runtime.Object, name string) reflect.Value {
	return reflect.ValueOf(obj).Elem().FieldByName(name)
}
