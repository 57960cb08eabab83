package properties_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/simulated"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestDevicesPassFromPodToPodAndAreNeverGivenTwice(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		clustertest.Always(c, "", func(claims []*resourcev1.ResourceClaim) error {
			holders := map[string]string{}
			for _, claim := range claims {
				if claim.Status.Allocation == nil {
					continue
				}
				for _, result := range claim.Status.Allocation.Devices.Results {
					device := result.Pool + "/" + result.Device
					if holders[device] != "" {
						return fmt.Errorf("%s and %s both have %s", holders[device], claim.Name, device)
					}
					holders[device] = claim.Name
				}
			}
			return nil
		})
		for _, name := range []string{"node-1", "node-2"} {
			clustertest.Edit(c, name, func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, simulated.Devices, "gpu=1") })
		}
		c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu},
			spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}}`)
		for i := range 4 {
			wish := "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}], containers: [{name: c, image: i}]"
			if i == 0 {
				wish = "containers: [{name: c, image: i, resources: {limits: {" + resourcev1.ResourceDeviceClassPrefix + "gpu: 1}}}]"
			}
			c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: task-%d, annotations: {simulate.setpoint.dev/run-for: 1s}},
				spec: {restartPolicy: Never, %s}}`, i, wish))
		}
		clustertest.AwaitCount(c, "", 4, podstate.Finished)
		clustertest.AwaitCount[*resourcev1.ResourceClaim](c, "", 0)

		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: server},
			spec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}], containers: [{name: c, image: i}]}}`)
		clustertest.Await(c, "server", podstate.Ready)
		c.Create(`{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: hot},
			spec: {deviceSelector: {}, taint: {key: hot, effect: NoExecute}}}`)
		clustertest.AwaitGone[*corev1.Pod](c, "server")
		clustertest.AwaitCount[*resourcev1.ResourceClaim](c, "", 0)
		clustertest.Await(c, "hot", func(rule *resourcev1.DeviceTaintRule) bool {
			return meta.IsStatusConditionFalse(rule.Status.Conditions, resourcev1.DeviceTaintConditionEvictionInProgress)
		})
	})
}
