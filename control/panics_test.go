package control_test

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/setpointtest"
)

func panicAtBad(obj control.Object) bool {
	if obj.GetName() == "bad" {
		panic("a bug")
	}
	return true
}

type nilError struct{ text string }

func (e *nilError) Error() string { return e.text }

func TestAPanicAboutOneObjectStopsNoOther(t *testing.T) {
	type controller = control.Controller[child]
	type plan = control.Plan[child]
	mark := func(obj child) (p plan) {
		if obj.Labels["app"] != "seen" {
			p.Add(children.Update(obj, func(obj child) { obj.Labels["app"] = "seen" }))
		}
		return p
	}
	before := func(read func(control.View, child)) controller {
		return controller{For: children, Plan: func(v control.View, obj child) plan { read(v, obj); return mark(obj) }}
	}
	forBad := func(bad func(control.View) plan) controller {
		return controller{For: children, Plan: func(v control.View, obj child) plan {
			if obj.Name == "bad" {
				return bad(v)
			}
			return mark(obj)
		}}
	}
	plain := func(_ control.View, obj child) plan { return mark(obj) }
	filtered := children.Only(func(_, cur child) bool { return panicAtBad(cur) })
	index := children.Index(func(obj child) []string { panicAtBad(obj); return []string{"all"} })
	system := control.Outside[int, bool]{
		Name: "system", Look: func(context.Context, int) (bool, error) { return false, (*nilError)(nil) },
	}
	for name, tc := range map[string]struct {
		controller
		planned bool // whether the bad object still gets its reconciles
	}{
		"When": {
			controller{For: children, When: func(obj child) bool { return panicAtBad(obj) }, Plan: plain}, false,
		},
		"Only in For":   {controller{For: filtered, Plan: plain}, true},
		"Only in a get": {before(func(v control.View, _ child) { filtered.Get(v, "default", "bad") }), true},
		"an index":      {before(func(v control.View, _ child) { index.Get(v, "all") }), true},
		"a status that the kind lacks": {
			forBad(func(control.View) plan { return plan{Status: &corev1.ServiceAccount{}} }), false,
		},
		"a write made by hand": {forBad(func(control.View) plan {
			return plan{Writes: []control.Write{{Verb: control.Update, Target: control.Ref{Resource: children.Resource}}}}
		}), false},
		"a nil pointer as an error": {forBad(func(v control.View) plan { _, _ = system.See(v, 0); return plan{} }), false},
	} {
		t.Run(name, func(t *testing.T) {
			tc.Name, tc.Uses = "test", []control.Access{children.Read(control.Update), system.Use()}
			opts := clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{tc.controller}}
			clustertest.RunWith(t, clustertest.ClientGo, opts, func(t *testing.T, c *clustertest.Cluster) {
				createChild(c, "bad", "a")
				createChild(c, "good", "a")
				for _, when := range []string{"as it appears", "as it changes", "at a start"} {
					c.Settle()
					wantEqual(t, "the good one, "+when, clustertest.Get[child](c, "good").Labels["app"], "seen")
					wantEqual(t, "the bad one is planned, "+when,
						clustertest.Get[child](c, "bad").Labels["app"] == "seen", tc.planned)
					if when == "as it changes" {
						c.StopControllers()
					}
					for _, name := range []string{"bad", "good"} {
						clustertest.Edit(c, name, func(obj child) { obj.Labels["app"] = "a"; touch(obj) })
					}
					if when == "as it changes" {
						c.StartControllers()
					}
				}
			})
		})
	}
}

func TestALoopOutlivesItsPanics(t *testing.T) {
	var starts, seen atomic.Int32
	loop := control.Loop{Identity: control.Identity{Name: "test"}, Uses: []control.Access{children.Read()},
		Run: func(ctx context.Context, h *control.Handle) {
			if starts.Add(1) == 1 {
				panic("a bug")
			}
			defer children.Observe(h, func(_, cur child) { panicAtBad(cur); seen.Add(1) })()
			<-ctx.Done()
		}}
	opts := clustertest.Options{Controllers: []string{"none"}, Extra: []control.Runner{loop}}
	clustertest.RunWith(t, clustertest.Embedded, opts, func(t *testing.T, c *clustertest.Cluster) {
		createChild(c, "bad", "a")
		c.Advance(time.Minute)
		clustertest.Edit(c, "bad", touch)
		createChild(c, "good", "a")
		c.Settle()
		wantEqual(t, "starts", starts.Load(), 2)
		wantEqual(t, "objects observed", seen.Load(), 1)
	})
}

// A Fuse is a Lamp whose methods panic where its spec says.
type Fuse struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              fuseSpec          `json:"spec"`
	Rating            resource.Quantity `json:"rating,omitzero"`
	Status            lampStatus        `json:"status,omitzero"`
}

type fuseSpec struct {
	Blows string `json:"blows"`
}

func (s fuseSpec) blow(at string) {
	if s.Blows == at {
		panic("a bug in " + at)
	}
}

func (s fuseSpec) MarshalJSON() ([]byte, error) {
	s.blow("encoding")
	return json.Marshal(map[string]string{"blows": s.Blows})
}

func (s *fuseSpec) UnmarshalJSON(data []byte) error {
	var fields map[string]string
	err := json.Unmarshal(data, &fields)
	s.Blows = fields["blows"]
	s.blow("decoding")
	return err
}

func (f *Fuse) DeepCopyObject() runtime.Object {
	f.Spec.blow("copying")
	return &Fuse{f.TypeMeta, *f.DeepCopy(), f.Spec, f.Rating.DeepCopy(), lampStatus{slices.Clone(f.Status.Conditions)}}
}

func TestAPanicInATypesOwnMethodsStopsNoOtherObject(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		fuses := control.Namespaced[*Fuse](exampleV1, "lamps")
		fuses.Kind = "Lamp"
		operate(c, control.Options{}, control.Controller[*Fuse]{
			Identity: control.Identity{Name: "fuse"}, For: fuses,
			Plan: func(_ control.View, f *Fuse) control.Plan[*Fuse] {
				return control.Plan[*Fuse]{Status: &Fuse{Spec: f.Spec, Status: lit("").Status}}
			},
		})
		for _, at := range []string{"decoding", "encoding", "copying", "never"} {
			c.ApplyYAML(lamp(at, "blows: "+at))
		}
		c.ApplyYAML(`{apiVersion: example.com/v1, kind: Lamp, metadata: {name: hours-to-parse}, rating: "1e-2000000000"}`)
		c.AllowErrors("a bug in encoding")
		c.AllowErrors("a bug in copying")
		c.Settle()
		c.WantCondition("lamp/never", "Lit", "True")
	})
}
