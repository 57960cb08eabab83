package control

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// An index files objects under values. Its address is its identity.
type index struct{ values func(Object) []string }

// A topic is a question that readers subscribe to: one value of an index, or else one object.
type topic struct {
	index *index
	value string
	key   objectKey
}

var (
	everything  = &index{func(Object) []string { return []string{""} }}
	byNamespace = &index{func(obj Object) []string { return []string{obj.GetNamespace()} }}

	byLabel = &index{func(obj Object) []string {
		values := make([]string, 0, len(obj.GetLabels()))
		for name, value := range obj.GetLabels() {
			values = append(values, labelValue(obj.GetNamespace(), name, value))
		}
		return values
	}}

	byOwner = &index{func(obj Object) (values []string) {
		for _, owner := range obj.GetOwnerReferences() {
			values = append(values, string(owner.UID))
		}
		return values
	}}

	orphansByNamespace = orphansOnly(byNamespace)
	orphansByLabel     = orphansOnly(byLabel)
)

func labelValue(namespace, name, value string) string { return namespace + " " + name + "=" + value }

func orphansOnly(all *index) *index {
	return &index{func(obj Object) []string {
		if metav1.GetControllerOfNoCopy(obj) != nil {
			return nil
		}
		return all.values(obj)
	}}
}

// selectorTopics returns topics of which each covers every object that the selector can match.
func selectorTopics(namespaces, labelled *index, namespace string, selector labels.Selector) []topic {
	var topics []topic
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		op, values := r.Operator(), r.ValuesUnsorted()
		if len(values) == 1 && (op == selection.Equals || op == selection.DoubleEquals || op == selection.In) {
			topics = append(topics, topic{index: labelled, value: labelValue(namespace, r.Key(), values[0])})
		}
	}
	if topics == nil {
		return []topic{{index: namespaces, value: namespace}}
	}
	return topics
}

// buckets holds the objects of one table under the values of one index.
type buckets map[string]map[objectKey]Object

func (b buckets) put(values []string, obj Object) {
	for _, value := range values {
		if b[value] == nil {
			b[value] = map[objectKey]Object{}
		}
		b[value][keyOf(obj)] = obj
	}
}

func (b buckets) remove(value string, key objectKey) {
	delete(b[value], key)
	if len(b[value]) == 0 {
		delete(b, value)
	}
}
