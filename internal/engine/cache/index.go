package cache

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// An Index files objects under values. Its address is its identity.
type Index struct{ Values func(object.Object) []string }

// A Topic is what can be subscribed to: the objects under one value of an index, or else one object.
type Topic struct {
	Index *Index
	Value string
	key   object.Key
}

// The indexes that every table offers.
var (
	// All has every object under "".
	All = &Index{func(object.Object) []string { return []string{""} }}
	// ByNamespace has each object under its namespace.
	ByNamespace = &Index{func(obj object.Object) []string { return []string{obj.GetNamespace()} }}

	byLabel = &Index{func(obj object.Object) []string {
		values := make([]string, 0, len(obj.GetLabels()))
		for name, value := range obj.GetLabels() {
			values = append(values, labelValue(obj.GetNamespace(), name, value))
		}
		return values
	}}

	// ByUID has each object under its UID.
	ByUID = &Index{func(obj object.Object) []string { return []string{string(obj.GetUID())} }}

	// ByOwner has each object under the UIDs of its owners.
	ByOwner = &Index{func(obj object.Object) (values []string) {
		for _, owner := range obj.GetOwnerReferences() {
			values = append(values, string(owner.UID))
		}
		return values
	}}

	orphansByNamespace = orphansOnly(ByNamespace)
	orphansByLabel     = orphansOnly(byLabel)
)

func labelValue(namespace, name, value string) string { return namespace + " " + name + "=" + value }

func orphansOnly(all *Index) *Index {
	return &Index{func(obj object.Object) []string {
		if metav1.GetControllerOfNoCopy(obj) != nil {
			return nil
		}
		return all.Values(obj)
	}}
}

// SelectorTopics returns topics of which each covers every object that the selector can match in a namespace. With
// orphans set, they have only the objects without a controller.
func SelectorTopics(namespace string, selector labels.Selector, orphans bool) []Topic {
	namespaces, labelled := ByNamespace, byLabel
	if orphans {
		namespaces, labelled = orphansByNamespace, orphansByLabel
	}
	var topics []Topic
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		op, values := r.Operator(), r.ValuesUnsorted()
		if len(values) == 1 && (op == selection.Equals || op == selection.DoubleEquals || op == selection.In) {
			topics = append(topics, Topic{Index: labelled, Value: labelValue(namespace, r.Key(), values[0])})
		}
	}
	if topics == nil {
		return []Topic{{Index: namespaces, Value: namespace}}
	}
	return topics
}

// buckets holds the objects of one table under the values of one index.
type buckets map[string]map[object.Key]object.Object

func (b buckets) put(values []string, obj object.Object) {
	for _, value := range values {
		if b[value] == nil {
			b[value] = map[object.Key]object.Object{}
		}
		b[value][object.KeyOf(obj)] = obj
	}
}

func (b buckets) remove(value string, key object.Key) {
	delete(b[value], key)
	if len(b[value]) == 0 {
		delete(b, value)
	}
}
