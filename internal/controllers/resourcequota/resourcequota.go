// Package resourcequota decides how much of each ResourceQuota is in use.
package resourcequota

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	quotamath "k8s.io/apiserver/pkg/quota/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/api/quota"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Controller counts usage. Admission enforces what it publishes, and only ever adds to it.
var Controller = control.Controller[*corev1.ResourceQuota]{
	Identity: control.Identity{Name: "resourcequota"},
	For:      kinds.ResourceQuotas,
	Uses: []control.Access{
		control.AnyKind.Read(), // to count objects
		// These are named so that they are cached whole: what they use depends on their specs.
		kinds.Pods.Read(), kinds.Services.Read(), kinds.PersistentVolumeClaims.Read(), kinds.ResourceClaims.Read(),
	},
	Plan: plan,
}

func plan(v control.View, q *corev1.ResourceQuota) (p control.Plan[*corev1.ResourceQuota]) {
	names := slices.Sorted(maps.Keys(q.Spec.Hard))
	// A resource that cannot be counted now keeps its last figure. If it has none, admission refuses to use it.
	used := corev1.ResourceList{}
	for name, last := range q.Status.Used {
		if slices.Contains(names, name) {
			used[name] = last
		}
	}
	for _, kind := range v.Catalog().Kinds {
		if !kind.Namespaced || len(quota.MatchingResources(kind.GroupResource(), names)) == 0 {
			continue
		}
		objects := kind.Only(mayChangeCost).List(v, q.Namespace, labels.Everything())
		if needsOldClaims(kind, names) {
			var err error
			if objects, err = askOldClaims(v, kind.Resource, q.Namespace); err != nil {
				continue
			}
		}
		maps.Copy(used, quota.Used(q, names, kind.GroupResource(), objects, v.Reached))
	}
	used, next := keepingCharges(v, q.Status.Used, used)
	p.Memory = control.Remember(next)
	p.Status = &corev1.ResourceQuota{Status: corev1.ResourceQuotaStatus{Hard: q.Spec.Hard, Used: used}}
	p.Why = explain(names, p.Status.Status)
	return p
}

// A lastUsage is what the last reconcile saw.
type lastUsage struct {
	published, counted corev1.ResourceList
	charged            time.Time // when the published usage last rose
}

// keepingCharges lowers the usage only by what has been freed, until the cache has had time to show all that admission
// has charged for. A plain count would hand out again the share of each object that is admitted and not yet cached.
func keepingCharges(v control.View, published, counted corev1.ResourceList) (corev1.ResourceList, lastUsage) {
	last, known := control.Recall[lastUsage](v)
	next := lastUsage{published, counted, last.charged}
	if !known || !quotamath.IsZero(quotamath.SubtractWithNonNegativeResult(published, last.published)) {
		next.charged = v.Now()
	}
	freed := quotamath.SubtractWithNonNegativeResult(last.counted, counted)
	cautious := quotamath.Mask(quotamath.Max(counted, quotamath.Subtract(published, freed)), quotamath.ResourceNames(counted))
	if quotamath.Equals(cautious, counted) || kinds.Pods.CaughtUp(v, next.charged) {
		return counted, next
	}
	return cautious, next
}

// mayChangeCost avoids a recount for the updates of objects that are only counted, and for a Pod's
// changes of readiness.
func mayChangeCost(old, cur control.Object) bool {
	switch cur := cur.(type) {
	case *corev1.Pod:
		old := old.(*corev1.Pod)
		return old.Generation != cur.Generation || podstate.Finished(old) != podstate.Finished(cur) ||
			cur.DeletionTimestamp != nil ||
			podstate.ResizeStatusChanged(old, cur)
	case *corev1.Service, *corev1.PersistentVolumeClaim:
		return true
	}
	return false
}

func explain(names []corev1.ResourceName, status corev1.ResourceQuotaStatus) string {
	var facts []string
	for _, name := range names {
		if used, counted := status.Used[name]; !counted {
			facts = append(facts, string(name)+" cannot be counted")
		} else if used.Cmp(status.Hard[name]) >= 0 {
			facts = append(facts, string(name)+" is used up")
		}
	}
	return cmp.Or(strings.Join(facts, ", "), "there is room")
}
