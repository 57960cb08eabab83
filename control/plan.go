package control

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// A Plan is one step towards an object's spec. The zero Plan does nothing.
type Plan[T Object] struct {
	Writes []Write
	// Status is an otherwise empty T that holds the wanted status, or nil to leave it. It is written
	// only if it differs. The runtime sets observedGeneration, and the condition times that are zero.
	Status T
	// Events are about the planned object. Each is recorded once, however many passes in a row repeat it.
	Events []Event
	// Waiting lists the objects that must change before this one is settled.
	Waiting []Ref
	// Why says in a few words how things stand.
	Why string
	// Memory is what the next pass can [Recall]. The zero value forgets.
	Memory Memory
}

// Add appends writes.
func (p *Plan[T]) Add(writes ...Write) { p.Writes = append(p.Writes, writes...) }

// WaitFor appends to Waiting.
func (p *Plan[T]) WaitFor(refs ...Ref) { p.Waiting = append(p.Waiting, refs...) }

// Note appends a Normal event.
func (p *Plan[T]) Note(reason, message string) { p.Events = append(p.Events, Normal(reason, message)) }

// Warn appends a Warning event.
func (p *Plan[T]) Warn(reason, message string) { p.Events = append(p.Events, Warning(reason, message)) }

// An Event is something that `kubectl describe` should tell.
type Event struct {
	Type, Reason, Message string
	// About is the object that it concerns. The default is the planned one.
	About Ref
	// FieldPath optionally names a part of that object, as in "spec.containers{web}".
	FieldPath string
}

// Normal is an event about the ordinary course of things.
func Normal(reason, message string) Event {
	return Event{Type: corev1.EventTypeNormal, Reason: reason, Message: message}
}

// Warning is an event about trouble.
func Warning(reason, message string) Event {
	return Event{Type: corev1.EventTypeWarning, Reason: reason, Message: message}
}

// In the message of a write's event, these stand for what only the runtime knows.
const (
	// TargetName is the name of the written object, also a generated one.
	TargetName = "\x00name\x00"
	// Cause is the error with which the write failed.
	Cause = "\x00cause\x00"
)

// A Write is one request that a plan wants made.
type Write struct {
	Verb        Verb
	Target      Ref
	Subresource string

	read      Object // the version that the plan saw; nil for a new object
	body      Object
	whole     []byte // body in JSON, with the fields that its Go type lacks
	patch     []byte
	edit      func(runtime.Object) // optionally does what the patch does
	patched   []string             // the fields that the patch sets
	applies   bool                 // the patch is a server-side apply
	deletion  metav1.DeleteOptions
	effect    func(context.Context) error // of a change outside the cluster
	refusal   error                       // why it must fail without being sent
	checks    []Check
	onSuccess []Event
	onFailure []Event
	memory    *Memory
	replica   *replicaPolicy

	dropsFinalizer bool // the patch does
}

func (w Write) creates() bool { return w.read == nil && w.Verb == Create }

// OnSuccess records the events once the write is made.
func (w Write) OnSuccess(events ...Event) Write {
	w.onSuccess = append(slices.Clip(w.onSuccess), events...)
	return w
}

// OnFailure records the events if the write is refused, unless that is just because the cache was
// behind or the namespace is being deleted.
func (w Write) OnFailure(events ...Event) Write {
	w.onFailure = append(slices.Clip(w.onFailure), events...)
	return w
}

// Provided makes the write only if the server confirms all checks just before. If not, the pass is retried.
func (w Write) Provided(checks ...Check) Write {
	w.checks = append(slices.Clip(w.checks), checks...)
	return w
}

// Create makes an object. For one with only a generateName the runtime picks the name, and uses it
// again after a create whose answer was lost, so that one need never makes two objects.
func (k Kind[T]) Create(obj T) Write { return Write{Verb: Create, Target: k.Ref(obj), body: obj} }

// Update applies edit to a copy of obj, and stores that if obj is still the current version.
func (k Kind[T]) Update(obj T, edit func(T)) Write { return k.UpdateSubresource(obj, "", edit) }

// UpdateSubresource is Update through a subresource, such as "status" or "finalize".
func (k Kind[T]) UpdateSubresource(obj T, subresource string, edit func(T)) Write {
	edited := clone(obj)
	edit(edited)
	return Write{Verb: Update, Target: k.Ref(obj), Subresource: subresource, read: obj, body: edited}
}

// UpdateStatus writes the status of another object than the planned one, if obj is still the current version.
// Wanted is an otherwise empty T, which nobody may change afterwards. It is written as it is.
func (k Kind[T]) UpdateStatus(obj, wanted T) Write {
	next := objectwalk.ShallowCopy(obj)
	statusOf(next).Set(statusOf(wanted))
	return Write{Verb: Update, Target: k.Ref(obj), Subresource: "status", read: obj, body: next}
}

// AsPatch sends an update as a JSON merge patch, for a controller whose role has only that verb.
func (w Write) AsPatch() Write {
	if w.Verb != Update {
		return w
	}
	before := objectwalk.ShallowCopy(w.read)
	before.SetResourceVersion("") // so that the patch names it, and is as conditional as the update
	old, oldErr := json.Marshal(before)
	cur, curErr := json.Marshal(w.body)
	patch, err := jsonpatch.CreateMergePatch(old, cur)
	w.Verb, w.patch, w.refusal = Patch, patch, cmp.Or(w.refusal, oldErr, curErr, err)
	return w
}

// CreateSubresource posts body to a subresource that changes obj, such as "binding".
func (k Kind[T]) CreateSubresource(obj T, subresource string, body Object) Write {
	return Write{Verb: Create, Target: k.Ref(obj), Subresource: subresource, read: obj, body: body}
}

// Delete removes obj, and never a later object of the same name.
func (k Kind[T]) Delete(obj T) Write { return k.DeleteWith(obj, metav1.DeleteOptions{}) }

// DeleteWith is Delete with a grace period, a propagation policy or a version precondition.
func (k Kind[T]) DeleteWith(obj T, options metav1.DeleteOptions) Write {
	preconditions := metav1.NewUIDPreconditions(string(obj.GetUID()))
	if options.Preconditions != nil {
		preconditions.ResourceVersion = options.Preconditions.ResourceVersion
	}
	options.Preconditions = preconditions
	return Write{Verb: Delete, Target: k.Ref(obj), read: obj, deletion: options}
}

// DeleteAll removes all objects of a namespace. Unlike with other writes, the next pass may not see that yet.
func (k Kind[T]) DeleteAll(namespace string) Write {
	return Write{Verb: DeleteCollection, Target: Ref{Resource: k.Resource, Namespace: namespace}}
}

// SetOwners replaces the owner references, if obj is still the current version. It needs Patch.
func (k Kind[T]) SetOwners(obj T, owners []metav1.OwnerReference) Write {
	return k.patchMetadata(obj, metadataPatch{OwnerReferences: &owners})
}

// Disown removes the references to some owners. It needs Patch.
func (k Kind[T]) Disown(obj T, owners ...types.UID) Write {
	return k.SetOwners(obj, slices.DeleteFunc(slices.Clone(obj.GetOwnerReferences()), func(ref metav1.OwnerReference) bool {
		return slices.Contains(owners, ref.UID)
	}))
}

// AddFinalizer holds obj until RemoveFinalizer. It needs Patch.
func (k Kind[T]) AddFinalizer(obj T, finalizer string) Write {
	return k.patchMetadata(obj, metadataPatch{Finalizers: new(append(slices.Clip(obj.GetFinalizers()), finalizer))})
}

// RemoveFinalizer lets obj go. It needs Patch.
func (k Kind[T]) RemoveFinalizer(obj T, finalizer string) Write {
	rest := slices.DeleteFunc(slices.Clone(obj.GetFinalizers()), func(name string) bool { return name == finalizer })
	w := k.patchMetadata(obj, metadataPatch{Finalizers: &rest})
	w.dropsFinalizer = true
	return w
}

// adopt asks the server about the owner first: a cached one may have been deleted with its
// children orphaned, and adopting them again would have them collected.
func (k Kind[T]) adopt(orphan T, owner Ref, finalizer string) Write {
	others := slices.DeleteFunc(slices.Clone(orphan.GetOwnerReferences()), func(ref metav1.OwnerReference) bool { return ref.UID == owner.UID })
	patch := metadataPatch{OwnerReferences: new(append(others, owner.controllerReference()))}
	if finalizer != "" && !slices.Contains(orphan.GetFinalizers(), finalizer) {
		patch.Finalizers = new(append(slices.Clip(orphan.GetFinalizers()), finalizer))
	}
	return k.patchMetadata(orphan, patch).Provided(Alive(owner))
}

// ControlledBy returns the owner references for a new child of owner.
func (k Kind[T]) ControlledBy(owner T) []metav1.OwnerReference {
	return []metav1.OwnerReference{k.Ref(owner).controllerReference()}
}

func (r Ref) controllerReference() metav1.OwnerReference {
	return *metav1.NewControllerRef(&metav1.ObjectMeta{Name: r.Name, UID: r.UID}, r.Resource.GroupVersionKind())
}

// A metadataPatch is a JSON merge patch, which works on kinds whose Go type is unknown.
type metadataPatch struct {
	ResourceVersion string                   `json:"resourceVersion"`
	OwnerReferences *[]metav1.OwnerReference `json:"ownerReferences,omitempty"`
	Finalizers      *[]string                `json:"finalizers,omitempty"`
}

func (p metadataPatch) applyTo(stored runtime.Object) {
	obj := stored.(Object)
	obj.SetResourceVersion(p.ResourceVersion)
	if p.OwnerReferences != nil {
		obj.SetOwnerReferences((&metav1.ObjectMeta{OwnerReferences: *p.OwnerReferences}).DeepCopy().OwnerReferences)
	}
	if p.Finalizers != nil {
		obj.SetFinalizers(slices.Clone(*p.Finalizers))
	}
}

func (k Kind[T]) patchMetadata(obj T, patch metadataPatch) Write {
	patch.ResourceVersion = obj.GetResourceVersion()
	data, err := json.Marshal(map[string]metadataPatch{"metadata": patch})
	if err != nil {
		panic(err) // it holds only strings and booleans
	}
	w := Write{Verb: Patch, Target: k.Ref(obj), read: obj, patch: data, edit: patch.applyTo}
	if patch.OwnerReferences != nil {
		w.patched = append(w.patched, "metadata.ownerReferences")
	}
	if patch.Finalizers != nil {
		w.patched = append(w.patched, "metadata.finalizers")
	}
	return w
}
