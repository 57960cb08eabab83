package core

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
)

// A bindingRoute assigns a Pod to a node.
type bindingRoute struct {
	pods *registry.Storage[*corev1.Pod]
}

func (bindingRoute) New() runtime.Object { return &corev1.Binding{} }

func (bindingRoute) Destroy() {}

// PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate keeps the UID, which is a precondition here.
func (bindingRoute) PreserveRequestObjectMetaSystemFieldsOnSubresourceCreate() bool { return true }

func (r bindingRoute) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	binding, set := obj.(*corev1.Binding), r.pods.Env.Features
	if binding.Name != name {
		return nil, apierrors.NewBadRequest("the name in the URL is not the Binding's")
	}
	if errs := check.Rules(validateBinding)(binding, set); len(errs) > 0 {
		return nil, apierrors.NewInvalid(corev1.SchemeGroupVersion.WithKind("Binding").GroupKind(), name, errs)
	}
	if err := admit(ctx, binding.DeepCopy()); err != nil {
		return nil, err
	}
	preconditions := &storage.Preconditions{}
	if binding.UID != "" {
		preconditions.UID = &binding.UID
	}
	if binding.ResourceVersion != "" {
		preconditions.ResourceVersion = &binding.ResourceVersion
	}
	_, err := r.pods.Edit(ctx, name, preconditions, options.DryRun, func(pod *corev1.Pod) error {
		if err := bind(pod, binding, set); err != nil {
			return apierrors.NewConflict(corev1.Resource("pods/binding"), name, err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}, nil
}

func validateBinding(at check.Field, binding *corev1.Binding) {
	check.OneOf(at.Child("target", "kind"), binding.Target.Kind, "Node", "")
	at.Child("target", "name").Need(binding.Target.Name, check.DNSSubdomain)
	at.Child("metadata", "annotations").Annotations(binding.Annotations)
	if at.Enabled(features.PodTopologyLabelsAdmission) { // they go to the Pod
		at.Child("metadata", "labels").Labels(binding.Labels)
	}
}

func bind(pod *corev1.Pod, binding *corev1.Binding, set features.Set) error {
	switch {
	case pod.DeletionTimestamp != nil:
		return fmt.Errorf("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		return fmt.Errorf("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return fmt.Errorf("pod %s has non-empty .spec.schedulingGates", pod.Name)
	}
	pod.Spec.NodeName = binding.Target.Name
	for key, value := range binding.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	if len(binding.Labels) > 0 && set.Enabled(features.PodTopologyLabelsAdmission) {
		pod.Labels = labels.Merge(pod.Labels, binding.Labels)
	}
	if set.Enabled(features.ClearingNominatedNodeNameAfterBinding) {
		pod.Status.NominatedNodeName = ""
	}
	setCondition(pod, corev1.PodScheduled, corev1.ConditionTrue, "", "")
	return nil
}

// A bindingsRoute is the older way to bind: a resource of its own, with the Pod's name only in the body.
type bindingsRoute struct{ bindingRoute }

func (bindingsRoute) NamespaceScoped() bool { return true }

func (bindingsRoute) GetSingularName() string { return "binding" }

func (r bindingsRoute) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	return r.bindingRoute.Create(ctx, obj.(*corev1.Binding).Name, obj, admit, options)
}
