package control_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

func TestEvaluate(t *testing.T) {
	rs := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "owner", UID: "1"},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "a"}},
		},
	}
	account := func(namespace, name, app string, owners []metav1.OwnerReference) control.Object {
		return &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, Labels: map[string]string{"app": app}, OwnerReferences: owners,
		}}
	}
	owned, foreign := kinds.ReplicaSets.ControlledBy(rs), []metav1.OwnerReference{{UID: "2", Controller: new(true)}}
	given := func(objects ...control.Object) control.Input { return control.Input{Objects: objects} }
	status := func(healthy string, replicas int) string {
		return fmt.Sprintf(`status: {"conditions":[{"status":%q,"type":"Healthy"}],"replicas":%d}`, healthy, replicas)
	}
	for name, tc := range map[string]struct {
		plan          func(control.View, subject) plan
		in            control.Input
		want, wantErr string
	}{
		"objects that are not the owner's": {
			plan: keepCount,
			in: given(account("other", "x", "a", nil), account("default", "y", "b", nil),
				account("default", "z", "a", foreign)),
			want: "create ServiceAccount default/child-*\n" + status("True", 0),
		},
		"a surplus, and a failure": {
			plan: keepCount,
			in: control.Input{
				Objects:  []control.Object{account("default", "y", "a", owned), account("default", "x", "a", owned), rs},
				Failures: []control.Failure{{}},
			},
			want: "delete ServiceAccount default/y\n" + status("False", 2),
		},
		"an adoption replaces the plan": {
			plan: keepCount, in: given(account("default", "x", "a", nil)),
			want: "patch ServiceAccount default/x: metadata.ownerReferences",
		},
		"memory, and the subject itself": {
			plan: func(v control.View, _ subject) (p plan) {
				note, _ := control.Recall[string](v)
				self, _ := kinds.ReplicaSets.Get(v, "default", "owner")
				p.Why = note
				p.WaitFor(kinds.ReplicaSets.Ref(self))
				return p
			},
			in: control.Input{Memory: control.Remember("noted")}, want: "waiting for: ReplicaSet default/owner\nwhy: noted",
		},
		"an object that the plan cannot read": {plan: keepCount, in: given(&corev1.Pod{}), wantErr: "reads *v1.Pod"},
		"an object twice": {
			plan: keepCount, in: given(account("default", "x", "a", nil), account("default", "x", "b", nil)), wantErr: "twice",
		},
		"an undeclared read": {
			plan: func(v control.View, _ subject) (p plan) { kinds.Nodes.Get(v, "", "n"); return p }, wantErr: "watch nodes",
		},
		"an undeclared write": {
			plan: func(_ control.View, rs subject) (p plan) { p.Add(kinds.ReplicaSets.Delete(rs)); return p },
			want: "delete ReplicaSet default/owner", wantErr: "delete replicasets",
		},
		"a question": {
			plan: func(v control.View, _ subject) (p plan) {
				_, _ = control.Question[corev1.ServiceAccountList]{Resource: children.Resource}.Ask(v)
				return p
			},
			wantErr: "no answer",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result, err := control.Evaluate(options(tc.plan).Extra[0], rs, tc.in)
			if (err != nil) != (tc.wantErr != "") || err != nil && !strings.Contains(err.Error(), tc.wantErr) {
				t.Errorf("got the error %v, want %q", err, tc.wantErr)
			}
			wantEqual(t, "result", result.String(), cmp.Or(tc.want, "nothing to do"))
		})
	}
	if _, err := control.Evaluate(welcomer, rs, control.Input{}); err == nil {
		t.Error("a subject of another kind was evaluated")
	}
}
