// Package history manages the ControllerRevisions of StatefulSets and DaemonSets. It finds or creates the revision of a
// workload's template, tells which Pods were created from it, and deletes old revisions. Deployments use its hashes and
// names too.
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

// RevisionLabel is the label that says which ControllerRevision a Pod was created from.
const RevisionLabel = appsv1.ControllerRevisionHashLabelKey

// A Style is one of upstream's two ways to label ControllerRevisions and their Pods.
type Style struct {
	hashLabel     string
	maxNameLength int
	labelValue    func(*appsv1.ControllerRevision) string
}

var (
	// ByName is a StatefulSet's style: RevisionLabel holds the revision's name, which must therefore fit in a label.
	ByName = Style{
		hashLabel:     "controller.kubernetes.io/hash",
		maxNameLength: validation.LabelValueMaxLength,
		labelValue:    func(r *appsv1.ControllerRevision) string { return r.Name },
	}
	// ByHash is a DaemonSet's style: RevisionLabel holds a hash, on both the Pods and their revision.
	ByHash = Style{
		hashLabel:     RevisionLabel,
		maxNameLength: validation.DNS1123SubdomainMaxLength,
		labelValue:    func(r *appsv1.ControllerRevision) string { return cmp.Or(r.Labels[RevisionLabel], r.Name) },
	}
)

// A Workload is what this package needs to know of a StatefulSet or a DaemonSet.
type Workload struct {
	Style    Style
	Owner    control.Object
	Selector *metav1.LabelSelector
	Template *corev1.PodTemplateSpec
	Pods     []*corev1.Pod
	// Collisions is its status.collisionCount.
	Collisions int32
	// UpdateRevision is its status.updateRevision, if that status is for the current template.
	UpdateRevision string
}

// A History is a workload's revisions.
type History struct {
	// Latest is the value of RevisionLabel for the workload's template.
	Latest string
	// Recorded says that Latest refers to a stored revision. Until then no Pod may be created or replaced: a collision
	// can still change Latest, and nothing would record the Pod's template.
	Recorded bool
	// Collisions is the count for the workload's status.
	Collisions int32

	of Workload
	// revisions are the workload's own, the highest number last. Among them, latest is the last to record the template.
	revisions []*appsv1.ControllerRevision
	latest    *appsv1.ControllerRevision
	// create is the write that makes latest, if that is due.
	create []control.Write
	// upToDate says, for each revision that a Pod's RevisionLabel refers to, whether it holds the template.
	upToDate map[string]bool
	inUse    sets.Set[string]
}

// Read claims a workload's revisions and finds its template among them. It compares contents and never
// hashes, because upstream's controllers calculate other hashes.
func Read(v control.View, w Workload) History {
	h := History{of: w, Collisions: w.Collisions, revisions: kinds.ControllerRevisions.Claim(v, w.Owner, w.Selector)}
	slices.SortStableFunc(h.revisions, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	if !h.restore(v) && !h.find() {
		h.chooseName(v)
	}
	h.checkPodRevisions(v)
	return h
}

// restore creates a deleted revision again under its old name. Pods are labelled with that name, and it cannot be
// calculated, since upstream's controller may have chosen it by another hash.
func (h *History) restore(v control.View) bool {
	name := h.of.UpdateRevision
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
		if hasTemplate(revision, h.of.Template) {
			h.latest, h.Latest, h.Recorded = revision, h.of.Style.labelValue(revision), true
			return true
		}
	}
	return false
}

// chooseName finds a free name for the template.
func (h *History) chooseName(v control.View) {
	w := h.of
	for ; ; h.Collisions++ {
		hash := Hash(w.Template, h.Collisions)
		name := Name(w.Owner.GetName(), hash, w.Style.maxNameLength)
		existing, taken := kinds.ControllerRevisions.Get(v, w.Owner.GetNamespace(), name)
		if !taken {
			h.record(v, name, hash)
			return
		}
		arrivedSinceClaim := metav1.IsControlledBy(existing, w.Owner) && hasTemplate(existing, w.Template)
		if arrivedSinceClaim || !v.Reached(existing.CreationTimestamp.Add(CollisionBackOff(h.Collisions))) {
			h.Latest = w.Style.labelValue(existing)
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
	h.Latest = w.Style.labelValue(revision)
	h.create = []control.Write{kinds.ControllerRevisions.Create(revision).
		Provided(control.Alive(v.Subject().Ref(w.Owner))). // the garbage collector may have deleted the last one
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

// checkPodRevisions fills in upToDate and inUse. It also reads revisions of other owners: after an orphaning delete,
// the cache may show the Pods as adoptable before it shows their revision so, and they must not be restarted for that.
func (h *History) checkPodRevisions(v control.View) {
	h.inUse, h.upToDate = sets.New[string](), map[string]bool{}
	for _, pod := range h.of.Pods {
		h.inUse.Insert(pod.Labels[RevisionLabel])
	}
	if h.Recorded {
		h.upToDate[h.Latest] = true
	}
	selector, _ := metav1.LabelSelectorAsSelector(h.of.Selector) // Claim has parsed it
	for _, revision := range kinds.ControllerRevisions.List(v, h.of.Owner.GetNamespace(), selector) {
		if labelValue := h.of.Style.labelValue(revision); h.inUse.Has(labelValue) && !h.upToDate[labelValue] {
			h.upToDate[labelValue] = hasTemplate(revision, h.of.Template)
		}
	}
}

// UpToDate reports whether one of the workload's Pods was created from its template. The second result is false if the
// Pod's RevisionLabel refers to no revision.
func (h *History) UpToDate(pod *corev1.Pod) (upToDate, known bool) {
	upToDate, known = h.upToDate[pod.Labels[RevisionLabel]]
	return upToDate, known
}

// Template returns the template of the revision that a value of RevisionLabel refers to, or nil.
func (h *History) Template(labelValue string) *corev1.PodTemplateSpec {
	if labelValue == h.Latest {
		return h.of.Template
	}
	for _, revision := range h.revisions {
		if h.of.Style.labelValue(revision) == labelValue {
			return decode(revision)
		}
	}
	return nil
}

// Writes gives the template a revision with the highest number, and deletes the oldest unused revisions beyond limit. A
// revision is in use if a Pod's RevisionLabel or an entry of keep refers to it. A negative limit keeps all.
func (h *History) Writes(limit int32, keep ...string) (writes []control.Write) {
	if !h.Recorded {
		return h.create
	}
	if highest := h.highestOther(); len(h.revisions) > 1 && h.latest.Revision <= highest {
		writes = append(writes,
			kinds.ControllerRevisions.Update(h.latest, func(r *appsv1.ControllerRevision) { r.Revision = highest + 1 }))
	}
	if limit < 0 {
		return writes
	}
	unused := slices.DeleteFunc(slices.Clone(h.revisions), func(r *appsv1.ControllerRevision) bool {
		labelValue := h.of.Style.labelValue(r)
		return r == h.latest || r.DeletionTimestamp != nil || h.inUse.Has(labelValue) || slices.Contains(keep, labelValue)
	})
	for _, revision := range unused[:max(len(unused)-int(limit), 0)] {
		writes = append(writes, kinds.ControllerRevisions.Delete(revision))
	}
	return writes
}
