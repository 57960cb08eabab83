package controllers_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/podgc"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func (f fleet) allPods() []string { return f.pods(func(*corev1.Pod) bool { return true }) }

func (f fleet) holdPod(name string) *corev1.Pod {
	return clustertest.Edit(f, name, func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/hold"} })
}

func TestPodsOfAVanishedNodeGoAfterTheQuarantine(t *testing.T) {
	onFleet(t, fleetRunning("podgc"), func(f fleet) {
		f.addNode("gone", "")
		f.addNode("back", "")
		f.addPod("held", "nodeName: gone")
		f.addPod("orphan", "nodeName: gone")
		f.addPod("spared", "nodeName: back")
		f.holdPod("held")
		f.at(100)
		f.Delete(f.node("gone"))
		f.Delete(f.node("back"))
		f.at(139.999)
		f.addNode("back", "")
		f.want("finished Pods", f.pods(podstate.Finished), "[]")
		f.at(140)
		f.want("Pods", f.allPods(), "[held spared]")
		f.want("finished Pods", f.pods(podstate.Finished), "[held]")
		f.want("disrupted Pods", f.pods(podstate.Disrupted), "[held]")
	})
}

func TestANodeThatOnlyTheCacheLacksKeepsItsPods(t *testing.T) {
	onFleetWith(t, clustertest.ClientGo, fleetRunning("podgc"), func(f fleet) {
		defer f.Lag("nodes")()
		f.addNode("a", "")
		f.addPod("p", "nodeName: a")
		f.at(600)
		f.want("active Pods", f.pods(podstate.Active), "[p]")
	})
}

func TestOnlyTerminatingPodsLeaveANodeThatIsOutOfService(t *testing.T) {
	onFleet(t, fleetRunning("podgc"), func(f fleet) {
		f.addNode("a", "")
		f.addPod("staying", "nodeName: a")
		f.addPod("terminating", "nodeName: a")
		f.Delete(clustertest.Get[*corev1.Pod](f, "terminating"))
		clustertest.Edit(f, "a", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		})
		f.at(100)
		f.want("Pods while the node is ready", f.allPods(), "[staying terminating]")
		f.report(corev1.ConditionUnknown, "a")
		f.at(101)
		f.want("Pods", f.allPods(), "[staying]")
	})
}

func TestFinishedPodsBeyondTheThresholdGoEvictedAndOldestFirst(t *testing.T) {
	opts := fleetRunning()
	opts.Extra = podgc.Runners(podgc.Options{Quarantine: podgc.DefaultOptions().Quarantine, TerminatedThreshold: 2})
	onFleet(t, opts, func(f fleet) {
		f.addPod("running", "")
		for i, name := range []string{"oldest", "middle", "newest", "evicted"} {
			f.at(float64(i))
			f.addPod(name, "")
			clustertest.EditStatus(f, name, func(pod *corev1.Pod) {
				if pod.Status.Phase = corev1.PodFailed; name == "evicted" {
					pod.Status.Reason = "Evicted"
				}
			})
		}
		f.at(25)
		f.want("Pods", f.allPods(), "[middle newest running]")
	})
}
