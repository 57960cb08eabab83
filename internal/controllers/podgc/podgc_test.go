package podgc_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/podgc"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

func allPods(f controllertest.NodeFixture) []string {
	return f.Pods(func(*corev1.Pod) bool { return true })
}

func holdPod(f controllertest.NodeFixture, name string) *corev1.Pod {
	return clustertest.Edit(f, name, func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/hold"} })
}

func TestPodsOfAVanishedNodeGoAfterTheQuarantine(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("podgc"), func(f controllertest.NodeFixture) {
		f.AddNode("gone", "")
		f.AddNode("back", "")
		f.AddPod("held", "nodeName: gone")
		f.AddPod("orphan", "nodeName: gone")
		f.AddPod("spared", "nodeName: back")
		holdPod(f, "held")
		f.At(100)
		f.Delete(f.Node("gone"))
		f.Delete(f.Node("back"))
		f.At(139.999)
		f.AddNode("back", "")
		f.Want("finished Pods", f.Pods(podstate.Finished), "[]")
		f.At(140)
		f.Want("Pods", allPods(f), "[held spared]")
		f.Want("finished Pods", f.Pods(podstate.Finished), "[held]")
		f.Want("disrupted Pods", f.Pods(podstate.Disrupted), "[held]")
	})
}

func TestANodeThatOnlyTheCacheLacksKeepsItsPods(t *testing.T) {
	controllertest.RunNodesWith(t, clustertest.ClientGo, controllertest.Only("podgc"), func(f controllertest.NodeFixture) {
		defer f.Lag("nodes")()
		f.AddNode("a", "")
		f.AddPod("p", "nodeName: a")
		f.At(600)
		f.Want("active Pods", f.Pods(podstate.Active), "[p]")
	})
}

func TestOnlyTerminatingPodsLeaveANodeThatIsOutOfService(t *testing.T) {
	controllertest.RunNodes(t, controllertest.Only("podgc"), func(f controllertest.NodeFixture) {
		f.AddNode("a", "")
		f.AddPod("staying", "nodeName: a")
		f.AddPod("terminating", "nodeName: a")
		f.Delete(clustertest.Get[*corev1.Pod](f, "terminating"))
		clustertest.Edit(f, "a", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
		})
		f.At(100)
		f.Want("Pods while the node is ready", allPods(f), "[staying terminating]")
		f.SetNodeReady(corev1.ConditionUnknown, "a")
		f.At(101)
		f.Want("Pods", allPods(f), "[staying]")
	})
}

func TestFinishedPodsBeyondTheThresholdGoEvictedAndOldestFirst(t *testing.T) {
	opts := controllertest.Only()
	opts.Extra = podgc.Runners(podgc.Options{Quarantine: podgc.DefaultOptions().Quarantine, TerminatedThreshold: 2})
	controllertest.RunNodes(t, opts, func(f controllertest.NodeFixture) {
		f.AddPod("running", "")
		for i, name := range []string{"oldest", "middle", "newest", "evicted"} {
			f.At(float64(i))
			f.AddPod(name, "")
			clustertest.EditStatus(f, name, func(pod *corev1.Pod) {
				pod.Status.Phase = corev1.PodFailed
				if name == "evicted" {
					pod.Status.Reason = "Evicted"
				}
			})
		}
		f.At(25)
		f.Want("Pods", allPods(f), "[middle newest running]")
	})
}
