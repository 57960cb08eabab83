package control

import (
	"fmt"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const scaleSubresource = "scale"

// AskScale declares the use of Scale, and with Update that of SetScale.
func (k Kind[T]) AskScale(and ...Verb) Access {
	return k.Subresource(scaleSubresource, append([]Verb{getVerb}, and...)...)
}

// Scale asks for an object's scale subresource, in the way of [Question.Ask]. The error is NotFound
// only if the kind has that subresource.
func (k Kind[T]) Scale(v View, namespace, name string) (*autoscalingv1.Scale, error) {
	if !k.Namespaced {
		namespace = ""
	}
	scale, err := Question[autoscalingv1.Scale]{Resource: k.Resource, Namespace: namespace, Name: name, Subresource: scaleSubresource}.Ask(v)
	if apierrors.IsNotFound(err) && k.lacksScale(v) {
		err = fmt.Errorf("%s does not implement the scale subresource", k.Resource)
	}
	return scale, err
}

// lacksScale asks discovery, which needs no rights.
func (r Resource) lacksScale(v View) bool {
	version := Resource{GroupVersionResource: r.GroupVersion().WithResource("")}
	served, err := ask[metav1.APIResourceList](v, request{verb: getVerb, of: Ref{Resource: version}})
	return err == nil && !slices.ContainsFunc(served.APIResources, func(other metav1.APIResource) bool {
		return other.Name == r.Resource+"/"+scaleSubresource
	})
}

// SetScale changes an object's replicas, if scale still shows its current version.
func (k Kind[T]) SetScale(scale *autoscalingv1.Scale, replicas int32) Write {
	edited := scale.DeepCopy()
	edited.Spec.Replicas = replicas
	return Write{Verb: Update, Target: refTo(k.Resource, scale), Subresource: scaleSubresource, read: scale, body: edited}
}
