package controllers_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func (r *appsRig) editDaemons(edit func(*appsv1.DaemonSetSpec)) {
	clustertest.Edit(r, "app", func(ds *appsv1.DaemonSet) { edit(&ds.Spec) })
	r.Settle()
}

func (r *appsRig) taint(node string, taints ...corev1.Taint) {
	clustertest.Edit(r, node, func(node *corev1.Node) { node.Spec.Taints = taints })
	r.Settle()
}

func TestDaemonSetRollsOnPastAPodThatNeverEnds(t *testing.T) {
	withAppsRig(t, clustertest.ClientGo, func(r *appsRig) {
		r.start("DaemonSet", `minReadySeconds: 10, updateStrategy: {rollingUpdate: {maxUnavailable: 2}}`)
		r.advanceTo(10 * time.Second)
		clustertest.Edit(r, "node-1", func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", "true")
		})
		r.Settle()
		r.release("v2")
		r.advanceTo(20*time.Second - 1)
		r.wantPods("v1† v2 v1")
		r.wantWhy("3 of 3 nodes have a Pod, 1 are up to date, and 2 are available; the update of 1 waits for other Pods to become available")
		r.Settle()
		r.wantPods("v1† v2 v2")
	})
}

func TestDaemonSetSurgesUntilAvailable(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("DaemonSet", `minReadySeconds: 10, updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}`)
		r.advanceTo(10 * time.Second)
		r.release("bad")
		r.wantPods("bad? v1 v1 v1")
		r.simulate(r.pods()[3], "ready", "false") // outside the budget, since there is nothing to lose
		r.wantPods("bad? v1 v1 bad?")

		r.advanceTo(20 * time.Second)
		r.release("v2")
		r.advanceTo(30*time.Second - 1)
		r.wantPods("v1 v2 v1 v2")
		r.Settle()
		r.wantPods("v2 v1 v2 v2")
		r.advanceTo(41 * time.Second)
		r.wantPods("v2 v2 v2")
	})
}

func TestDaemonSetReplacesUnreadyPodsFirstAndClosedNodesLast(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("DaemonSet", ``)
		r.taint("node-1", corev1.Taint{Key: "full", Effect: corev1.TaintEffectNoSchedule})
		r.simulate(r.pods()[2], "ready", "false")
		r.release("bad")
		r.wantPods("v1 v1 bad?")
		r.release("v2")
		r.wantPods("v2 v2")
	})
}

func TestDaemonSetToleratesWhatANetworkDaemonMends(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		clustertest.EditStatus(r, "node-1", func(node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue})
		})
		r.Settle()
		r.start("DaemonSet", ``)
		r.wantPods("v1 v1")
		r.editDaemons(func(spec *appsv1.DaemonSetSpec) {
			spec.Template.Spec.HostNetwork = true
			spec.Template.Spec.Tolerations = []corev1.Toleration{
				{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(5))},
			}
		})
		r.wantPods("v1 v1 v1")
		tolerations := r.pods()[0].Spec.Tolerations
		r.want("tolerations, and the time limit", fmt.Sprint(len(tolerations), tolerations[0].TolerationSeconds), "7 <nil>")
	})
}

func TestDaemonSetDeletesAPodThatWaitsForARemovedNode(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		node := r.Create(`{apiVersion: v1, kind: Node, metadata: {name: tiny, labels: {setpoint.dev/simulated: "true"}}, status: {capacity: {pods: 0}}}`)
		r.start("DaemonSet", ``)
		r.wantPods("v1 v1 v1 v1?")
		r.Delete(node)
		r.Settle()
		r.wantPods("v1 v1 v1")
	})
}

func TestDaemonSetSleepsThroughHeartbeats(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("DaemonSet", ``)
		before := r.passes.Load()
		clustertest.EditStatus(r, "node-1", func(node *corev1.Node) {
			node.Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Now().Add(time.Second))
		})
		clustertest.EditStatus(r, r.pods()[0].Name, func(pod *corev1.Pod) { pod.Status.Message = "all is well" })
		r.Advance(30 * time.Second)
		r.want("passes", fmt.Sprint(r.passes.Load()-before), "0")
	})
}

func TestDaemonSetWaitsOutALaggingWatch(t *testing.T) {
	withAppsRig(t, clustertest.ClientGo, func(r *appsRig) {
		creates, release := r.CountWrites("create", "pods"), r.Lag("pods")
		r.start("DaemonSet", ``)
		r.Advance(2 * time.Minute)
		release()
		r.Settle()
		r.wantPods("v1 v1 v1")
		r.want("creates", fmt.Sprint(creates()), "3")
	})
}

func TestFailingDaemonsAndMembersAreReplacedEverMoreSlowly(t *testing.T) {
	for kind, spec := range map[string]string{"StatefulSet": `replicas: 3, podManagementPolicy: Parallel`, "DaemonSet": ``} {
		withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
			r.start(kind, spec)
			creates := r.CountWrites("create", "pods")
			cure := r.Intercept(func(request faults.Request) (*http.Response, error) {
				if request.Is("update", "pods/status") {
					return clustertest.SendMutated(request, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
				}
				return request.Send()
			})
			r.advanceTo(time.Second)
			clustertest.EditStatus(r, r.pods()[1].Name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
			for i, at := range []time.Duration{1, 2, 4, 8, 16, 32} {
				r.advanceTo(at*time.Second + time.Second/2)
				r.want(fmt.Sprintf("%s: creates after %d s", kind, at), fmt.Sprint(creates()), fmt.Sprint(i+1))
			}
			cure()
			r.release("v2") // which ends the back-off
			r.wantPods("v2 v2 v2")
		})
	}
}

func TestDaemonSetGetsPastANodeWhosePodIsRefused(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: spare}, spec: {
			matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
			validations: [{reason: Forbidden, expression: "object.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchFields[0].values != ['node-1']"}]}}`)
		r.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: spare},
			spec: {policyName: spare, validationActions: [Deny]}}`)
		r.Advance(2 * time.Second)
		r.start("DaemonSet", ``)
		r.Advance(2 * time.Minute)
		r.wantPods("v1 v1")
	})
}
