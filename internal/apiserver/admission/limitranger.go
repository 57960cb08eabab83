package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

const limitRangerAnnotation = "kubernetes.io/limit-ranger"

// limitRanger fills in and bounds the resources of Pods and PersistentVolumeClaims, by their namespace's LimitRanges.
func limitRanger(env *Env) plugin {
	return plugin{
		mutate: func(_ context.Context, r request) error {
			if pod, ok := written[*corev1.Pod](r, "resize"); ok {
				for _, limits := range registry.List[*corev1.LimitRange](env.Cache, r.GetNamespace()) {
					defaultResources(pod, limits)
				}
			}
			return nil
		},
		validate: func(_ context.Context, r request) error {
			pod, isPod := written[*corev1.Pod](r, "resize")
			claim, isClaim := written[*corev1.PersistentVolumeClaim](r, "")
			// An object from before the range must still be able to lose its finalizers.
			if !isPod && !isClaim || r.GetObject().(metav1.Object).GetDeletionTimestamp() != nil {
				return nil
			}
			var violations []error
			for _, limits := range registry.List[*corev1.LimitRange](env.Cache, r.GetNamespace()) {
				for _, item := range limits.Spec.Limits {
					if isPod {
						violations = append(violations, podViolations(item, pod)...)
					} else if item.Type == corev1.LimitTypePersistentVolumeClaim {
						violations = append(violations, claimViolations(item, claim)...)
					}
				}
			}
			if err := utilerrors.NewAggregate(violations); err != nil {
				return r.forbid("%w", err)
			}
			return nil
		},
	}
}

func defaultResources(pod *corev1.Pod, limits *corev1.LimitRange) {
	defaults := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	for _, item := range limits.Spec.Limits {
		if item.Type == corev1.LimitTypeContainer {
			maps.Copy(defaults.Requests, item.DefaultRequest)
			maps.Copy(defaults.Limits, item.Default)
		}
	}
	var notes []string
	for containerType, c := range containers(pod) {
		if containerType == ephemeralContainer {
			continue
		}
		if set := fillIn(&c.Resources.Requests, defaults.Requests); set != "" {
			notes = append(notes, fmt.Sprintf("%s request for %s %s", set, containerType, c.Name))
		}
		if set := fillIn(&c.Resources.Limits, defaults.Limits); set != "" {
			notes = append(notes, fmt.Sprintf("%s limit for %s %s", set, containerType, c.Name))
		}
	}
	if len(notes) > 0 {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, limitRangerAnnotation, "LimitRanger plugin set: "+strings.Join(notes, "; "))
	}
}

// fillIn adds the defaults that list lacks, and names them.
func fillIn(list *corev1.ResourceList, defaults corev1.ResourceList) string {
	var set []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if _, given := (*list)[name]; given {
			continue
		}
		if *list == nil {
			*list = corev1.ResourceList{}
		}
		(*list)[name] = defaults[name].DeepCopy()
		set = append(set, string(name))
	}
	return strings.Join(set, ", ")
}

func podViolations(item corev1.LimitRangeItem, pod *corev1.Pod) (violations []error) {
	switch item.Type {
	case corev1.LimitTypePod:
		sum := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
		return resourceViolations(item, resourcehelper.PodRequests(pod, sum), resourcehelper.PodLimits(pod, sum))
	case corev1.LimitTypeContainer:
		for containerType, c := range containers(pod) {
			if containerType != ephemeralContainer {
				violations = append(violations, resourceViolations(item, c.Resources.Requests, c.Resources.Limits)...)
			}
		}
	}
	return violations
}

func resourceViolations(item corev1.LimitRangeItem, requests, limits corev1.ResourceList) (violations []error) {
	request, limit := amounts{"request", requests}, amounts{"limit", limits}
	violations = slices.Concat(minimum.violations(item.Type, item.Min, request, limit),
		maximum.violations(item.Type, item.Max, limit, request))
	for _, name := range slices.Sorted(maps.Keys(item.MaxLimitRequestRatio)) {
		allowed, requested, limited := item.MaxLimitRequestRatio[name], requests[name], limits[name]
		rule := fmt.Sprintf("%s max limit to request ratio per %s is %s", name, item.Type, &allowed)
		// In thousandths, as ratios are given, so that 300m over 100m is exactly 3.
		switch thousandths := 1000 * float64(limited.MilliValue()) / float64(requested.MilliValue()); {
		case requested.IsZero():
			violations = append(violations, fmt.Errorf("%s, but no request is specified or request is 0", rule))
		case limited.IsZero():
			violations = append(violations, fmt.Errorf("%s, but no limit is specified or limit is 0", rule))
		case thousandths > float64(allowed.MilliValue()):
			violations = append(violations, fmt.Errorf("%s, but provided ratio is %f", rule, thousandths/1000))
		}
	}
	return violations
}

func claimViolations(item corev1.LimitRangeItem, claim *corev1.PersistentVolumeClaim) []error {
	request := amounts{"request", claim.Spec.Resources.Requests}
	return slices.Concat(minimum.violations(item.Type, item.Min, request, amounts{}),
		maximum.violations(item.Type, item.Max, request, amounts{}))
}

// amounts are requests or limits.
type amounts struct {
	name string
	list corev1.ResourceList
}

// A bound is a side of a range.
type bound struct {
	name   string
	beyond int // what comparing an amount with the bound gives if the amount is outside
}

var minimum, maximum = bound{"minimum", -1}, bound{"maximum", 1}

func (b bound) violations(per corev1.LimitType, bounds corev1.ResourceList, required, optional amounts) (violations []error) {
	for _, name := range slices.Sorted(maps.Keys(bounds)) {
		edge := bounds[name].DeepCopy()
		rule := fmt.Sprintf("%s %s usage per %s is %s", b.name, name, per, &edge)
		if _, given := required.list[name]; !given {
			violations = append(violations, fmt.Errorf("%s.  No %s is specified", rule, required.name))
			continue
		}
		for _, side := range []amounts{required, optional} {
			if amount, given := side.list[name]; given && amount.Cmp(edge) == b.beyond {
				violations = append(violations, fmt.Errorf("%s, but %s is %s", rule, side.name, &amount))
				break
			}
		}
	}
	return violations
}
