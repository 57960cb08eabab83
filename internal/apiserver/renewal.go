package apiserver

import (
	"bytes"
	"context"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/setpoint/setpoint/internal/registry"
)

// ShortCut makes an update without encoding it, if it is one of those that a profile has named. Its
// result is the handler's. If it has not taken the update, nothing has happened.
//
// So far it takes the renewal of a Lease, which is all that an idle cluster does. Comparing the fields
// to see who owns them is most of that one's cost, and here the answer is known.
func (s *Server) ShortCut(ctx context.Context, as user.Info, manager string, obj runtime.Object) (stored runtime.Object, taken bool, err error) {
	lease, isLease := obj.(*coordinationv1.Lease)
	if !isLease {
		return nil, false, nil
	}
	if old, found := registry.Get[*coordinationv1.Lease](s.storage, lease.Namespace, lease.Name); !found || !isRenewal(lease, old, manager) {
		return nil, false, nil
	}
	resource := coordinationv1.SchemeGroupVersion.WithResource("leases")
	as = &user.DefaultInfo{Name: as.GetName(), UID: as.GetUID(), Groups: append(slices.Clip(as.GetGroups()), user.AllAuthenticated), Extra: as.GetExtra()}
	decision, _, _ := s.authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: as, Verb: "update", ResourceRequest: true, Namespace: lease.Namespace, Name: lease.Name,
		APIGroup: resource.Group, APIVersion: resource.Version, Resource: resource.Resource,
	})
	if decision != authorizer.DecisionAllow { // the handler has the words for it
		return nil, false, nil
	}

	ctx, cancel := context.WithTimeout(audit.WithAuditContext(request.WithUser(request.WithNamespace(ctx, lease.Namespace), as)), requestTimeout)
	defer cancel()
	lease = lease.DeepCopy()
	lease.ManagedFields[0].Time = new(metav1.Now())
	attributes := func(obj, old runtime.Object) admission.Attributes {
		return admission.NewAttributesRecord(obj, old, resource.GroupVersion().WithKind("Lease"), lease.Namespace, lease.Name,
			resource, "", admission.Update, &metav1.UpdateOptions{FieldManager: manager}, false, as)
	}
	types := &admission.RuntimeObjectInterfaces{
		ObjectCreater: s.scheme, ObjectTyper: s.scheme, ObjectDefaulter: s.scheme, ObjectConvertor: s.scheme, EquivalentResourceMapper: s.equivalents,
	}
	mutate := func(ctx context.Context, obj, old runtime.Object) (runtime.Object, error) {
		return obj, s.admission.(admission.MutationInterface).Admit(ctx, attributes(obj, old), types)
	}
	validate := func(ctx context.Context, obj, old runtime.Object) error {
		return s.admission.(admission.ValidationInterface).Validate(ctx, attributes(obj, old), types)
	}
	// The UID is a precondition, so this cannot create a Lease that has gone meanwhile.
	stored, _, err = s.routes["coordination.k8s.io/v1/leases"].(rest.Updater).Update(ctx, lease.Name,
		rest.DefaultUpdatedObjectInfo(lease, mutate), nil, validate, false, &metav1.UpdateOptions{FieldManager: manager})
	return stored, true, err
}

// isRenewal reports whether only the time changes, by the one manager that owns it already.
func isRenewal(lease, old *coordinationv1.Lease, manager string) bool {
	if len(old.ManagedFields) != 1 || lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Equal(old.Spec.RenewTime) {
		return false
	}
	owner, unrenewed := old.ManagedFields[0], lease.Spec
	unrenewed.RenewTime = old.Spec.RenewTime
	return owner.Manager == manager && owner.Operation == metav1.ManagedFieldsOperationUpdate &&
		bytes.Contains(owner.FieldsV1.GetRawBytes(), []byte(`"f:renewTime"`)) &&
		equality.Semantic.DeepEqual(&unrenewed, &old.Spec) && equality.Semantic.DeepEqual(&lease.ObjectMeta, &old.ObjectMeta)
}
