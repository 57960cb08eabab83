package control

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/engine/consult"
)

// A consultant is a Runner that can plan one object on request.
type consultant interface {
	consult(consult.Case) (opinion consult.Opinion, competent bool, err error)
}

func panelOf(runners []Runner) consult.Panel {
	return func(controller string, c consult.Case) (consult.Opinion, error) {
		for _, runner := range runners {
			if expert, plans := runner.(consultant); plans {
				if id, _ := runner.Describe(); id.Name == controller {
					if opinion, competent, err := expert.consult(c); competent {
						return opinion, err
					}
				}
			}
		}
		return consult.Opinion{}, fmt.Errorf("no controller named %s plans %s", controller, Resource(c.Resource))
	}
}

// consult makes a pass that has no cache, no memory and no effect.
func (c Controller[T]) consult(of consult.Case) (opinion consult.Opinion, competent bool, err error) {
	subject, fits := of.Subject.(T)
	if !fits || c.For.Resource != anyResource && c.For.Resource != Resource(of.Resource) {
		return opinion, false, nil
	}
	if concerned, err := c.concerns(subject); !concerned || err != nil {
		return opinion, true, err
	}
	id, uses := c.Describe()
	p := &pass{handle: &Handle{name: id.Name, uses: uses}, subject: refTo(Resource(of.Resource), subject), now: of.Now, consulted: &of}
	plan, err := c.plan(p, subject)
	if err == nil && len(p.inquiry.open) > 0 {
		err = errors.New("the plan has questions that only a running controller can put")
	}
	if len(p.implied) > 0 {
		plan.Writes = p.implied
	}
	opinion.Why = plan.Why
	for _, ref := range plan.Waiting {
		opinion.Waiting = append(opinion.Waiting, ref.forConsult())
	}
	for _, w := range plan.Writes {
		opinion.Steps = append(opinion.Steps, consult.Step{Verb: string(w.Verb), Target: w.Target.forConsult()})
	}
	return opinion, true, err
}

func (r Ref) forConsult() consult.Ref {
	return consult.Ref{Resource: consult.Resource(r.Resource), Namespace: r.Namespace, Name: r.Name}
}

// fetch stands in for the cache in a consultation.
func (k Kind[T]) fetch(v View, need consult.Need) []Object {
	v.mustDeclare(k.Resource)
	need.Resource, need.MetadataOnly = consult.Resource(k.Resource), reflect.TypeFor[T]().Kind() == reflect.Interface
	return asObjects(v.pass.consulted.Read(need))
}

// fetchFiled returns what an index would have under a topic.
func (k Kind[T]) fetchFiled(v View, need consult.Need, under topic) []Object {
	return slices.DeleteFunc(k.fetch(v, need), func(obj Object) bool { return !slices.Contains(under.index.values(obj), under.value) })
}

func discoveredCatalog(c *consult.Case) Catalog {
	lists, failed := c.Discover()
	catalog := Catalog{Undiscovered: map[schema.GroupVersion]string{}}
	for version, cause := range failed {
		catalog.Undiscovered[version] = cause.Error()
	}
	listable, unlistable := collectable(lists)
	catalog.Unlistable = unlistable
	for resource := range listable {
		catalog.Kinds = append(catalog.Kinds, Kind[Object]{Resource: resource})
	}
	slices.SortFunc(catalog.Kinds, compareKinds)
	return catalog
}
