package control_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/setpointtest"
)

// countReconciles returns a controller whose plan takes a second, and counts its calls and the most that ran at once.
func countReconciles() (controller control.Runner, total, peak *atomic.Int32) {
	var running atomic.Int32
	var mu sync.Mutex // guards raising peak
	total, peak = &atomic.Int32{}, &atomic.Int32{}
	return lampController(func(control.View, *Lamp) (p control.Plan[*Lamp]) {
		total.Add(1)
		mu.Lock()
		peak.Store(max(peak.Load(), running.Add(1)))
		mu.Unlock()
		<-time.After(time.Second)
		running.Add(-1)
		return p
	}), total, peak
}

func TestWorkersAndResync(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		const objects = 5
		for i := range objects {
			c.ApplyYAML(lamp(fmt.Sprint("lamp-", i), ""))
		}
		controller, total, peak := countReconciles()
		operate(c, control.Options{Workers: 2, Resync: time.Minute}, controller)
		c.Advance(30 * time.Second)
		wantEqual(t, "reconciles before a resync", total.Load(), objects)
		c.Advance(2 * time.Minute)
		wantEqual(t, "reconciles after two resyncs", total.Load(), 3*objects)
		wantEqual(t, "reconciles at once", peak.Load(), 2)
	})
}

func TestADryRunReportsEachStepOnceAndWritesNothing(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(lamp("a", ""))
		steps := make(chan control.DryRunStep, 100)
		opts := control.Options{
			Lease: types.NamespacedName{Namespace: "default", Name: "lamp"}, Resync: time.Minute,
			DryRun: func(step control.DryRunStep) { steps <- step },
		}
		operate(c, opts, lampController(func(v control.View, l *Lamp) control.Plan[*Lamp] {
			p := keepWelcome(v, l)
			p.Note("Planned", "an event")
			return p
		}, welcomes.Own()))
		c.Advance(5 * time.Minute)
		c.WantGone("configmap/a")
		c.WantGone("lease/lamp")
		c.WantField("lamp/a", ".status", "")
		recorded, err := kubernetes.NewForConfigOrDie(c.Config()).CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		if err != nil || len(recorded.Items) > 0 {
			t.Errorf("got the events %v and %v, want none", recorded, err)
		}
		if len(steps) != 1 {
			t.Fatalf("%d steps were reported, want 1", len(steps))
		}
		step := <-steps
		wantEqual(t, "step", step.Controller+": "+step.Subject+": "+step.Why, "lamp: Lamp default/a: 1 lamps")
		wantEqual(t, "writes", len(step.Writes), 2)
		wantEqual(t, "first write", step.Writes[0], "patch ConfigMap default/a")
		if !strings.HasPrefix(step.Writes[1], "update the status of Lamp default/a: status.conditions[Lit].") {
			t.Errorf("the second write is %q, want the status with its fields", step.Writes[1])
		}
	})
}

// keepWelcome keeps a ConfigMap for a Lamp, and counts the Lamps of all namespaces. The spec can name another namespace
// to read from or to write to.
func keepWelcome(v control.View, l *Lamp) (p control.Plan[*Lamp]) {
	if namespace := l.Spec["reads"]; namespace != "" {
		welcomes.Get(v, namespace, "a")
	}
	if namespace := l.Spec["writes"]; namespace != "" {
		p.Add(welcomes.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "stray"}}))
	}
	p.Add(welcomes.Ensure(v, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: l.Name, OwnerReferences: lamps.ControlledBy(l)},
	})...)
	p.Why = fmt.Sprint(len(lamps.List(v, "", labels.Everything())), " lamps")
	p.Status = lit(p.Why)
	return p
}

func TestRolesAreEnoughForACacheOfSomeNamespaces(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		opts := control.Options{
			Namespaces: []string{"red", "blue", "red"}, Lease: types.NamespacedName{Namespace: "system", Name: "lamp"},
		}
		controller := lampController(func(v control.View, l *Lamp) control.Plan[*Lamp] {
			p := keepWelcome(v, l)
			p.Note("Planned", "an event")
			return p
		}, welcomes.Own())
		wantEqual(t, "cluster-wide rules", len(control.ClusterRole("lamp", opts, controller).Rules), 0)
		c.ApplyYAML(`{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: system, name: lamp}}`)
		for _, role := range control.Roles("lamp", opts, controller) {
			manifest, err := yaml.Marshal(role)
			if err != nil {
				t.Fatal(err)
			}
			c.ApplyYAML(string(manifest))
			c.ApplyYAML(fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding,
				metadata: {namespace: %s, name: lamp}, roleRef: {kind: Role, name: lamp},
				subjects: [{kind: ServiceAccount, namespace: system, name: lamp}]}`, role.Namespace))
		}
		for _, namespace := range []string{"red", "blue", "green"} {
			c.ApplyYAML(lamp("a, namespace: "+namespace, ""))
		}
		// A request that the roles do not allow fails the test.
		op := c.StartOperator("system/lamp", func(ctx context.Context, config *rest.Config) error {
			return control.Run(ctx, config, opts, controller)
		})
		c.Settle()
		const message = ".status.conditions[0].message"
		for _, namespace := range []string{"red", "blue"} {
			c.WantField(namespace+"/lamp/a", message, "2 lamps")
			c.WantField(namespace+"/configmap/a", ".metadata.ownerReferences[0].name", "a")
			c.WantEvent(namespace+"/lamp/a", "Planned")
		}
		c.WantField("green/lamp/a", ".status", "")
		c.WantNoWrites(op.Restart)

		c.ApplyYAML(lamp("reader, namespace: blue", "reads: green"))
		c.ApplyYAML(lamp("writer, namespace: blue", "writes: green"))
		c.AllowErrors(`"green", which is not in Options.Namespaces`)
		c.Settle()
		c.WantField("red/lamp/a", message, "4 lamps")
		c.WantField("blue/lamp/reader", ".status", "")
		c.WantGone("green/configmap/stray")
	})
}

func TestFaultyOptionsAreRefused(t *testing.T) {
	ofAllKinds := lampController(lighter("").Plan, control.AnyKind.Read())
	for want, opts := range map[string]control.Options{
		"Workers is -1":     {Workers: -1},
		"Resync is -1s":     {Resync: -time.Second},
		`Namespaces has ""`: {Namespaces: []string{""}},
		"uses AnyKind":      {Namespaces: []string{"red"}},
	} {
		err := control.Run(t.Context(), &rest.Config{Host: "127.0.0.1:0"}, opts, ofAllKinds)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
