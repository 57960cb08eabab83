package control

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/engine"
	"github.com/setpoint/setpoint/internal/engine/apiclient"
	"github.com/setpoint/setpoint/internal/engine/object"
)

// A Question is a GET for what no watch can tell, such as a metric. A is the type of its JSON answer. Declare its
// resource in Uses with the Ask method of the [Resource].
type Question[A any] struct {
	Resource Resource
	// Without a Name the question is for a list. Unless the Query has a limit, the answer has all of its pages.
	Namespace, Name, Subresource string
	Query                        url.Values
}

// Ask returns the server's answer or its error, and does not block. The first time it returns an error, and the plan is
// dropped whatever it returns. The runtime then sends all of that plan's questions, and plans again with the answers.
// Other objects do not wait for that.
//
// Answers serve one plan, and the next one asks anew. Nothing tells when an answer changes, so a plan that cares comes
// back by [View.Reached]. After an error it also comes back as after a failed write.
func (q Question[A]) Ask(v View) (*A, error) {
	verb := object.Get
	if q.Name == "" {
		verb = object.List
	}
	body, err := v.reconcile.Ask(verb, apiclient.Query{
		Of:          Ref{Resource: q.Resource, Namespace: q.Namespace, Name: q.Name},
		Subresource: q.Subresource, Params: q.Query.Encode(),
	})
	return engine.Decode[A](q.Resource, body, err)
}

var accessReviews = ClusterScoped[*authorizationv1.SubjectAccessReview](
	authorizationv1.SchemeGroupVersion, "subjectaccessreviews")

// ReviewAccess declares the use of [View.Allows].
func ReviewAccess() Access { return Access{Resource: accessReviews.Resource, Verbs: []Verb{Create}} }

// Allows asks whether a user may do something, in the way of [Question.Ask].
func (v View) Allows(spec authorizationv1.SubjectAccessReviewSpec) (bool, error) {
	review := authorizationv1.SubjectAccessReview{Spec: spec}
	review.SetGroupVersionKind(accessReviews.GroupVersionKind())
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	body, err = v.reconcile.Ask(Create, apiclient.Query{Of: Ref{Resource: accessReviews.Resource}, Body: string(body)})
	answer, err := engine.Decode[authorizationv1.SubjectAccessReview](accessReviews.Resource, body, err)
	return err == nil && answer.Status.Allowed, err
}

// AskScale declares the use of Scale, and with Update that of SetScale.
func (k Kind[T]) AskScale(and ...Verb) Access {
	return k.Subresource(object.ScaleSubresource, append([]Verb{object.Get}, and...)...)
}

// Scale asks for an object's scale subresource, in the way of [Question.Ask]. The error is NotFound
// only if the kind has that subresource.
func (k Kind[T]) Scale(v View, namespace, name string) (*autoscalingv1.Scale, error) {
	if !k.Namespaced {
		namespace = ""
	}
	scale, err := Question[autoscalingv1.Scale]{
		Resource: k.Resource, Namespace: namespace, Name: name, Subresource: object.ScaleSubresource,
	}.Ask(v)
	if apierrors.IsNotFound(err) && lacksScale(v, k.Resource) {
		err = fmt.Errorf("%s does not implement the scale subresource", k.Resource)
	}
	return scale, err
}

// lacksScale asks discovery, which needs no rights.
func lacksScale(v View, r Resource) bool {
	body, err := v.reconcile.AskDiscovery(r.GroupVersion())
	served, err := engine.Decode[metav1.APIResourceList](r, body, err)
	return err == nil && !slices.ContainsFunc(served.APIResources, func(other metav1.APIResource) bool {
		return other.Name == r.Resource+"/"+object.ScaleSubresource
	})
}

// SetScale changes an object's replicas, if scale still shows its current version.
func (k Kind[T]) SetScale(scale *autoscalingv1.Scale, replicas int32) Write {
	edited := scale.DeepCopy()
	edited.Spec.Replicas = replicas
	return newWrite(Update, object.RefTo(k.Resource, scale), object.ScaleSubresource, scale, edited)
}
