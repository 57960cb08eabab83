package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// quota examines a ResourceQuota. A limit of zero that nothing exceeds is a ban, and does not make it full.
func (a *analysis) quota(f *Finding, quota *corev1.ResourceQuota) {
	if !equality.Semantic.DeepEqual(quota.Spec.Hard, quota.Status.Hard) {
		f.setSummary("its controller has not counted what is used")
		a.setCauseAfter(f, IdleController, lastWritten(quota, false), longGrace, checkController)
		return
	}
	var full []string
	for _, name := range slices.Sorted(maps.Keys(quota.Status.Hard)) {
		limit, used := quota.Status.Hard[name], quota.Status.Used[name]
		if !used.IsZero() && used.Cmp(limit) >= 0 && name != corev1.ResourceQuotas {
			full = append(full, fmt.Sprintf("%s %s of %s", name, &used, &limit))
		}
	}
	f.setSummary("it has room")
	if len(full) > 0 {
		f.setSummary("it is full: %s", strings.Join(full, ", "))
		f.setCause(Quota, lastWritten(quota, true), raiseQuota)
	}
}

const raiseQuota = "Raise the quota, or ask for less. A rolling update needs room for its extra Pods too."
