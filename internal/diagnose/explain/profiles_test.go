package explain_test

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/setpoint/setpoint/internal/app/builtin"
	"github.com/setpoint/setpoint/internal/scheduler/config"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAPodIsExplainedByItsSchedulerProfile(t *testing.T) {
	tuning := builtin.DefaultTuning()
	tuning.Scheduler = must(config.Parse([]byte(`
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: default-scheduler
- schedulerName: tolerant
  plugins: {filter: {disabled: [{name: TaintToleration}]}}
- schedulerName: confined
  pluginConfig:
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]
`))).Options
	runWith(t, clustertest.Options{Nodes: 2, Tuning: &tuning}, func(t *testing.T, c *cluster) {
		clustertest.Edit(c, "node-2", func(node *corev1.Node) {
			node.Spec.Taints = []corev1.Taint{{Key: "large", Effect: corev1.TaintEffectNoSchedule}}
		})
		for name, cpus := range map[string]string{"node-1": "2", "node-2": "8"} {
			clustertest.EditStatus(c, name, func(node *corev1.Node) {
				node.Status.Capacity[corev1.ResourceCPU] = resource.MustParse(cpus)
				node.Status.Allocatable[corev1.ResourceCPU] = resource.MustParse(cpus)
			})
		}
		c.Settle()
		for profile, want := range map[string]string{
			"default-scheduler": "the largest has 2",
			"tolerant":          "the largest has 8",
			"confined":          "scheduler profile keeps it to certain nodes",
			"unknown":           "the scheduler unknown has not looked at it",
		} {
			c.Create(pod(profile, template{spec: "schedulerName: " + profile, container: "resources: {requests: {cpu: 9}}"}))
			c.Advance(time.Minute)
			wantText(t, c.why("pod/"+profile).Text(), want)
		}
	})
}
