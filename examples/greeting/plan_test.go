package greeting

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
)

func TestPlan(t *testing.T) {
	g := &Greeting{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a", UID: "1"}}
	g.Spec.Whom = "world"
	outdated := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a", OwnerReferences: greetings.ControlledBy(g)},
		Data:       map[string]string{"text": "Hello, moon"},
	}
	const writing = `patch ConfigMap default/a
status: {"conditions":[{"message":"","reason":"Writing","status":"False","type":"Ready"}]}`

	for name, tc := range map[string]struct {
		objects []control.Object
		want    string
	}{
		"the ConfigMap is missing":  {nil, writing},
		"the ConfigMap is outdated": {[]control.Object{outdated}, writing},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := control.Evaluate(Controller, g, control.Input{Objects: tc.objects})
			if err != nil || result.String() != tc.want {
				t.Fatalf("got %v and\n%s\nwant\n%s", err, result, tc.want)
			}
			if text := result.Writes[0].Object().(*corev1.ConfigMap).Data["text"]; text != "Hello, world" {
				t.Errorf("the ConfigMap gets the text %q", text)
			}
		})
	}
}
