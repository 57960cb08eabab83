// Package history decides how workloads remember their templates: what a template is called, which
// ControllerRevision records it, which Pods were made from it, and which revisions can go.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// MarkLabel says which revision a Pod was made from. Its value is that revision's mark.
const MarkLabel = appsv1.ControllerRevisionHashLabelKey

// A Style is one of upstream's two ways to label revisions and to mark Pods.
type Style struct {
	hashLabel   string
	longestName int
	mark        func(*appsv1.ControllerRevision) string
}

var (
	// ByName is a StatefulSet's: the mark is the revision's name, which must therefore fit a label.
	ByName = Style{
		hashLabel:   "controller.kubernetes.io/hash",
		longestName: validation.LabelValueMaxLength,
		mark:        func(r *appsv1.ControllerRevision) string { return r.Name },
	}
	// ByHash is a DaemonSet's: Pods and their revision share a label.
	ByHash = Style{
		hashLabel:   MarkLabel,
		longestName: validation.DNS1123SubdomainMaxLength,
		mark:        func(r *appsv1.ControllerRevision) string { return cmp.Or(r.Labels[MarkLabel], r.Name) },
	}
)

// A Workload is the object being planned, as far as its history goes.
type Workload struct {
	Style    Style
	Owner    control.Object
	Selector *metav1.LabelSelector
	Template *corev1.PodTemplateSpec
	Pods     []*corev1.Pod
	// Collisions is the count in its status.
	Collisions int32
	// Named is the revision that its status gives for this very template, if any.
	Named string
}

// A History is a workload's revisions.
type History struct {
	// Latest is the mark for the workload's template.
	Latest string
	// Recorded says that Latest names a stored revision. Until then no Pod may be created or replaced:
	// the mark can still change, and nothing could say later what the Pod was made from.
	Recorded bool
	// Collisions is the count for the workload's status.
	Collisions int32

	of Workload
	// revisions are the workload's own, the highest number last. Among them, latest is the last to record the template.
	revisions []*appsv1.ControllerRevision
	latest    *appsv1.ControllerRevision
	// create is the write that makes latest, if that is due.
	create []control.Write
	// upToDate says, for each of the Pods' marks that names a revision, whether that records the template.
	upToDate map[string]bool
	inUse    sets.Set[string]
}

// Read claims a workload's revisions and finds its template among them. It goes by content and never by
// hash, because other controllers hash differently.
func Read(v control.View, w Workload) History {
	h := History{of: w, Collisions: w.Collisions, revisions: kinds.ControllerRevisions.Claim(v, w.Owner, w.Selector)}
	slices.SortStableFunc(h.revisions, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	if !h.restore(v) && !h.find() {
		h.propose(v)
	}
	h.judgeMarks(v)
	return h
}

// restore makes a deleted revision again under its old name, which Pods are marked with, and which
// another controller's hash may have made.
func (h *History) restore(v control.View) bool {
	name := h.of.Named
	if name == "" {
		return false
	}
	_, exists := kinds.ControllerRevisions.Get(v, h.of.Owner.GetNamespace(), name)
	if !exists {
		h.record(v, name, name[strings.LastIndex(name, "-")+1:])
	}
	return !exists
}

func (h *History) find() bool {
	for _, revision := range slices.Backward(h.revisions) {
		if records(revision, h.of.Template) {
			h.latest, h.Latest, h.Recorded = revision, h.of.Style.mark(revision), true
			return true
		}
	}
	return false
}

// propose finds a free name for the template.
func (h *History) propose(v control.View) {
	w := h.of
	for ; ; h.Collisions++ {
		hash := Hash(w.Template, h.Collisions)
		name := Name(w.Owner.GetName(), hash, w.Style.longestName)
		holder, taken := kinds.ControllerRevisions.Get(v, w.Owner.GetNamespace(), name)
		if !taken {
			h.record(v, name, hash)
			return
		}
		arrivedSinceClaim := metav1.IsControlledBy(holder, w.Owner) && records(holder, w.Template)
		if arrivedSinceClaim || !v.Reached(holder.CreationTimestamp.Add(CollisionPause(h.Collisions))) {
			h.Latest = w.Style.mark(holder)
			return
		}
	}
}

func (h *History) record(v control.View, name, hash string) {
	w := h.of
	revision := &appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       w.Owner.GetNamespace(),
			Name:            name,
			Labels:          labels.Merge(w.Template.Labels, labels.Set{w.Style.hashLabel: hash}),
			Annotations:     maps.Clone(w.Owner.GetAnnotations()), // for kubectl's change cause
			OwnerReferences: v.Subject().ControlledBy(w.Owner),
		},
		Data:     runtime.RawExtension{Raw: encode(w.Template)},
		Revision: h.highestOther() + 1,
	}
	h.Latest = w.Style.mark(revision)
	h.create = []control.Write{kinds.ControllerRevisions.Create(revision).
		Provided(control.Alive(v.Subject().Ref(w.Owner))). // the last one may be missing because it was collected
		OnFailure(control.Warning("FailedCreate", fmt.Sprintf("Error creating revision %s: %s", name, control.Cause)))}
}

// highestOther is the highest number among all revisions but the latest.
func (h *History) highestOther() int64 {
	for _, revision := range slices.Backward(h.revisions) {
		if revision != h.latest {
			return revision.Revision
		}
	}
	return 0
}

// judgeMarks also consults revisions of other owners. After an orphan deletion the cache may show the
// Pods as free to adopt before it shows their revision so, and they must not be restarted for that.
func (h *History) judgeMarks(v control.View) {
	h.inUse, h.upToDate = sets.New[string](), map[string]bool{}
	for _, pod := range h.of.Pods {
		h.inUse.Insert(pod.Labels[MarkLabel])
	}
	if h.Recorded {
		h.upToDate[h.Latest] = true
	}
	selector, _ := metav1.LabelSelectorAsSelector(h.of.Selector) // Claim has parsed it
	for _, revision := range kinds.ControllerRevisions.List(v, h.of.Owner.GetNamespace(), selector) {
		if mark := h.of.Style.mark(revision); h.inUse.Has(mark) && !h.upToDate[mark] {
			h.upToDate[mark] = records(revision, h.of.Template)
		}
	}
}

// UpToDate reports whether one of the workload's Pods was made from its template. Known is false if no
// revision has the Pod's mark.
func (h *History) UpToDate(pod *corev1.Pod) (upToDate, known bool) {
	upToDate, known = h.upToDate[pod.Labels[MarkLabel]]
	return upToDate, known
}

// Template returns what the revision with a mark records, or nil.
func (h *History) Template(mark string) *corev1.PodTemplateSpec {
	if mark == h.Latest {
		return h.of.Template
	}
	for _, revision := range h.revisions {
		if h.of.Style.mark(revision) == mark {
			return decode(revision)
		}
	}
	return nil
}

// Writes gives the template a revision with the highest number, and deletes the oldest unused revisions
// beyond limit. A revision is in use if a Pod has its mark, or keep lists it. A negative limit keeps all.
func (h *History) Writes(limit int32, keep ...string) (writes []control.Write) {
	if !h.Recorded {
		return h.create
	}
	if highest := h.highestOther(); len(h.revisions) > 1 && h.latest.Revision <= highest {
		writes = append(writes, kinds.ControllerRevisions.Update(h.latest, func(r *appsv1.ControllerRevision) { r.Revision = highest + 1 }))
	}
	if limit < 0 {
		return writes
	}
	unused := slices.DeleteFunc(slices.Clone(h.revisions), func(r *appsv1.ControllerRevision) bool {
		mark := h.of.Style.mark(r)
		return r == h.latest || r.DeletionTimestamp != nil || h.inUse.Has(mark) || slices.Contains(keep, mark)
	})
	for _, revision := range unused[:max(len(unused)-int(limit), 0)] {
		writes = append(writes, kinds.ControllerRevisions.Delete(revision))
	}
	return writes
}
