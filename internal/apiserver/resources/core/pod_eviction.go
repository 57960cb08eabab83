package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/apps/poddisruptionbudget"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// maxDisruptedPods bounds the evictions that a PodDisruptionBudget's controller has yet to confirm.
const maxDisruptedPods = 2000

// An evictionRoute deletes a Pod if its PodDisruptionBudget allows that.
type evictionRoute struct {
	pods *registry.Storage[*corev1.Pod]
}

func (evictionRoute) New() runtime.Object { return &policyv1.Eviction{} }

func (evictionRoute) Destroy() {}

func (evictionRoute) GroupVersionKind(schema.GroupVersion) schema.GroupVersionKind {
	return policyv1.SchemeGroupVersion.WithKind("Eviction")
}

func (evictionRoute) AcceptsGroupVersion(gv schema.GroupVersion) bool {
	return gv.Group == policyv1.GroupName && (gv.Version == "v1" || gv.Version == "v1beta1")
}

func (r evictionRoute) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, create *metav1.CreateOptions,
) (runtime.Object, error) {
	eviction := obj.(*policyv1.Eviction)
	if eviction.Name != name {
		return nil, apierrors.NewBadRequest("name in URL does not match name in Eviction object")
	}
	options := cmp.Or(eviction.DeleteOptions.DeepCopy(), &metav1.DeleteOptions{})
	options.Preconditions = cmp.Or(options.Preconditions, &metav1.Preconditions{})
	options.DryRun = append(options.DryRun, create.DryRun...)
	if errs := metavalidation.ValidateDeleteOptions(options); len(errs) > 0 {
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "DeleteOptions"}, "", errs)
	}
	if err := admit(ctx, eviction.DeepCopy()); err != nil {
		return nil, err
	}
	// A drain evicts many Pods of one budget at once, so lost races are common.
	backoff := wait.Backoff{Steps: 20, Duration: 5 * time.Millisecond, Factor: 1.3, Jitter: 1}
	lostRace := func(err error) bool { return errors.Is(err, errLostRace) }
	err := retry.OnError(backoff, lostRace, func() error { return r.evict(ctx, name, options.DeepCopy()) })
	if lostRace(err) {
		return nil, apierrors.NewTooManyRequests(err.Error(), 1)
	} else if err != nil {
		return nil, err
	}
	return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}, nil
}

var errLostRace = errors.New("the Pod or its disruption budget keeps changing")

// asLostRace marks a conflict that a fresh look would resolve.
func asLostRace(err error) error {
	if apierrors.IsConflict(err) {
		return errLostRace
	}
	return err
}

func (r evictionRoute) evict(ctx context.Context, name string, options *metav1.DeleteOptions) error {
	stored, err := r.pods.Get(ctx, name, &metav1.GetOptions{})
	if err != nil {
		return err
	}
	pod := stored.(*corev1.Pod)
	// Checked first, so that the budget is not charged for a Pod that is then not deleted.
	if err := (*storage.Preconditions)(options.Preconditions).Check(name, pod); err != nil {
		return apierrors.NewConflict(corev1.Resource("pods"), name, err)
	}
	budget, err := r.budgetOf(pod)
	if err != nil {
		return err
	}
	options.Preconditions.UID = &pod.UID
	if budget == nil || !podstate.Ready(pod) && allowsUnhealthyEviction(budget) {
		// The budget is not charged, so the delete is conditional on the version that was checked: the Pod might start
		// or become ready meanwhile.
		options.Preconditions.ResourceVersion = &pod.ResourceVersion
		return asLostRace(r.markAndDelete(ctx, name, options))
	}
	if err := r.charge(ctx, budget.DeepCopy(), name, options.DryRun); err != nil {
		return asLostRace(err)
	}
	return r.markAndDelete(ctx, name, options)
}

// budgetOf returns the budget that protects a Pod, or nil. None protects a Pod that does not run.
func (r evictionRoute) budgetOf(pod *corev1.Pod) (found *policyv1.PodDisruptionBudget, _ error) {
	if !podstate.Active(pod) || pod.Status.Phase == corev1.PodPending {
		return nil, nil
	}
	for _, budget := range registry.List[*policyv1.PodDisruptionBudget](r.pods.Env.Cache, pod.Namespace) {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if found != nil {
			// The API documents this code, and a drain gives up on it where it would retry a 429.
			return nil, &apierrors.StatusError{ErrStatus: metav1.Status{
				Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
				Message: "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.",
			}}
		}
		found = budget
	}
	return found, nil
}

func allowsUnhealthyEviction(budget *policyv1.PodDisruptionBudget) bool {
	status := &budget.Status
	return ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow ||
		status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy
}

// charge takes one disruption from a budget, and tells its controller not to count the Pod as healthy.
func (r evictionRoute) charge(ctx context.Context, budget *policyv1.PodDisruptionBudget, pod string, dryRun []string) error {
	status := &budget.Status
	switch {
	case status.ObservedGeneration < budget.Generation:
		return overBudget(10, fmt.Sprintf("The disruption budget %s is still being processed by the server.", budget.Name))
	case len(status.DisruptedPods) > maxDisruptedPods:
		return apierrors.NewForbidden(policyv1.Resource("poddisruptionbudget"), budget.Name,
			errors.New("too many evictions are not yet confirmed by its controller"))
	case status.DisruptionsAllowed <= 0:
		return overBudget(0, fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently",
			budget.Name, status.DesiredHealthy, status.CurrentHealthy))
	case len(dryRun) > 0:
		return nil
	}
	status.DisruptionsAllowed--
	if status.DisruptionsAllowed == 0 {
		poddisruptionbudget.UpdateDisruptionAllowedCondition(budget)
	}
	if status.DisruptedPods == nil {
		status.DisruptedPods = map[string]metav1.Time{}
	}
	status.DisruptedPods[pod] = metav1.Now()
	_, err := r.pods.Env.Client.PolicyV1().PodDisruptionBudgets(budget.Namespace).UpdateStatus(ctx,
		budget, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) { // which a client would take to mean that the Pod is gone
		return errLostRace
	}
	return err
}

func overBudget(retrySeconds int, cause string) error {
	err := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retrySeconds)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: cause}}
	return err
}

// markAndDelete first sets the condition by which a Job tells an eviction from a failure.
func (r evictionRoute) markAndDelete(ctx context.Context, name string, options *metav1.DeleteOptions) error {
	if len(options.DryRun) == 0 {
		marked, err := r.pods.Edit(ctx, name, (*storage.Preconditions)(options.Preconditions), nil, func(pod *corev1.Pod) error {
			setCondition(pod, corev1.DisruptionTarget, corev1.ConditionTrue, "EvictionByEvictionAPI", "Eviction API: evicting")
			return nil
		})
		if err != nil {
			return err
		}
		if options.Preconditions.ResourceVersion != nil {
			options.Preconditions.ResourceVersion = &marked.ResourceVersion
		}
	}
	_, _, err := r.pods.Delete(ctx, name, rest.ValidateAllObjectFunc, options)
	return err
}
