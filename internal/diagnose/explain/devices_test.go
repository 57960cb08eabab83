package explain_test

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/diagnose/explain"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func init() {
	claiming := web(template{spec: "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"})
	causeCases = append(causeCases, []causeCase{
		{
			name: "a missing claim template", create: []string{claiming}, cause: explain.MissingResourceClaim,
			text: "resourceclaimtemplate/gpu: it does not exist",
		},
		{
			name: "no device",
			create: []string{
				`{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}`,
				`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpu},
					spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}}}`,
				claiming,
			},
			cause: explain.NoDevice,
			text:  "the request r of its ResourceClaim…no node that it can run on has any",
		},
	}...)
}

func TestTheRequestThatNoDeviceMeetsIsNamed(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		clustertest.Edit(c, "node-1", func(node *corev1.Node) {
			node.Annotations = map[string]string{"simulate.setpoint.dev/devices": "gpu=2,fpga=1,nic=1"}
		})
		c.Create(`{apiVersion: resource.k8s.io/v1, kind: DeviceTaintRule, metadata: {name: hot},
			spec: {deviceSelector: {driver: fpga}, taint: {key: hot, effect: NoSchedule}}}`)
		c.Settle()
		const request = "the request r of its ResourceClaim claim-…asks for "
		for i, test := range []struct{ request, spec, want string }{
			{"deviceClassName: gpu", "", " is settled"},
			{"deviceClassName: gpu, count: 2", "", request + "2 devices of the class gpu, and other claims hold too many"},
			{"deviceClassName: gpu, count: 3", "", request + "3 devices of the class gpu, and no node has that many"},
			{"deviceClassName: gpu, selectors: [{cel: {expression: 'false'}}]", "", request + "1 device…none matches its selectors"},
			{"deviceClassName: gpu", "nodeSelector: {kubernetes.io/hostname: node-2}", request + "…no node that it can run on has any"},
			{"deviceClassName: fpga", "", request + "…have a taint that it does not tolerate"},
			{"deviceClassName: tpu", "", "request r: device class tpu does not exist…Install the driver"},
			{"deviceClassName: gpu", "nodeName: node-1", "has no devices, which only a scheduler allocates"},
		} {
			name := fmt.Sprint("claim-", i)
			c.Create(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: ` + name + `},
				spec: {devices: {requests: [{name: r, exactly: {` + test.request + `}}]}}}`)
			c.Create(pod(name, template{spec: "resourceClaims: [{name: a, resourceClaimName: " + name + "}], " + test.spec}))
			c.Advance(time.Minute)
			wantText(t, c.why("pod/"+name).Text(), test.want)
		}
	})
}
