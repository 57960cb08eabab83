package daemonset_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func taint(f *controllertest.WorkloadFixture, node string, taints ...corev1.Taint) {
	clustertest.Edit(f, node, func(node *corev1.Node) { node.Spec.Taints = taints })
	f.Settle()
}

func TestDaemonSetRollsOnPastAPodThatNeverEnds(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.ClientGo, func(f *controllertest.WorkloadFixture) {
		f.Start("DaemonSet", `minReadySeconds: 10, updateStrategy: {rollingUpdate: {maxUnavailable: 2}}`)
		f.AdvanceTo(10 * time.Second)
		clustertest.Edit(f, "node-1", func(node *corev1.Node) {
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, "simulate.setpoint.dev/silent", "true")
		})
		f.Settle()
		f.SetImage("v2")
		f.AdvanceTo(20*time.Second - 1)
		f.WantPods("v1† v2 v1")
		f.WantWhy("3 of 3 nodes have a Pod, 1 are up to date, and 2 are available; " +
			"the update of 1 waits for other Pods to become available")
		f.Settle()
		f.WantPods("v1† v2 v2")
	})
}

func TestDaemonSetSurgesUntilAvailable(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("DaemonSet", `minReadySeconds: 10, updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}`)
		f.AdvanceTo(10 * time.Second)
		f.SetImage("bad")
		f.WantPods("bad? v1 v1 v1")
		f.Simulate(f.Pods()[3], "ready", "false") // outside the budget, since there is nothing to lose
		f.WantPods("bad? v1 v1 bad?")

		f.AdvanceTo(20 * time.Second)
		f.SetImage("v2")
		f.AdvanceTo(30*time.Second - 1)
		f.WantPods("v1 v2 v1 v2")
		f.Settle()
		f.WantPods("v2 v1 v2 v2")
		f.AdvanceTo(41 * time.Second)
		f.WantPods("v2 v2 v2")
	})
}

func TestDaemonSetReplacesUnreadyPodsFirstAndTaintedNodesLast(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("DaemonSet", ``)
		taint(f, "node-1", corev1.Taint{Key: "full", Effect: corev1.TaintEffectNoSchedule})
		f.Simulate(f.Pods()[2], "ready", "false")
		f.SetImage("bad")
		f.WantPods("v1 v1 bad?")
		f.SetImage("v2")
		f.WantPods("v2 v2")
	})
}

func TestDaemonSetToleratesAnUnavailableNetworkOnlyWithHostNetwork(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		clustertest.EditStatus(f, "node-1", func(node *corev1.Node) {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
				Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue,
			})
		})
		f.Settle()
		f.Start("DaemonSet", ``)
		f.WantPods("v1 v1")
		f.EditDaemonSet(func(spec *appsv1.DaemonSetSpec) {
			spec.Template.Spec.HostNetwork = true
			spec.Template.Spec.Tolerations = []corev1.Toleration{
				{
					Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists,
					Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(5)),
				},
			}
		})
		f.WantPods("v1 v1 v1")
		tolerations := f.Pods()[0].Spec.Tolerations
		f.Want("tolerations, and the time limit", fmt.Sprint(len(tolerations), tolerations[0].TolerationSeconds), "7 <nil>")
	})
}

func TestDaemonSetDeletesAPodThatWaitsForARemovedNode(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		node := f.Create(`{apiVersion: v1, kind: Node, metadata: {name: tiny, labels: {setpoint.dev/simulated: "true"}},
			status: {capacity: {pods: 0}}}`)
		f.Start("DaemonSet", ``)
		f.WantPods("v1 v1 v1 v1?")
		f.Delete(node)
		f.Settle()
		f.WantPods("v1 v1 v1")
	})
}

func TestDaemonSetIgnoresHeartbeats(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("DaemonSet", ``)
		before := f.Reconciles.Load()
		clustertest.EditStatus(f, "node-1", func(node *corev1.Node) {
			node.Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Now().Add(time.Second))
		})
		clustertest.EditStatus(f, f.Pods()[0].Name, func(pod *corev1.Pod) { pod.Status.Message = "all is well" })
		f.Advance(30 * time.Second)
		f.Want("reconciles", fmt.Sprint(f.Reconciles.Load()-before), "0")
	})
}

func TestDaemonSetWaitsOutALaggingWatch(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.ClientGo, func(f *controllertest.WorkloadFixture) {
		creates, release := f.CountWrites("create", "pods"), f.Lag("pods")
		f.Start("DaemonSet", ``)
		f.Advance(2 * time.Minute)
		release()
		f.Settle()
		f.WantPods("v1 v1 v1")
		f.Want("creates", fmt.Sprint(creates()), "3")
	})
}

func TestFailingDaemonSetAndStatefulSetPodsAreReplacedEverMoreSlowly(t *testing.T) {
	for kind, spec := range map[string]string{"StatefulSet": `replicas: 3, podManagementPolicy: Parallel`, "DaemonSet": ``} {
		controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
			f.Start(kind, spec)
			creates := f.CountWrites("create", "pods")
			cure := f.Intercept(func(request faults.Request) (*http.Response, error) {
				if request.Is("update", "pods/status") {
					return clustertest.SendMutated(request, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
				}
				return request.Send()
			})
			f.AdvanceTo(time.Second)
			clustertest.EditStatus(f, f.Pods()[1].Name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
			for i, at := range []time.Duration{1, 2, 4, 8, 16, 32} {
				f.AdvanceTo(at*time.Second + time.Second/2)
				f.Want(fmt.Sprintf("%s: creates after %d s", kind, at), fmt.Sprint(creates()), fmt.Sprint(i+1))
			}
			cure()
			f.SetImage("v2") // which ends the back-off
			f.WantPods("v2 v2 v2")
		})
	}
}

func TestDaemonSetGetsPastANodeWhosePodIsRefused(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
			metadata: {name: spare}, spec: {
			matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods],
			operations: [CREATE]}]},
			validations: [{reason: Forbidden,
			expression: "object.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0].matchFields[0].values != ['node-1']"}]}}`)
		f.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
			metadata: {name: spare},
			spec: {policyName: spare, validationActions: [Deny]}}`)
		f.Advance(2 * time.Second)
		f.Start("DaemonSet", ``)
		f.Advance(2 * time.Minute)
		f.WantPods("v1 v1")
	})
}

func TestALateCreateGivesNoNodeTwoDaemons(t *testing.T) {
	controllertest.RunWithClientGo(t, 3, func(_ *testing.T, c *clustertest.Cluster) {
		controllertest.AtMostPods(c, 3)
		controllertest.DelayCreate(c, "pods", 2, func() bool { return false })
		c.Create(controllertest.Workload("DaemonSet", ""))
		c.Advance(time.Minute)
		clustertest.AwaitCount(c, "", 3, podstate.Ready)
	})
}
