package extension

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/util/webhook"
)

type condition = crdv1.CustomResourceDefinitionCondition

// updateConditions accepts the names of CRDs and establishes them. It is the only writer of
// accepted names and writes one at a time, so no name is given twice.
func (a *API) updateConditions(ctx context.Context) (failures error) {
	byGroup := map[string][]*crdv1.CustomResourceDefinition{}
	for _, d := range a.allDefinitions() {
		byGroup[d.Spec.Group] = append(byGroup[d.Spec.Group], d.CustomResourceDefinition)
	}
	for _, group := range byGroup {
		for i, crd := range group {
			next := *crd
			next.Status = *crd.Status.DeepCopy()
			acceptNames(&next, group)
			establish(&next)
			setApprovalCondition(&next)
			if equality.Semantic.DeepEqual(next.Status, crd.Status) {
				continue
			}
			written, err := a.crdClient.UpdateStatus(ctx, next.DeepCopy(), metav1.UpdateOptions{})
			if err == nil {
				group[i] = written
			}
			failures = errors.Join(failures, ignoreLostRace(err))
		}
	}
	return failures
}

// acceptNames gives a definition each name that it asks for and that no other in its group holds.
func acceptNames(crd *crdv1.CustomResourceDefinition, group []*crdv1.CustomResourceDefinition) {
	resources, kinds := sets.New[string](), sets.New[string]()
	for _, other := range group {
		if held := other.Status.AcceptedNames; other.Name != crd.Name {
			resources.Insert(held.Plural, held.Singular).Insert(held.ShortNames...)
			kinds.Insert(held.Kind, held.ListKind)
		}
	}
	desired := condition{
		Type: crdv1.NamesAccepted, Status: crdv1.ConditionTrue, Reason: "NoConflicts", Message: "no conflicts found",
	}
	free := func(taken sets.Set[string], reason string, names ...string) bool {
		var conflicts []error
		for _, name := range names {
			if taken.Has(name) {
				conflicts = append(conflicts, fmt.Errorf("%q is already in use", name))
			}
		}
		if conflicts != nil {
			desired.Status, desired.Reason, desired.Message = crdv1.ConditionFalse,
				reason, utilerrors.NewAggregate(conflicts).Error()
		}
		return conflicts == nil
	}
	asked, accepted := crd.Spec.Names, &crd.Status.AcceptedNames
	if free(resources, "PluralConflict", asked.Plural) {
		accepted.Plural = asked.Plural
	}
	if free(resources, "SingularConflict", asked.Singular) {
		accepted.Singular = asked.Singular
	}
	if free(resources, "ShortNamesConflict", asked.ShortNames...) {
		accepted.ShortNames = slices.Clone(asked.ShortNames)
	}
	if free(kinds, "KindConflict", asked.Kind) {
		accepted.Kind = asked.Kind
	}
	if free(kinds, "ListKindConflict", asked.ListKind) {
		accepted.ListKind = asked.ListKind
	}
	accepted.Categories = slices.Clone(asked.Categories)
	apihelpers.SetCRDCondition(crd, desired)
}

// establish never takes the condition back: after a later conflict the old names are still served.
func establish(crd *crdv1.CustomResourceDefinition) {
	desired := condition{Type: crdv1.Established, Status: crdv1.ConditionFalse}
	switch {
	case apihelpers.IsCRDConditionTrue(crd, crdv1.Established):
		return
	case !apihelpers.IsCRDConditionTrue(crd, crdv1.NamesAccepted):
		desired.Reason, desired.Message = "NotAccepted", "not all names are accepted"
	case hasInvalidCABundle(crd.Spec.Conversion):
		desired.Reason, desired.Message = "InvalidCABundle", "The conversion webhook CABundle is invalid"
	default:
		desired.Status, desired.Reason, desired.Message = crdv1.ConditionTrue,
			"InitialNamesAccepted", "the initial names have been accepted"
	}
	apihelpers.SetCRDCondition(crd, desired)
}

func hasInvalidCABundle(conversion *crdv1.CustomResourceConversion) bool {
	return conversion != nil && conversion.Webhook != nil && conversion.Webhook.ClientConfig != nil &&
		len(webhook.ValidateCABundle(field.NewPath("caBundle"), conversion.Webhook.ClientConfig.CABundle)) > 0
}

// setApprovalCondition shows whether a definition in one of Kubernetes' own groups has passed API review.
// Validation has refused those that do not say.
func setApprovalCondition(crd *crdv1.CustomResourceDefinition) {
	if !apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) {
		return
	}
	state, message := apihelpers.GetAPIApprovalState(crd.Annotations)
	desired := condition{
		Type: crdv1.KubernetesAPIApprovalPolicyConformant, Status: crdv1.ConditionFalse,
		Reason: "UnapprovedAnnotation", Message: message,
	}
	if state == apihelpers.APIApproved {
		desired.Status, desired.Reason = crdv1.ConditionTrue, "ApprovedAnnotation"
	}
	apihelpers.SetCRDCondition(crd, desired)
}
