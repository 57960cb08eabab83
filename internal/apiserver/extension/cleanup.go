package extension

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	crdv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// PermitCreate refuses a custom resource whose CRD is gone or being deleted. Asked inside the commit,
// it keeps a slow create from landing after the last sweep.
func PermitCreate(cache registry.Cache, resource schema.GroupResource, name string) error {
	crd, found := registry.Get[*apiextensions.CustomResourceDefinition](cache, "", resource.String())
	if found && crd.DeletionTimestamp == nil {
		return nil
	}
	return apierrors.NewForbidden(resource, name,
		errors.New("create not allowed while custom resource definition is terminating"))
}

// cleaners has a job for each deleted CRD, so that one with a dead conversion webhook holds up no other.
func (a *API) cleaners() jobs {
	wanted := jobs{}
	for _, d := range a.allDefinitions() {
		if !d.awaitsCleanup() {
			continue
		}
		wanted[string(d.UID)] = func(ctx context.Context) {
			a.config.Env.Repeat(ctx, "Cannot delete the objects of "+d.Name,
				func() (time.Duration, error) { return registry.Never, a.cleanUp(ctx, d.Name) })
		}
	}
	return wanted
}

func (d *definition) awaitsCleanup() bool {
	return d.DeletionTimestamp != nil &&
		apihelpers.CRDHasFinalizer(d.CustomResourceDefinition, crdv1.CustomResourceCleanupFinalizer)
}

// cleanUp deletes a definition's objects, and lets the definition go once they are gone.
func (a *API) cleanUp(ctx context.Context, name string) error {
	d := a.definition(name)
	if d == nil || !d.awaitsCleanup() {
		return nil
	}
	next := d.DeepCopy()
	progress := condition{Type: crdv1.Terminating, Status: crdv1.ConditionTrue}
	failure := d.deleteObjects(ctx)
	switch {
	case failure == nil:
		progress.Status, progress.Reason, progress.Message = crdv1.ConditionFalse,
			"InstanceDeletionCompleted", "removed all instances"
		apihelpers.CRDRemoveFinalizer(next, crdv1.CustomResourceCleanupFinalizer)
	case errors.Is(failure, registry.ErrNotYet):
		progress.Reason, progress.Message = "InstanceDeletionInProgress", "CustomResource deletion is in progress"
	default:
		progress.Reason, progress.Message = "InstanceDeletionFailed", failure.Error()
	}
	if last := apihelpers.FindCRDCondition(next, crdv1.Terminating); failure != nil &&
		last != nil && last.Reason == progress.Reason {
		return failure
	}
	apihelpers.SetCRDCondition(next, progress)
	_, err := a.crdClient.UpdateStatus(ctx, next, metav1.UpdateOptions{})
	return errors.Join(failure, err)
}

// deleteObjects returns registry.ErrNotYet while finalizers hold some.
func (d *definition) deleteObjects(ctx context.Context) error {
	if d.server == nil {
		return nil
	}
	handler, err := d.server.handler()
	if err != nil {
		return err
	}
	objects, err := handler.GetCustomResourceListerCollectionDeleter(d.CustomResourceDefinition)
	if err != nil {
		return err
	}
	for swept := false; ; swept = true {
		list, err := objects.List(ctx, nil)
		if err != nil {
			return fmt.Errorf("could not list instances: %w", err)
		}
		namespaces := sets.New[string]()
		for _, obj := range list.(*unstructured.UnstructuredList).Items {
			namespaces.Insert(obj.GetNamespace())
		}
		if len(namespaces) == 0 {
			return nil
		}
		if swept {
			return registry.ErrNotYet
		}
		for namespace := range namespaces {
			if _, err := objects.DeleteCollection(request.WithNamespace(ctx, namespace),
				rest.ValidateAllObjectFunc, nil, nil); err != nil {
				return fmt.Errorf("could not delete instances: %w", err)
			}
		}
	}
}
