// Package check has the helpers with which kinds are validated. A rule is a function that takes
// a Field and a value, and reports to the Field whatever is wrong with the value:
//
//	Validate: check.Rules(func(at check.Field, w *Widget) {
//		spec := at.Child("spec")
//		spec.Child("host").Need(w.Spec.Host, check.DNSSubdomain)
//		check.MinIfSet(spec.Child("replicas"), w.Spec.Replicas, 0)
//		names := check.Unique[string]{}
//		for at, port := range check.Each(spec.Child("ports"), w.Spec.Ports) {
//			names.Add(at.Child("name"), port.Name)
//			check.OneOf(at.Child("protocol"), port.Protocol, "TCP", "UDP")
//		}
//	}),
//
// Need… reports an empty value as missing, …IfSet lets it pass, and the plain form treats it as any
// other value. Rules that return a bool say whether the value passed.
package check

import (
	"iter"

	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Field is a place in an object. All Fields of one object report to the same list of errors.
type Field struct {
	// Path is for the libraries' validators, whose results go to Add.
	Path *field.Path
	run  *run
	// skipPaths is set on the first run of a rule, which builds no paths. Most objects need no second.
	skipPaths bool
}

// A run is what the Fields of one object share.
type run struct {
	errs     field.ErrorList
	features features.Set
	inUse    *features.Set // nil but in InUse
}

// Features are those of the cluster, and in an update also those that the stored object uses.
func (f Field) Features() features.Set { return f.run.features }

// Enabled reports whether a feature is among Features.
func (f Field) Enabled(feature features.Feature) bool { return f.run.features.Enabled(feature) }

// Rules turns a rule for a whole object into what a kind's Validate and ValidateCreate take.
// The rule may run twice, and must change nothing but by Drop or where that has reported true.
func Rules[T any](rule func(at Field, obj T)) func(obj T, set features.Set) field.ErrorList {
	return func(obj T, set features.Set) field.ErrorList { return apply(set, func(at Field) { rule(at, obj) }) }
}

// UpdateRules is Rules for updates, of the object or of a subresource.
func UpdateRules[T any](rule func(at Field, obj, old T)) func(obj, old T, set features.Set) field.ErrorList {
	return func(obj, old T, set features.Set) field.ErrorList {
		return apply(set, func(at Field) { rule(at, obj, old) })
	}
}

func apply(set features.Set, rule func(at Field)) field.ErrorList {
	first := &run{features: set}
	rule(Field{run: first, skipPaths: true})
	if len(first.errs) > 0 {
		return Once(set, rule)
	}
	return nil
}

// Once runs a rule that has effects.
func Once(set features.Set, rule func(at Field)) field.ErrorList {
	only := &run{features: set}
	rule(Field{run: only})
	return only.errs[:min(len(only.errs), maxErrors)]
}

// maxErrors bounds an answer, whose message the library builds in time that grows with the square of their number.
const maxErrors = 100

// Child descends through fields by their JSON names.
func (f Field) Child(name string, more ...string) Field {
	if !f.skipPaths {
		f.Path = f.Path.Child(name, more...)
	}
	return f
}

// Index descends to an item of a list.
func (f Field) Index(i int) Field {
	if !f.skipPaths {
		f.Path = f.Path.Index(i)
	}
	return f
}

// Key descends to an entry of a map.
func (f Field) Key(key string) Field {
	if !f.skipPaths {
		f.Path = f.Path.Key(key)
	}
	return f
}

// Each yields the items of the list at f, with their places.
func Each[T any](f Field, items []T) iter.Seq2[Field, T] {
	return func(yield func(Field, T) bool) {
		for i, item := range items {
			if !yield(f.Index(i), item) {
				return
			}
		}
	}
}

// IfSet applies a rule to an optional value.
func IfSet[T any](f Field, value *T, rule func(Field, *T)) {
	if value != nil {
		rule(f, value)
	}
}

// Passes runs rules and says whether they found nothing wrong.
func (f Field) Passes(rules func()) bool {
	before := len(f.run.errs)
	rules()
	return len(f.run.errs) == before
}

// Add reports errors that already have their paths.
func (f Field) Add(errs ...*field.Error) { f.run.errs = append(f.run.errs, errs...) }

// Required reports a missing value. The detail may be empty.
func (f Field) Required(detail string) { f.Add(field.Required(f.Path, detail)) }

// Invalid reports a malformed value. The error shows the value, so pass no secret.
func (f Field) Invalid(value any, detail string) { f.Add(field.Invalid(f.Path, value, detail)) }

// Forbidden reports a value that may be well formed, but is not allowed here.
func (f Field) Forbidden(detail string) { f.Add(field.Forbidden(f.Path, detail)) }

// Duplicate reports a value that occurs twice.
func (f Field) Duplicate(value any) { f.Add(field.Duplicate(f.Path, value)) }

// NotFound reports a reference to something that the object does not declare.
func (f Field) NotFound(value any) { f.Add(field.NotFound(f.Path, value)) }

// Require reports a missing value unless present.
func (f Field) Require(present bool) bool {
	if !present {
		f.Required("")
	}
	return present
}

// Must reports an invalid value unless ok.
func (f Field) Must(ok bool, value any, detail string) bool {
	if !ok {
		f.Invalid(value, detail)
	}
	return ok
}

// ForbidIf reports a forbidden value if set.
func (f Field) ForbidIf(set bool, detail string) {
	if set {
		f.Forbidden(detail)
	}
}

// MaxBytes limits the size of a text or a blob.
func (f Field) MaxBytes(size, limit int) {
	if size > limit {
		f.Add(field.TooLong(f.Path, "", limit))
	}
}

// MaxItems limits the length of a list.
func (f Field) MaxItems(length, limit int) {
	if length > limit {
		f.Add(field.TooMany(f.Path, length, limit))
	}
}

// Immutable refuses a change. Quantities and times are compared by meaning, and nil equals empty.
func Immutable[T any](f Field, value, old T) {
	f.Add(validation.ValidateImmutableField(value, old, f.Path)...)
}

// Unique is the set of values seen so far.
type Unique[T comparable] map[T]bool

// Add reports a value that was added before.
func (seen Unique[T]) Add(f Field, value T) bool {
	if seen[value] {
		f.Duplicate(value)
		return false
	}
	seen[value] = true
	return true
}

// An Alternative is one member of a Union.
type Alternative struct {
	name string
	rule func(Field) // nil if the member is not set
}

// Member names an Alternative and gives its rule, which may be nil.
func Member[T any](name string, value *T, rule func(Field, *T)) Alternative {
	if value == nil {
		return Alternative{}
	}
	return Alternative{name, func(f Field) {
		if rule != nil {
			rule(f, value)
		}
	}}
}

// Union requires exactly one of the members, and checks that one. The noun says what they are.
func (f Field) Union(noun string, members ...Alternative) {
	found := false
	for _, member := range members {
		switch {
		case member.rule == nil:
		case found:
			f.Child(member.name).Forbidden("may not specify more than 1 " + noun)
		default:
			found = true
			member.rule(f.Child(member.name))
		}
	}
	if !found {
		f.Required("must specify a " + noun)
	}
}

// Count says how many of the conditions hold, for unions that Union does not fit.
func Count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}
