package deployment

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	// historyAnnotation lists the revisions that a ReplicaSet had before it was rolled back to.
	historyAnnotation = "deployment.kubernetes.io/revision-history"
	maxHistoryLength  = 2000
)

func revision(rs *appsv1.ReplicaSet) int {
	n, _ := intAnnotation(rs, revisionAnnotation)
	return n
}

func byRevision(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revision(a), revision(b)) }

// nextRevision returns the lowest revision that the current ReplicaSet may have: one more than any old one's.
func (r rollout) nextRevision() int {
	if len(r.old) == 0 {
		return 1
	}
	return revision(slices.MaxFunc(r.old, byRevision)) + 1
}

// hasLatestRevision reports whether the current ReplicaSet is stored with the highest revision.
func (r rollout) hasLatestRevision() bool {
	return r.current != nil && revision(r.current) >= r.nextRevision()
}

// markCurrent gives rs the highest revision, and the Deployment's annotations and minReadySeconds, which change without
// a rollout.
func (r rollout) markCurrent(rs *appsv1.ReplicaSet) {
	annotate := func(name, value string) { metav1.SetMetaDataAnnotation(&rs.ObjectMeta, name, value) }
	rs.Spec.MinReadySeconds = r.d.Spec.MinReadySeconds
	for name, value := range r.d.Annotations {
		if isCopiedToReplicaSet(name) {
			annotate(name, value)
		}
	}
	if !r.hasTemplate(rs) {
		annotate(mutatedAnnotation, "true")
	}
	if earlier, next := revision(rs), r.nextRevision(); earlier < next {
		annotate(revisionAnnotation, strconv.Itoa(next))
		if earlier > 0 {
			annotate(historyAnnotation, extendHistory(rs.Annotations[historyAnnotation], earlier))
		}
	}
}

func isCopiedToReplicaSet(annotation string) bool {
	switch annotation {
	case corev1.LastAppliedConfigAnnotation, appsv1.DeprecatedRollbackTo,
		revisionAnnotation, historyAnnotation, desiredAnnotation, maxTotalAnnotation, mutatedAnnotation:
		return false
	}
	return true
}

func extendHistory(history string, revision int) string {
	history = strings.TrimPrefix(history+","+strconv.Itoa(revision), ",")
	for len(history) > maxHistoryLength {
		_, history, _ = strings.Cut(history, ",")
	}
	return history
}

// publishRevision copies the current revision to the Deployment. It goes through the status, because
// any other change of an annotation raises the generation.
func (r rollout) publishRevision() []control.Write {
	if !r.hasLatestRevision() || r.d.Annotations[revisionAnnotation] == r.current.Annotations[revisionAnnotation] {
		return nil
	}
	return []control.Write{kinds.Deployments.UpdateSubresource(r.d, "status", func(d *appsv1.Deployment) {
		metav1.SetMetaDataAnnotation(&d.ObjectMeta, revisionAnnotation, r.current.Annotations[revisionAnnotation])
	})}
}

// trimHistory deletes the oldest revisions beyond the limit, unless they have Pods.
func (r rollout) trimHistory() (writes []control.Write) {
	if r.current != nil && !r.hasLatestRevision() {
		return nil // the current ReplicaSet's revision is yet to be derived from the old ones
	}
	history := slices.DeleteFunc(slices.Clone(r.old), func(rs *appsv1.ReplicaSet) bool { return rs.DeletionTimestamp != nil })
	slices.SortStableFunc(history, byRevision)
	keep := int(*r.d.Spec.RevisionHistoryLimit)
	if r.current == nil {
		keep = max(keep, 1) // a paused Deployment needs a ReplicaSet to scale
	}
	for _, rs := range history[:max(len(history)-keep, 0)] {
		if drained(rs) {
			unchanged := &metav1.Preconditions{ResourceVersion: &rs.ResourceVersion}
			writes = append(writes, kinds.ReplicaSets.DeleteWith(rs, metav1.DeleteOptions{Preconditions: unchanged}))
		}
	}
	return writes
}
