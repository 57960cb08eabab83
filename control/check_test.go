package control_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// emptyFirstPage also takes away get, so that a look at one object becomes a list.
func emptyFirstPage(r faults.Request) (*http.Response, error) {
	query := r.Raw.URL.Query()
	switch {
	case r.Is("get", "serviceaccounts"):
		return faults.Refuse(apierrors.NewMethodNotSupported(corev1.Resource(r.Resource), r.Verb))
	case !r.Is("list", "serviceaccounts"):
		return r.Send()
	case query.Has("continue"):
		query.Del("continue")
		r.Raw.URL.RawQuery = query.Encode()
		return r.Send()
	}
	page := `{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "metadata": {"continue": "more"}, "items": []}`
	header := http.Header{"Content-Type": {"application/json"}}
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(strings.NewReader(page))}, nil
}

func TestAnEmptyFirstPageIsNotTheEnd(t *testing.T) {
	provided := func(check func(subject) control.Check) func(control.View, subject) plan {
		return func(_ control.View, rs subject) (p plan) {
			concluded := &appsv1.ReplicaSet{Status: appsv1.ReplicaSetStatus{Replicas: 1}}
			p.Add(kinds.ReplicaSets.UpdateStatus(rs, concluded).Provided(check(rs)))
			return p
		}
	}
	for name, concludeNone := range map[string]func(control.View, subject) plan{
		"Empty": provided(func(subject) control.Check { return control.Empty(children.Resource, "default") }),
		"NoDependents": provided(func(rs subject) control.Check {
			return control.NoDependents(children.Resource, kinds.ReplicaSets.Ref(rs))
		}),
		"Gone": provided(func(subject) control.Check {
			return control.Gone(control.Ref{Resource: children.Resource, Namespace: "default", Name: "x"})
		}),
		"Question": func(v control.View, _ subject) (p plan) {
			list, err := control.Question[corev1.ServiceAccountList]{Resource: children.Resource, Namespace: "default"}.Ask(v)
			if v.Reached(v.Now().Add(time.Second)); err == nil && len(list.Items) == 0 {
				p.Status = &appsv1.ReplicaSet{Status: appsv1.ReplicaSetStatus{Replicas: 1}}
			}
			return p
		},
	} {
		t.Run(name, func(t *testing.T) {
			clustertest.RunWith(t, clustertest.ClientGo, options(concludeNone), func(t *testing.T, c *clustertest.Cluster) {
				c.StopControllers()
				rs := createSubject(c, 0)
				createChild(c, "x", "a")
				x := clustertest.Edit(c, "x", func(x child) { x.OwnerReferences = kinds.ReplicaSets.ControlledBy(rs) })
				c.Intercept(emptyFirstPage)
				c.StartControllers()
				c.Advance(5 * time.Second)
				wantEqual(t, "conclusions that there is none", clustertest.Get[subject](c, "owner").Status.Replicas, 0)
				c.Delete(x, metav1.DeleteOptions{})
				c.Advance(10 * time.Second)
				wantEqual(t, "the same once it is true", clustertest.Get[subject](c, "owner").Status.Replicas, 1)
			})
		})
	}
}
