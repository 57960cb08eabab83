package scenarios_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

type autoscaler = *autoscalingv2.HorizontalPodAutoscaler

// loadedDeployment returns a Deployment "web" whose two containers each request 100m and 100Mi, and use what the annotations say.
func loadedDeployment(replicas int, annotations string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web},
		spec: {replicas: %d, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}, annotations: {%s}}, spec: {containers: [
			{name: app, image: i, resources: &asks {requests: {cpu: 100m, memory: 100Mi}}}, {name: proxy, image: i,
		resources: *asks}]}}}}`, replicas, annotations)
}

func webAutoscaler(name, spec string) string {
	return `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: ` + name + `},
		spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, ` + spec + `}}`
}

func autoscalerSays(reason string) func(autoscaler) bool {
	return func(hpa autoscaler) bool {
		return slices.ContainsFunc(hpa.Status.Conditions, func(c autoscalingv2.HorizontalPodAutoscalerCondition) bool {
			return c.Reason == reason
		})
	}
}

func deploymentSized(replicas int32) func(*appsv1.Deployment) bool {
	return func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == replicas && deploymentRolledOut(d) }
}

func TestAutoscalerScalesUpByCPU(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(1, `simulate.setpoint.dev/cpu: 150m`))
		c.Create(webAutoscaler("web",
			`maxReplicas: 3, metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]`))
		clustertest.Await(c, "web", deploymentSized(3))
		expect(t, "event", c.AwaitEvent("web", "SuccessfulRescale").Message,
			"New size: 3; reason: cpu resource utilization (percentage of request) above target")
		status := clustertest.Await(c, "web", autoscalerSays("TooManyReplicas")).Status
		expect(t, "desired", status.DesiredReplicas, 3)
		expect(t, "has lastScaleTime", status.LastScaleTime != nil, true)
		expect(t, "utilization", *status.CurrentMetrics[0].Resource.Current.AverageUtilization, 150)
		expect(t, "average", status.CurrentMetrics[0].Resource.Current.AverageValue.String(), "300m")
	})
}

func TestAutoscalerFollowsTheBusiestMetric(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(1, `simulate.setpoint.dev/memory.app: 100Mi, simulate.setpoint.dev/memory.proxy: 10Mi`))
		c.Create(webAutoscaler("web",
			`maxReplicas: 2, metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}},
			{type: ContainerResource, containerResource: {name: memory, container: app,
				target: {type: Utilization, averageUtilization: 60}}}]`))
		expect(t, "event", c.AwaitEvent("web", "SuccessfulRescale").Message,
			"New size: 2; reason: memory container resource utilization (percentage of request) above target")
		metrics := clustertest.Await(c, "web", autoscalerSays("ValidMetricFound")).Status.CurrentMetrics
		expect(t, "the Pods' average", metrics[0].Resource.Current.AverageValue.String(), "110Mi")
		expect(t, "the container's utilization", *metrics[1].ContainerResource.Current.AverageUtilization, 100)
	})
}

func TestAutoscalerScalesDownByItsPolicy(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(4, `simulate.setpoint.dev/memory: 1Mi`))
		clustertest.Await(c, "web", deploymentRolledOut)
		c.Create(webAutoscaler("web",
			`maxReplicas: 4, metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}],
			behavior: {scaleDown: {stabilizationWindowSeconds: 0, policies: [{type: Pods, value: 1, periodSeconds: 600}]}}`))
		expect(t, "event", c.AwaitEvent("web", "SuccessfulRescale").Message, "New size: 3; reason: All metrics below target")
		clustertest.Await(c, "web", autoscalerSays("ScaleDownLimit"))
		clustertest.Holds(c, "", 20*time.Second, func(all []*appsv1.Deployment) bool { return *all[0].Spec.Replicas == 3 })
	})
}

func TestAutoscalerWaitsBeforeScalingDown(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(3, `simulate.setpoint.dev/memory: 1Mi`))
		c.Create(webAutoscaler("web",
			`maxReplicas: 4, metrics: [{type: Resource, resource: {name: memory, target: {type: Utilization, averageUtilization: 50}}}]`))
		expect(t, "desired", clustertest.Await(c, "web", autoscalerSays("ScaleDownStabilized")).Status.DesiredReplicas, 3)
	})
}

func TestAutoscalerLeavesZeroAloneAndKeepsItsRange(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(0, ""))
		c.Create(webAutoscaler("web", `minReplicas: 2, maxReplicas: 3`))
		clustertest.Await(c, "web", autoscalerSays("ScalingDisabled"))
		clustertest.Edit(c, "web", func(d *appsv1.Deployment) {
			expect(t, "replicas", *d.Spec.Replicas, 0)
			d.Spec.Replicas = new(int32(1))
		})
		expect(t, "event", c.AwaitEvent("web", "SuccessfulRescale").Message,
			"New size: 2; reason: Current number of replicas below Spec.MinReplicas")
	})
}

func TestAutoscalersOfOneTargetAreAmbiguous(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(loadedDeployment(1, ""))
		c.Create(webAutoscaler("one", `maxReplicas: 3`))
		c.Create(webAutoscaler("two", `maxReplicas: 3`))
		clustertest.AwaitCount(c, "", 2, autoscalerSays("AmbiguousSelector"))
	})
}

// createFarm defines a CRD with a scale subresource, in a group of the scenario's own, and creates one such object
// with a Pod. It returns the kind's apiVersion and the path of the scale.
func createFarm(c *clustertest.API, replicas int) (apiVersion, scale string) {
	apiVersion = c.Namespace + ".example.com/v1"
	c.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: farms.$NAMESPACE.example.com},
		spec: {group: $NAMESPACE.example.com, scope: Namespaced, names: {kind: Farm, plural: farms},
		versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
		subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size,
		labelSelectorPath: .spec.selector}}}]}}`)
	c.AwaitServed(apiVersion)
	farm := c.Create(
		fmt.Sprintf(`{apiVersion: %s, kind: Farm, metadata: {name: farm}, spec: {size: %d, selector: app=farm}}`,
			apiVersion, replicas))
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod,
		metadata: {name: cow, labels: {app: farm}, annotations: {simulate.setpoint.dev/memory: 30Mi},
		ownerReferences: [{apiVersion: %s, kind: Farm, name: farm, uid: %s, controller: true}]},
		spec: {containers: [{name: c, image: i}]}}`, apiVersion, farm.GetUID()))
	clustertest.Await(c, "cow", isReady)
	return apiVersion, "/apis/" + apiVersion + "/namespaces/" + c.Namespace + "/farms/farm/scale"
}

func TestAutoscalerScalesACustomResource(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		apiVersion, path := createFarm(c, 1)
		c.Create(`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: farm},
			spec: {scaleTargetRef: {apiVersion: ` + apiVersion + `, kind: Farm, name: farm}, maxReplicas: 5,
			metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 10Mi}}}]}}`)
		expect(t, "event", c.AwaitEvent("farm", "SuccessfulRescale").Message,
			"New size: 3; reason: memory resource above target")
		scale := &autoscalingv1.Scale{}
		must(t, c.Client.AutoscalingV1().RESTClient().Get().AbsPath(path).Do(t.Context()).Into(scale))
		expect(t, "size", scale.Spec.Replicas, 3)
	})
}
