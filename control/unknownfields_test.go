package control_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/setpointtest"
)

func TestUpdatesKeepTheFieldsThatTheTypeLacks(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(`{apiVersion: example.com/v1, kind: Lamp, metadata: {name: a}, spec: {old: x}, shade: {watts: 9007199254740993}}`)
		status := `{"status": {"hours": 7, "conditions": [{"type": "Lit", "status": "False", "severity": "low"}]}}`
		err := kubernetes.NewForConfigOrDie(c.Config()).Discovery().RESTClient().Patch("application/merge-patch+json").
			AbsPath("/apis/example.com/v1/namespaces/default/lamps/a/status").Body([]byte(status)).Do(t.Context()).Error()
		if err != nil {
			t.Fatal(err)
		}
		operate(c, control.Options{}, lampController(func(_ control.View, l *Lamp) (p control.Plan[*Lamp]) {
			if l.Spec["old"] != "" {
				p.Add(lamps.Update(l, func(l *Lamp) { l.Spec = map[string]string{"new": "y"} }))
			}
			p.Status = lit("")
			return p
		}, lamps.Read(control.Update)))
		c.Settle()
		c.WantCondition("lamp/a", "Lit", "True")
		for path, want := range map[string]string{
			".spec.*": "y", ".shade.watts": "9007199254740993", ".status.hours": "7", ".status.conditions[0].severity": "low",
		} {
			c.WantField("lamp/a", path, want)
		}
	})
}

func TestAnUpdateOfMetadataAloneKeepsTheRest(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(lamp("a", "colour: red"))
		operate(c, control.Options{}, control.Controller[control.Object]{
			Identity: control.Identity{Name: "labeller"}, For: control.AnyKind,
			Uses: []control.Access{control.AnyKind.Read(control.Update)},
			When: func(obj control.Object) bool { return obj.GetName() == "a" && len(obj.GetLabels()) == 0 },
			Plan: func(v control.View, obj control.Object) (p control.Plan[control.Object]) {
				p.Add(v.Subject().Update(obj, func(obj control.Object) { obj.SetLabels(map[string]string{"seen": "yes"}) }))
				return p
			},
		})
		c.Settle()
		c.WantField("lamp/a", ".metadata.labels.seen", "yes")
		c.WantField("lamp/a", ".spec.colour", "red")
	})
}

func TestAnObjectThatDoesNotFitIsNotTakenForAbsent(t *testing.T) {
	withLamps(t, func(_ *testing.T, c *setpointtest.Cluster) {
		c.ApplyYAML(lamp("a", "") + "\n---\n" + lamp("b", ""))
		operate(c, control.Options{}, lampController(func(v control.View, _ *Lamp) control.Plan[*Lamp] {
			if len(lamps.List(v, metav1.NamespaceDefault, labels.Everything())) < 2 {
				return control.Plan[*Lamp]{Status: lit("alone")}
			}
			return control.Plan[*Lamp]{Status: lit("together")}
		}))
		c.Settle()
		c.Patch("lamp/b", "spec: {colour: [1]}")
		c.AllowErrors("default/b does not fit its Go type")
		c.Settle()
		c.WantField("lamp/a", ".status.conditions[0].message", "together")
		c.Delete("lamp/b")
		c.Settle()
		c.WantField("lamp/a", ".status.conditions[0].message", "alone")
	})
}

func TestUpdatesKeepTheFieldsOfANewerServer(t *testing.T) {
	withLamps(t, func(t *testing.T, c *setpointtest.Cluster) {
		var newer faults.Chain
		var sent atomic.Value
		newer.Add(func(r faults.Request) (*http.Response, error) {
			if r.Is("update", "serviceaccounts") {
				body, _ := io.ReadAll(r.Raw.Body) // it is in memory
				r.Raw.Body = io.NopCloser(bytes.NewReader(body))
				sent.Store(string(body))
			}
			response, err := r.Send()
			if err == nil && (r.Path == "/version" || r.Is("get", "serviceaccounts")) {
				edits := strings.NewReplacer(`"v1.`, `"v1.9`, `Minor": "`, `Minor": "9`, `"metadata":`, `"novelty":1,"metadata":`)
				body := edits.Replace(string(faults.Peek(response)))
				response.Body, response.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
			}
			return response, err
		})
		c.StartOperator("", func(ctx context.Context, config *rest.Config) error {
			config.Wrap(func(next http.RoundTripper) http.RoundTripper { return newer.Before(next, "") })
			return control.Run(ctx, config, control.Options{}, control.Controller[child]{
				Identity: control.Identity{Name: "labeller"}, For: children,
				Uses: []control.Access{children.Read(control.Update)},
				When: func(obj child) bool { return obj.Namespace == "default" && len(obj.Labels) == 0 },
				Plan: func(_ control.View, obj child) (p control.Plan[child]) {
					p.Add(children.Update(obj, func(obj child) { obj.Labels = map[string]string{"seen": "yes"} }))
					return p
				},
			})
		})
		c.Settle()
		c.WantField("serviceaccount/default", ".metadata.labels.seen", "yes")
		if body, _ := sent.Load().(string); !strings.Contains(body, `"novelty":1`) {
			t.Errorf("the update lacks the server's new field: %q", body)
		}
	})
}
