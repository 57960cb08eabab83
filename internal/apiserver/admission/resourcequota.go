package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/resourcequota"
	quotamath "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/apiserver/pkg/quota/v1/generic"

	"github.com/setpoint/setpoint/internal/api/quota"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// resourceQuota refuses what would exceed a quota, and charges the rest to the quota's status.
//
// The status alone would not do: the controller that recounts it can miss an object that is admitted and not yet
// stored, and hand its share out again. So a namespace's requests are checked one at a time, and each recounts.
func resourceQuota(env *Env) plugin {
	namespaces := &namespaceQuotas{open: map[string]*namespaceQuota{}}
	return plugin{validate: func(ctx context.Context, r request) error {
		if !mayCost(r) {
			return nil
		}
		if charges, err := chargesFor(r, quotasOn(env.Cache, r)); err != nil || len(charges) == 0 {
			return err
		}
		ns, err := namespaces.acquire(ctx, r.GetNamespace())
		if err != nil {
			return err
		}
		defer ns.release()
		quotas := quotasOn(env.Cache, r)
		if err := ns.recount(ctx, env, r, quotas); err != nil {
			return err
		}
		charges, err := chargesFor(r, quotas)
		if err != nil || r.IsDryRun() {
			return err
		}
		ns.reserve(ctx, r)
		for name, amounts := range charges {
			if err := charge(ctx, env, r, name, amounts); err != nil {
				return err
			}
		}
		return nil
	}}
}

// mayCost reports whether a request is of a sort that can add to the usage of a namespace.
func mayCost(r request) bool {
	if r.GetNamespace() == "" || r.resource() == namespacesResource {
		return false
	}
	if pod, old, ok := updated[*corev1.Pod](r, "", "resize"); ok {
		changesScope := (pod.Spec.ActiveDeadlineSeconds == nil) != (old.Spec.ActiveDeadlineSeconds == nil)
		return changesScope || r.GetSubresource() == "resize"
	}
	if r.GetSubresource() != "" {
		return false
	}
	switch r.GetObject().(type) {
	case *corev1.Service, *corev1.PersistentVolumeClaim:
		return true
	case *corev1.Event, *corev1.Binding:
		return false
	}
	return r.GetOperation() == admission.Create && needsNamespace(r)
}

// quotasOn returns copies of the quotas that limit the request's resource.
func quotasOn(cache registry.Cache, r request) (quotas []corev1.ResourceQuota) {
	for _, q := range registry.List[*corev1.ResourceQuota](cache, r.GetNamespace()) {
		if len(quota.MatchingResources(r.resource(), quotamath.ResourceNames(q.Status.Hard))) > 0 {
			quotas = append(quotas, *q.DeepCopy())
		}
	}
	return quotas
}

// chargesFor returns what the request adds to each quota, by name, or the refusal.
func chargesFor(r request, quotas []corev1.ResourceQuota) (map[string]corev1.ResourceList, error) {
	if len(quotas) == 0 {
		return nil, nil
	}
	after, err := resourcequota.CheckRequest(quotas, r.Attributes,
		evaluator{generic.NewObjectCountEvaluator(r.resource(), nil, "")}, nil)
	charges := map[string]corev1.ResourceList{}
	for i, q := range after {
		if added := quotamath.RemoveZeros(quotamath.Subtract(q.Status.Used, quotas[i].Status.Used)); len(added) > 0 {
			charges[q.Name] = added
		}
	}
	return charges, err
}

// chargeAttempts bounds the conflicts with other writers of a quota.
const chargeAttempts = 100

func charge(ctx context.Context, env *Env, r request, name string, amounts corev1.ResourceList) (err error) {
	namespace := r.GetNamespace()
	for range chargeAttempts {
		stored, found := registry.Get[*corev1.ResourceQuota](env.Cache, namespace, name)
		if !found {
			return nil
		}
		q := stored.DeepCopy()
		if _, err := chargesFor(r, []corev1.ResourceQuota{*stored.DeepCopy()}); err != nil {
			// another replica has taken what was left
			return err
		}
		q.Status.Used = quotamath.Add(q.Status.Used, amounts)
		_, err = env.Client.CoreV1().ResourceQuotas(namespace).UpdateStatus(ctx, q, metav1.UpdateOptions{})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			break
		}
	}
	return err
}

// An evaluator adapts package quota to the library's Evaluator.
type evaluator struct{ quotamath.Evaluator }

func (evaluator) Handles(admission.Attributes) bool { return true }

func (evaluator) Matches(q *corev1.ResourceQuota, obj runtime.Object) (bool, error) {
	return quota.InScope(q, obj), nil
}

func (e evaluator) MatchingResources(names []corev1.ResourceName) []corev1.ResourceName {
	return quota.MatchingResources(e.GroupResource(), names)
}

func (e evaluator) Usage(obj runtime.Object) (corev1.ResourceList, error) {
	return quota.Usage(e.GroupResource(), obj, reached), nil
}

func (evaluator) Constraints(limited []corev1.ResourceName, obj runtime.Object) error {
	pod, isPod := obj.(*corev1.Pod)
	if !isPod {
		return nil
	}
	var gaps []string
	for _, name := range slices.Sorted(slices.Values(limited)) {
		if unstated := quota.ContainersMissing(pod, name); len(unstated) > 0 {
			gaps = append(gaps, fmt.Sprintf("%s for: %s", name, strings.Join(unstated, ",")))
		}
	}
	if len(gaps) > 0 {
		return errors.New("must specify " + strings.Join(gaps, "; "))
	}
	return nil
}

func reached(t time.Time) bool { return !time.Now().Before(t) }
