package explain

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
	"github.com/setpoint/setpoint/internal/engine/consult"
)

// A consultation puts one object to one controller.
type consultation struct {
	controller control.Runner
	resource   control.Resource
	subject    control.Object
	// children optionally selects all that is related to the subject.
	children labels.Selector
	// only optionally lists the resources that matter to what will be quoted. All others seem empty.
	only []control.Resource
}

// consult reports whether the plan could read all that it asked for. If not, it is worthless: what may not be
// read seems not to exist.
func (q *inquiry) consult(c consultation) (opinion consult.Opinion, informed bool) {
	id, _ := c.controller.Describe()
	blinded := q.blinded
	opinion, err := q.panel(id.Name, consult.Case{
		Resource: consult.Resource(c.resource), Subject: c.subject, Now: q.now,
		Read: func(need consult.Need) (objects []runtime.Object) {
			for _, obj := range q.satisfy(c, need) {
				objects = append(objects, obj)
			}
			return objects
		},
		Discover: func() ([]*metav1.APIResourceList, map[schema.GroupVersion]error) {
			served := q.discover()
			return served.Lists, served.Failed
		},
	})
	if err != nil {
		reason, _, _ := strings.Cut(err.Error(), "\n") // a stack may follow
		q.unseen.Insert(fmt.Sprintf("the %s controller has no opinion on %s: %s", id.Name, c.subject.GetName(), reason))
	}
	if err != nil || q.blinded > blinded {
		return consult.Opinion{}, false
	}
	return opinion, true
}

func (q *inquiry) satisfy(c consultation, need consult.Need) []control.Object {
	in := reader.Collection{Resource: control.Resource(need.Resource), Namespace: need.Namespace, MetadataOnly: need.MetadataOnly}
	switch {
	case c.only != nil && !slices.Contains(c.only, in.Resource):
		return nil
	case need.Name != "":
		if obj, known := q.lookUp(in, need.Name); known == present {
			return []control.Object{obj}
		}
		return nil
	case need.Related && in.Namespaced:
		in.Namespace, need.Selector = c.subject.GetNamespace(), c.children
	}
	objects, _ := q.objects(query{Collection: in, selector: need.Selector})
	return objects
}

// nextSteps tells of writes as in "create 3 Pods".
func nextSteps(steps []consult.Step) string {
	var told []string
	for len(steps) > 0 {
		first, before := steps[0], len(steps)
		steps = filter(steps, func(s consult.Step) bool { return s.Verb != first.Verb || s.Target.Resource != first.Target.Resource })
		told = append(told, first.Verb+" "+count(before-len(steps), first.Target.Resource.Kind))
	}
	return strings.Join(told, " and ")
}

func count[N int | int32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// selectorOf takes a selector that a server has accepted. One that this version cannot read selects nothing.
func selectorOf(spec *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(spec)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}
