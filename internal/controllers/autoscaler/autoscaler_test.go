package autoscaler_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

var withPods = clustertest.Options{
	Nodes: 1,
	Controllers: []string{
		"horizontalpodautoscaling", "deployment", "replicaset", "scheduler", "serviceaccount", "nodelifecycle",
	},
}

func TestAnIdleWorkloadIsNotScaledUpByItsSurge(t *testing.T) {
	run(t, withPods, func(f fixture) {
		f.deploy("web", 4, "5m")
		f.autoscale("web", `minReplicas: 4,
			metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}},
			{type: Pods, pods: {metric: {name: load}, target: {type: AverageValue, averageValue: 10}}}]`)
		var loads []string
		for _, pod := range clustertest.List[*corev1.Pod](f, "app=web") {
			loads = append(loads, fmt.Sprintf(`{"describedObject":{"name":%q},"value":"5"}`, pod.Name))
		}
		f.answers.Store(custom+"pods/*/load?labelSelector=app%3Dweb", strings.Join(loads, ","))
		clustertest.Edit(f, "web", func(d *appsv1.Deployment) { // the new Pods run, are not ready, and have no load
			d.Spec.Template.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
		})
		clustertest.AwaitCount[*corev1.Pod](f, "app=web", 8)
		f.wantSizes(period, 4, 4, 4)
		f.wantCondition("web", "ScalingActive=True ValidMetricFound")
	})
}

func TestCustomMetrics(t *testing.T) {
	const object = `{type: Object, object: {target: {type: Value, value: 10}, `
	for name, test := range map[string]struct{ metric, path, items, source string }{
		"of an object": {
			object + `describedObject: {apiVersion: networking.k8s.io/v1, kind: Ingress, name: front},
				metric: {name: hits, selector: {matchLabels: {verb: GET}}}}}`,
			custom + "ingresses.networking.k8s.io/front/hits?metricLabelSelector=verb%3DGET", `{"value":"20"}`,
			"Ingress metric hits",
		},
		"of the namespace, from an old adapter": {
			object + `describedObject: {apiVersion: v1, kind: Namespace, name: other}, metric: {name: hits}}}`,
			strings.Replace(custom, "v1beta2", "v1beta1", 1) + "metrics/hits", `{"value":"20"}`, "Namespace metric hits",
		},
		"of several series": {
			`{type: External, external: {metric: {name: lag, selector: {matchLabels: {topic: a}}},
				target: {type: Value, value: 10}}}`,
			external + "lag?labelSelector=topic%3Da", `{"value":"12500m"},{"value":"7500m"}`, "external metric lag(",
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, withPods, func(f fixture) {
				f.deploy("web", 2, "0m")
				f.answers.Store(test.path, test.items)
				f.autoscale("web", `metrics: [`+test.metric+`]`)
				f.wantSizes(period-time.Second, 4, 4) // the new Pods must not cause the same reading to be applied again
				f.wantCondition("web",
					"ScalingActive=True ValidMetricFound: the HPA was able to successfully calculate a replica count from "+test.source)
			})
		})
	}
}

func TestAFailingMetricStopsOnlyScalingDown(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 2, "0m")
		f.queue(4)
		byOther := strings.Replace(byQueue, "queue", "other", 1)
		f.autoscale("web", `behavior: {scaleDown: {stabilizationWindowSeconds: 0}}, metrics: [`+byOther+`, `+byQueue+`]`)
		f.wantSize(4)
		f.wantAmong(f.Events("web"), "FailedGetExternalMetric: unable to get external metric default/other/nil: ")
		if got := clustertest.Get[autoscaler](f, "web").Status.CurrentMetrics; len(got) != 2 || got[0].Type != "" ||
			got[1].External.Current.AverageValue.Value() != 4 {
			f.t.Errorf("got the metrics %v, want a gap and then the queue", got)
		}
		f.queue(1)
		f.wantSizes(period, 4, 4)
		f.wantCondition("web", "ScalingActive=False FailedGetExternalMetric")
		f.wantAmong(f.Events("web"), "FailedComputeMetricsReplicas: invalid metrics (1 invalid out of 2), "+
			"first error is: failed to get other external metric value: ")
		f.answers.Store(external+"other", `{"value":"3"}`)
		f.wantSizes(period, 4, 3)
	})
}

func TestAHangingMetricHoldsUpNoOtherAutoscaler(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		const moreThanWorkers = 20
		f.answers.Store(external+"slow", nil)
		for i := range moreThanWorkers {
			f.autoscale(fmt.Sprint("slow-", i), `metrics: [`+strings.Replace(byQueue, "queue", "slow", 1)+`]`)
			f.deploy(fmt.Sprint("slow-", i), 1, "0m")
		}
		f.Advance(period)
		f.deploy("web", 1, "0m")
		f.queue(3)
		f.autoscale("web", `metrics: [`+byQueue+`]`)
		f.wantSize(3)
		f.Advance(2 * time.Minute)
		f.wantCondition("slow-0", "ScalingActive=False FailedGetExternalMetric")
	})
}

func TestTargetsThatCannotBeScaled(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		const unable = "AbleToScale=False FailedGetScale: the HPA controller was unable to get the target's current scale: "
		for name, test := range map[string]struct{ target, want string }{
			"missing":  {`apiVersion: apps/v1, kind: Deployment`, `deployments.apps "web" not found`},
			"unknown":  {`apiVersion: example.com/v1, kind: Farm`, `no matches for kind "Farm" in group "example.com"`},
			"no-scale": {`apiVersion: batch/v1, kind: Job`, `jobs.batch does not implement the scale subresource`},
			"global": {
				`apiVersion: storage.k8s.io/v1, kind: StorageClass`, `storageclasses.storage.k8s.io is not namespaced`,
			},
		} {
			f.autoscaleTarget(name, test.target+", name: web", "minReplicas: 2")
			f.wantCondition(name, unable+test.want)
		}
		f.deploy("web", 1, "0m")
		f.wantSizes(period, 1, 2)
	})
}

func TestOverlappingSelectorsStopBothAutoscalers(t *testing.T) {
	clustertest.Run(t, withPods, func(t *testing.T, c *clustertest.Cluster) {
		f := fixture{Cluster: c, t: t}
		f.deploy("web", 1, "200m")
		f.Create(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: all},
			spec: {selector: {matchExpressions: [{key: app, operator: Exists}]},
			template: {metadata: {labels: {app: all}}, spec: {containers: [{name: app, image: i}]}}}}`)
		f.autoscaleTarget("all", `apiVersion: apps/v1, kind: StatefulSet, name: all`, `metrics: [`+byQueue+`]`)
		f.autoscale("web", `metrics: [`+byCPU+`]`)
		f.wantSizes(period, 1, 1)
		f.wantCondition("web", "ScalingActive=False AmbiguousSelector: pods by selector app=web are controlled "+
			"by multiple HPAs: [default/all default/web]")
		f.wantCondition("all", "ScalingActive=False AmbiguousSelector")
		f.Delete(clustertest.Get[autoscaler](f, "all"))
		f.wantSizes(period, 1, 4)
	})
}

func TestOnlyATargetThatTheAutoscalerTookToZeroComesBack(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 2, "0m")
		f.queue(0)
		f.autoscale("web", `minReplicas: 0, behavior: {scaleDown: {stabilizationWindowSeconds: 0}}, metrics: [`+byQueue+`]`)
		f.wantSize(0)
		f.wantCondition("web", "ScaledToZero=True")

		f.restart()
		f.queue(3)
		f.Advance(3 * period)
		f.wantSize(3)
		f.wantCondition("web", "ScaledToZero=False")

		clustertest.Edit(f, "web", func(d *appsv1.Deployment) { d.Spec.Replicas = new(int32(0)) })
		f.wantSizes(period, 0, 0, 0)
		f.wantCondition("web", "ScalingActive=False ScalingDisabled")
	})
}

func TestRaisingMinReplicasWakesATargetAtZero(t *testing.T) {
	run(t, withoutPods, func(f fixture) {
		f.deploy("web", 2, "0m")
		f.queue(0)
		f.autoscale("web", `minReplicas: 0, behavior: {scaleDown: {stabilizationWindowSeconds: 0}}, metrics: [`+byQueue+`]`)
		clustertest.Edit(f, "web", func(hpa autoscaler) { hpa.Spec.MinReplicas = new(int32(1)) })
		f.Settle()
		f.wantSize(1)
	})
}
