package podspec_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/podspec"
)

func TestWarningsNameTheField(t *testing.T) {
	tests := []struct{ spec, want string }{
		{`{containers: [{env: [{name: A}, {name: A, value: $(A)x}]}]}`, ""},
		{`{containers: [{env: [{name: A}, {name: A}]}]}`, "spec.containers[0].env[1]"},
		{`{containers: [{resources: {limits: {memory: 400m}}}]}`, "spec.containers[0].resources.limits[memory]"},
		{`{initContainers: [{ports: [{containerPort: 1}]}], containers: [{ports: [{containerPort: 1}]}]}`, "spec.containers[0].ports[0]"},
		{`{nodeSelector: {beta.kubernetes.io/os: linux}}`, "spec.nodeSelector[beta.kubernetes.io/os]"},
		{`{imagePullSecrets: [{name: a}, {name: a}]}`, "spec.imagePullSecrets[1].name"},
		{`{volumes: [{gitRepo: {}}]}`, "spec.volumes[0].gitRepo"},
		{`{overhead: {memory: 1m}}`, "spec.overhead[memory]"},
		{`{containers: [{env: [{name: A}, {name: A, value: $(A)}]}]}`, "spec.containers[0].env[1]"},
		{`{containers: [{ports: [{containerPort: 1}, {containerPort: 1, hostPort: 2}]}]}`, "spec.containers[0].ports[1]"},
		{`{containers: [{ports: [{containerPort: 1, hostPort: 1}, {containerPort: 1, hostPort: 2}]}]}`, ""},
		{`{volumes: [{name: v, secret: {secretName: s, items: [{path: a/b}, {path: a}]}}]}`, `volume "v" (Secret "s")`},
		{`{volumes: [{name: v, secret: {secretName: s, items: [{path: ab}, {path: a}]}}]}`, ""},
		{`{affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}}`,
			"spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].labelSelector"},
	}
	for _, test := range tests {
		var template corev1.PodTemplateSpec
		if err := yaml.UnmarshalStrict([]byte(test.spec), &template.Spec); err != nil {
			t.Fatal(err)
		}
		warnings := podspec.Warnings(nil, &template, features.Set{})
		if got, _, _ := strings.Cut(strings.Join(warnings, ""), ":"); got != test.want || len(warnings) > 1 {
			t.Errorf("%s: got %q, want only a warning about %q", test.spec, warnings, test.want)
		}
	}
}
