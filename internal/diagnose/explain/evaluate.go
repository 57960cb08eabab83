package explain

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
	"github.com/setpoint/setpoint/internal/engine"
)

// A evaluation is one object, and the controller whose plan is evaluated for it.
type evaluation struct {
	controller control.Runner
	resource   control.Resource
	subject    control.Object
	// children optionally selects all that is related to the subject.
	children labels.Selector
	// only optionally lists the resources that matter to what will be quoted. All others seem empty.
	only []control.Resource
}

// A plannedWork is the part of a controller's plan that a report quotes.
type plannedWork struct {
	Why     string
	Waiting []control.Ref
	// Steps are the writes that are due, apart from the status.
	Steps []control.Write
}

// evaluate evaluates a controller's plan on the live cluster, and reports whether the plan could read all that it asked
// for. If not, the plan is worthless, because to it an object that may not be read seems not to exist.
func (a *analysis) evaluate(c evaluation) (planned plannedWork, informed bool) {
	failedReads := a.failedReads
	result, err := control.Evaluate(c.controller, c.subject, control.Input{Now: a.now, Source: &engine.Source{
		Resource: c.resource,
		Read:     func(read engine.Query) []control.Object { return a.satisfy(c, read) },
		Discover: func() ([]*metav1.APIResourceList, map[schema.GroupVersion]error) {
			served := a.discover()
			return served.Lists, served.Failed
		},
	}})
	if err != nil {
		id, _ := c.controller.Describe()
		reason, _, _ := strings.Cut(err.Error(), "\n") // a stack may follow
		a.unseen.Insert(fmt.Sprintf("the plan of the %s controller for %s failed: %s", id.Name, c.subject.GetName(), reason))
	}
	if err != nil || a.failedReads > failedReads {
		return plannedWork{}, false
	}
	return plannedWork{Why: result.Why, Waiting: result.Waiting, Steps: result.Writes}, true
}

// satisfy fetches the objects for one read of a plan. No server can look up an index, so for that it fetches all that may
// be related to the subject.
func (a *analysis) satisfy(c evaluation, read engine.Query) []control.Object {
	in := reader.Collection{Resource: read.Resource, Namespace: read.Namespace, MetadataOnly: read.MetadataOnly}
	switch {
	case c.only != nil && !slices.Contains(c.only, in.Resource):
		return nil
	case read.Name != "":
		if obj, known := a.lookUp(in, read.Name); known == present {
			return []control.Object{obj}
		}
		return nil
	case read.Index != nil && in.Namespaced:
		in.Namespace, read.Selector = c.subject.GetNamespace(), c.children
	}
	objects, _ := a.objects(query{Collection: in, selector: read.Selector})
	return objects
}

// nextSteps describes writes, as in "create 3 Pods".
func nextSteps(steps []control.Write) string {
	var phrases []string
	for len(steps) > 0 {
		first, before := steps[0], len(steps)
		steps = filter(steps, func(s control.Write) bool {
			return s.Verb != first.Verb || s.Target.Resource != first.Target.Resource
		})
		phrases = append(phrases, string(first.Verb)+" "+count(before-len(steps), first.Target.Resource.Kind))
	}
	return strings.Join(phrases, " and ")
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
