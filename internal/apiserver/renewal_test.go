package apiserver_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/clustertest"
)

// Two Leases get the same random updates: one by the handler, and one by the short cut where that takes them.
func TestTheShortCutGivesTheHandlersResults(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}}, func(t *testing.T, c *clustertest.Cluster) {
		const match = `matchConstraints: {resourceRules: [{apiGroups: [coordination.k8s.io], apiVersions: [v1], resources: [leases], operations: [UPDATE]}]}`
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {` + match + `,
			validations: [{expression: "!has(object.spec.renewTime) || !string(object.spec.renewTime).contains(':07.') || !('system:authenticated' in request.userInfo.groups)"}]}}`)
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}`)
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: p}, spec: {` + match + `, reinvocationPolicy: Never,
			matchConditions: [{name: sometimes, expression: "has(object.spec.renewTime) && string(object.spec.renewTime).contains('3.')"}],
			mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/acquireTime', value: object.spec.renewTime}]"}}]}}`)
		c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p}}`)

		random, host, leases := rand.New(rand.NewPCG(1, 2)), c.Control(), c.Client.CoordinationV1().Leases("default")
		renew := func(l *coordinationv1.Lease) { l.Spec.RenewTime = new(metav1.NowMicro()) }
		edits := []func(*coordinationv1.Lease){
			renew, renew, renew, renew, renew, renew, renew, renew, renew, renew,
			func(*coordinationv1.Lease) {},
			func(l *coordinationv1.Lease) { l.Spec.RenewTime = nil },
			func(l *coordinationv1.Lease) { renew(l); l.Spec.HolderIdentity = new(time.Now().String()) },
			func(l *coordinationv1.Lease) {
				renew(l)
				l.Labels = map[string]string{"at": fmt.Sprint(time.Now().Unix())}
			},
			func(l *coordinationv1.Lease) { renew(l); l.ResourceVersion = "1" },
		}
		var taken, refused int
		for round := range 40 {
			names := []string{fmt.Sprint("slow-", round), fmt.Sprint("short-", round)}
			for _, name := range names {
				lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{HolderIdentity: new("a")}}
				_, err := leases.Create(t.Context(), lease, metav1.CreateOptions{FieldManager: "a"})
				must(t, err)
			}
			for range 15 {
				c.Advance(time.Duration(1 + random.IntN(int(2*time.Second))))
				edit, manager, component := edits[random.IntN(len(edits))], "a", "kubelet"
				switch random.IntN(20) {
				case 0:
					manager = "b"
				case 1:
					component = "deployment-controller" // which may not
				}
				var (
					ends [2]*coordinationv1.Lease
					errs [2]error
				)
				for i, name := range names {
					lease, done := clustertest.Get[*coordinationv1.Lease](c, name), false
					if edit(lease); i == 1 {
						_, done, errs[i] = host.ShortCut(t.Context(), component, manager, lease)
					}
					if !done {
						_, errs[i] = kubernetes.NewForConfigOrDie(host.Writer("", component)).CoordinationV1().Leases("default").
							Update(t.Context(), lease, metav1.UpdateOptions{FieldManager: manager})
					} else if taken++; errs[i] != nil {
						refused++
					}
					ends[i] = clustertest.Get[*coordinationv1.Lease](c, name)
					ends[i].Name, ends[i].UID, ends[i].ResourceVersion = "", "", ""
				}
				if (errs[0] == nil) != (errs[1] == nil) || apierrors.ReasonForError(errs[0]) != apierrors.ReasonForError(errs[1]) || !reflect.DeepEqual(ends[0], ends[1]) {
					t.Fatalf("the errors are %v and %v, and the Leases differ by:\n%s", errs[0], errs[1], diff.Diff(ends[0], ends[1]))
				}
			}
		}
		if taken < 100 || refused == 0 {
			t.Errorf("the short cut took only %d updates, of which %d were refused", taken, refused)
		}
	})
}
