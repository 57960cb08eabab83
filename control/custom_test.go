package control_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/setpointtest"
)

type Lamp struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              map[string]string `json:"spec,omitempty"`
	Status            lampStatus        `json:"status,omitzero"`
}

type lampStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
}

func (l *Lamp) DeepCopyObject() runtime.Object {
	return &Lamp{l.TypeMeta, *l.DeepCopy(), maps.Clone(l.Spec), lampStatus{slices.Clone(l.Status.Conditions)}}
}

var (
	exampleV1 = schema.GroupVersion{Group: "example.com", Version: "v1"}
	lamps     = control.Namespaced[*Lamp](exampleV1, "lamps")
)

const lampDefinition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: lamps.example.com},
	spec: {group: example.com, names: {kind: Lamp, plural: lamps}, scope: Namespaced, versions: [{name: v1, served: true, storage: true,
	subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`

func lamp(name, spec string) string {
	return fmt.Sprintf(`{apiVersion: example.com/v1, kind: Lamp, metadata: {name: %s}, spec: {%s}}`, name, spec)
}

func lit(message string) *Lamp {
	return &Lamp{Status: lampStatus{[]metav1.Condition{control.Condition("Lit", true, "On", message)}}}
}

func lampController(plan func(control.View, *Lamp) control.Plan[*Lamp], uses ...control.Access) control.Controller[*Lamp] {
	return control.Controller[*Lamp]{Identity: control.Identity{Name: "lamp"}, For: lamps, Uses: uses, Plan: plan}
}

func lighter(message string) control.Controller[*Lamp] {
	return lampController(func(control.View, *Lamp) control.Plan[*Lamp] { return control.Plan[*Lamp]{Status: lit(message)} })
}

func withLamps(t *testing.T, test func(*testing.T, *setpointtest.Cluster)) {
	t.Parallel()
	setpointtest.Options{Nodes: new(0)}.Run(t, func(t *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(lampDefinition)
		test(t, c)
	})
}

func operate(c *setpointtest.Cluster, opts control.Options, runner control.Runner) *setpointtest.Operator {
	return c.StartOperator("",
		func(ctx context.Context, config *rest.Config) error { return control.Run(ctx, config, opts, runner) })
}

func TestAnObjectThatDoesNotFitItsTypeStopsNoOther(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(lamp("early", "colour: [1]"))
		operate(c, control.Options{}, lighter(""))
		c.ApplyYAML(lamp("late", "colour: [1]") + "\n---\n" + lamp("good", "colour: red"))
		c.Settle()
		c.WantCondition("lamp/good", "Lit", "True")
		c.WantField("lamp/late", ".status", "")
		c.Patch("lamp/early", "spec: {colour: red}")
		c.Settle()
		c.WantField("lamp/early", ".status.conditions[0].observedGeneration", "2")
	})
}

func TestEnsureOwnsJustWhatItSets(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		op := operate(c, control.Options{}, lampController(func(v control.View, l *Lamp) (p control.Plan[*Lamp]) {
			labels, container := map[string]string{"lamp": l.Name}, corev1.Container{Name: "bulb", Image: "bulb",
				Args: []string{"on"}}
			for _, name := range slices.Sorted(maps.Keys(l.Spec)) {
				container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: l.Spec[name]})
			}
			p.Add(kinds.Deployments.Ensure(v, &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name, OwnerReferences: lamps.ControlledBy(l)},
				Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels},
					Template: corev1.PodTemplateSpec{
						ObjectMeta: metav1.ObjectMeta{Labels: labels},
						Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
					}},
			})...)
			return p
		}, kinds.Deployments.Own()))
		const containers = ".spec.template.spec.containers"
		c.ApplyYAML(lamp("a", "A: one, B: two"))
		c.Settle()
		c.ApplyYAML(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: a},
			spec: {replicas: 2, template: {spec: {containers: [{name: bulb, args: ["on", more]}, {name: sidecar, image: s}]}}}}`)
		c.ApplyYAML(lamp("a", "A: uno"))
		c.Settle()
		c.WantField("deploy/a", containers+"[*].env[*].value", "uno")
		c.WantField("deploy/a", containers+"[*].args[*]", "on")
		c.WantField("deploy/a", containers+"[*].name", "bulb sidecar")
		c.WantField("deploy/a", ".spec.replicas", "2")

		c.ApplyYAML(lamp("a", "")) // only a removal
		c.Settle()
		c.WantField("deploy/a", containers+"[*].env", "")

		// Were it to send even a write that changes nothing, Settle would report the error.
		c.Fail(setpointtest.Requests{Resource: "deployments"})
		c.WantNoWrites(op.Restart)
		c.AllowErrors("default/b keeps failing")
		c.ApplyYAML(lamp("b", "")) // which shows that the fault works
		c.Settle()
	})
}

func TestEnsureTakesOverNothingThatTheCacheHasMissed(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		operate(c, control.Options{}, welcomer)
		c.Settle()
		catchUp := c.LagWatch("configmaps")
		c.ApplyYAML(`{apiVersion: v1, kind: ConfigMap, metadata: {name: welcome}, data: {text: mine}}`)
		c.Patch("ns/default", "metadata: {labels: {team: a}}")
		c.Advance(time.Minute)
		catchUp()
		c.AllowErrors("welcomer default keeps failing: the ConfigMap welcome exists already, and belongs to something else")
		c.Settle()
		c.WantField("configmap/welcome", ".data.text", "mine")
	})
}

func TestAnOutsideHasItsOwnRateAndBlocksNoOtherObject(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		const slow = 40 // more than there are workers
		var (
			calls atomic.Int32
			on    [slow]atomic.Bool
		)
		sockets := control.Outside[int, bool]{Name: "sockets", PerSecond: 2, Recheck: time.Hour,
			Look: func(_ context.Context, n int) (bool, error) {
				if calls.Add(1) == 3 {
					panic("a fault in the caller's code")
				}
				return on[n].Load(), nil
			}}
		operate(c, control.Options{}, lampController(func(v control.View, l *Lamp) (p control.Plan[*Lamp]) {
			var n int
			if _, err := fmt.Sscanf(l.Name, "slow-%d", &n); err != nil {
				return control.Plan[*Lamp]{Status: lit("")}
			}
			switch isOn, err := sockets.See(v, n); {
			case isOn:
				p.Status = lit("")
			case err == nil:
				p.Add(sockets.Change("switch on", func(context.Context) error {
					if calls.Add(1); n == 0 && time.Now().Minute() == 0 {
						return errors.New("not yet")
					}
					on[n].Store(true)
					return nil
				}))
			}
			return p
		}, sockets.Use()))
		for n := range slow {
			c.ApplyYAML(lamp(fmt.Sprint("slow-", n), ""))
		}
		c.Advance(25 * time.Second) // when most wait for their change
		c.ApplyYAML(lamp("quick", ""))
		c.Advance(10 * time.Millisecond)
		c.WantCondition("lamp/quick", "Lit", "True")
		if made := calls.Load(); made < 50 || made > 53 {
			t.Errorf("%d calls were made in 25 s, at 2 a second", made)
		}
		c.Settle()
		for n := range slow {
			c.WantCondition(fmt.Sprint("lamp/slow-", n), "Lit", "True")
		}

		on[7].Store(false)
		if c.Advance(time.Hour + 2*time.Minute); !on[7].Load() {
			t.Error("the drift was not repaired")
		}
	})
}

func metric(t *testing.T, registry *prometheus.Registry, name string) (sum float64) {
	t.Helper()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func TestOneReplicaLeads(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		lease, first, second := types.NamespacedName{Namespace: "default",
			Name: "lamp"}, prometheus.NewRegistry(), prometheus.NewRegistry()
		wantLeaders := func(message string, ofFirst, ofSecond float64) {
			t.Helper()
			c.WantField("lamp/a", ".status.conditions[0].message", message)
			if a, b := metric(t, first, "leader_election_master_status"), metric(t, second,
				"leader_election_master_status"); a != ofFirst || b != ofSecond {
				t.Fatalf("the replicas say %v and %v of their leadership, want %v and %v", a, b, ofFirst, ofSecond)
			}
		}
		c.ApplyYAML(lamp("a", ""))
		leader := operate(c, control.Options{Lease: lease, Metrics: first}, lighter("first"))
		operate(c, control.Options{Lease: lease, Metrics: second}, lighter("second"))
		c.Settle()
		wantLeaders("first", 1, 0)
		for name, want := range map[string]float64{"setpoint_reconcile_total": 2, "setpoint_fence_wait_seconds": 1,
			"workqueue_adds_total": 2, "workqueue_depth": 0} {
			if got := metric(t, first, name); got != want {
				t.Errorf("%s is %v, want %v", name, got, want)
			}
		}

		leader.Stop()
		c.Advance(5 * time.Second) // much less than the Lease lasts
		wantLeaders("second", 0, 1)

		endFault := c.Fail(setpointtest.Requests{Resource: "leases"})
		c.Advance(13 * time.Second)
		c.ApplyYAML(lamp("b", ""))
		c.Advance(time.Minute)
		wantLeaders("second", 0, 0)
		c.WantField("lamp/b", ".status", "")
		endFault()
		c.Settle()
		c.WantCondition("lamp/b", "Lit", "True")
	})
}

func TestFaultyDeclarationsAreRefused(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		type Bulb struct{ Lamp }
		type Odd struct {
			Lamp
			Status *lampStatus
		}
		reading := func(access control.Access) control.Runner { return lampController(lighter("").Plan, access) }
		unscoped, misnamed := lighter(""), lighter("")
		unscoped.For.Namespaced, misnamed.For.Kind = false, "Light"
		wantRefused := func(runner control.Runner, want string) {
			if err := control.Run(t.Context(), c.Config(), control.Options{}, runner); err == nil ||
				!strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		wantRefused(lampController(nil), "has no Plan")
		wantRefused(unscoped, "declare it with Namespaced")
		wantRefused(misnamed, "has the kind Lamp, and is declared as Light")
		wantRefused(reading(control.Namespaced[*Bulb](exampleV1, "bulbs").Read()), "does not serve bulbs.example.com")
		wantRefused(reading(control.Namespaced[*Bulb](exampleV1, "lamps").Read()), "is declared both as")
		wantRefused(control.Controller[*Odd]{
			Identity: control.Identity{Name: "odd"}, For: control.Namespaced[*Odd](exampleV1, "odds"),
			Plan: func(control.View, *Odd) (p control.Plan[*Odd]) { return p },
		}, "must be a struct")
		c.ApplyYAML(strings.Replace(lampDefinition, "subresources: {status: {}}, ", "", 1))
		wantRefused(lighter(""), "has no status subresource")
	})
}
