package limits

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
)

// The library's handlers take time by the square of these numbers, and cannot be interrupted.
const (
	// maxRepeatedOwners is for references with the UID of an earlier one. Each is compared with all the others.
	maxRepeatedOwners = 20
	// maxErrors is for one answer, whose message is copied for each error that is added to it.
	maxErrors = 100
)

func checkOwners(owners []metav1.OwnerReference) error {
	if len(owners) <= maxRepeatedOwners {
		return nil
	}
	distinct := sets.New[types.UID]()
	for _, owner := range owners {
		distinct.Insert(owner.UID)
	}
	if len(owners)-len(distinct) > maxRepeatedOwners {
		return apierrors.NewBadRequest(fmt.Sprintf("more than %d owner references repeat the UID of another", maxRepeatedOwners))
	}
	return nil
}

// checkOwnersInJSON is for the bodies of custom resources, whose decoder is the library's own.
func checkOwnersInJSON(body []byte) error {
	const fewObjects = 300 // which are quick to compare, even if all are owners
	if bytes.Count(body, []byte("{")) <= fewObjects {
		return nil
	}
	// A map keeps the last of a repeated key, as the custom resource's own map will.
	var object, metadata map[string]json.RawMessage
	var owners []metav1.OwnerReference
	_ = utiljson.Unmarshal(body, &object) // the handler reports what is wrong with it
	_ = utiljson.Unmarshal(object["metadata"], &metadata)
	_ = utiljson.Unmarshal(metadata["ownerReferences"], &owners)
	return checkOwners(owners)
}

// metadataLimits checks an object of any kind after all patches and mutations, and before the library looks at it.
type metadataLimits struct{}

func (metadataLimits) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (metadataLimits) Admit(ctx context.Context, request admission.Attributes, _ admission.ObjectInterfaces) error {
	if ctx.Err() != nil { // validation would not notice
		return apierrors.NewTimeoutError("the request has ended: "+ctx.Err().Error(), 0)
	}
	obj, ok := request.GetObject().(metav1.Object)
	if !ok {
		return nil
	}
	labels, annotations, finalizers, owners := obj.GetLabels(),
		obj.GetAnnotations(), obj.GetFinalizers(), obj.GetOwnerReferences()
	if err := checkOwners(owners); err != nil || len(labels)+len(annotations)+len(finalizers)+len(owners) <= maxErrors {
		return err
	}
	at := field.NewPath("metadata")
	errs := metavalidation.ValidateLabels(labels, at.Child("labels"))
	errs = append(errs, validation.ValidateAnnotations(annotations, at.Child("annotations"))...)
	errs = append(errs, validation.ValidateFinalizers(finalizers, at.Child("finalizers"))...)
	errs = append(errs, validation.ValidateOwnerReferences(owners, at.Child("ownerReferences"))...)
	if len(errs) <= maxErrors {
		return nil // validation reports them, beside the others
	}
	return apierrors.NewInvalid(request.GetKind().GroupKind(), request.GetName(), errs[:maxErrors])
}
