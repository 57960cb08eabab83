package resources_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// run gives a test an API server on its own, so that nothing else edits the objects.
func run(t *testing.T, test func(t *testing.T, c *clustertest.Cluster)) {
	t.Helper()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}},
		func(t *testing.T, c *clustertest.Cluster) {
			c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}`)
			test(t, c)
		})
}

// refused lists the fields that an error names, sorted, with spaces between.
func refused(err error) string {
	var status *apierrors.StatusError
	if err == nil {
		return ""
	} else if !errors.As(err, &status) || !apierrors.IsInvalid(err) {
		return err.Error()
	}
	var fields []string
	for _, cause := range status.ErrStatus.Details.Causes {
		fields = append(fields, cause.Field)
	}
	slices.Sort(fields)
	return strings.Join(slices.Compact(fields), " ")
}

func object(kind, fields string) string {
	return `{apiVersion: v1, kind: ` + kind + `, metadata: {generateName: x-}, ` + fields + `}`
}

func annotated(kind, annotations, fields string) string {
	return `{apiVersion: v1, kind: ` + kind + `, metadata: {generateName: x-, annotations: {` + annotations + `}}, ` + fields + `}`
}

func annotatedPod(annotations, securityContext string) string {
	return annotated("Pod", annotations, `spec: {containers: [{name: a, image: i, securityContext: {`+securityContext+`}}]}`)
}

func pod(spec string) string {
	return object("Pod", `spec: {containers: [{name: a, image: i}], `+spec+`}`)
}

func container(fields string) string {
	return object("Pod", `spec: {volumes: [{name: v}], containers: [{name: a, image: i, `+fields+`}]}`)
}

func volume(source string) string { return pod(`volumes: [{name: v, ` + source + `}]`) }

func deployment(spec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {` + spec +
		`, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: i}]}}}}`
}

func TestCreateNamesTheWrongFields(t *testing.T) {
	tests := []struct{ manifest, want string }{
		{pod(`hostname: web, dnsConfig: {searches: [_x.example., .]}`), ""},
		{pod(`restartPolicy: Sometimes, activeDeadlineSeconds: 0`), "spec.activeDeadlineSeconds spec.restartPolicy"},
		{pod(`dnsPolicy: None`), "spec.dnsConfig"},
		{pod(`initContainers: [{name: a, image: i, lifecycle: {}}]`), "spec.initContainers[0].lifecycle spec.initContainers[0].name"},
		{pod(`initContainers: [{name: b, image: i, restartPolicy: Always, startupProbe: {grpc: {port: 1}}}]`), ""},
		{pod(`ephemeralContainers: [{name: b, image: i}]`), "spec.ephemeralContainers"},
		{pod(`nodeName: node, schedulingGates: [{name: g}, {name: g}]`), "spec.nodeName spec.schedulingGates[1]"},
		{pod(`hostPID: true, shareProcessNamespace: true`), "spec.securityContext.shareProcessNamespace"},
		{pod(`hostUsers: false, hostPID: true, hostIPC: true, hostNetwork: true`), "spec.HostIPC spec.HostPID spec.hostNetwork"},
		{pod(`os: {name: windows}, hostPID: true, securityContext: {runAsUser: 1}`), "spec.hostPID spec.securityContext.runAsUser"},
		{pod(`os: {name: plan9}`), "spec.os"},
		{pod(`securityContext: {windowsOptions: {hostProcess: true, runAsUserName: 'a\b\c'}}`),
			"spec.hostNetwork spec.securityContext.windowsOptions.runAsUserName"},
		{pod(`hostNetwork: true, securityContext: {sysctls: [{name: net.core.somaxconn, value: '1'}]}`),
			"spec.securityContext.sysctls[0].name"},
		{pod(`tolerations: [{operator: Equal, tolerationSeconds: 1}]`), "spec.tolerations[0].effect spec.tolerations[0].operator"},
		{pod(`topologySpreadConstraints: [{maxSkew: 1, topologyKey: z, whenUnsatisfiable: DoNotSchedule, matchLabelKeys: [k]}]`), "spec.topologySpreadConstraints[0].matchLabelKeys"},
		{pod(`affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: []}}}`),
			"spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"},
		{pod(`resources: {limits: {ephemeral-storage: 1Gi}}`), "spec.resources.limits[ephemeral-storage]"},
		{pod(`resources: {limits: {cpu: 1}}, initContainers: [{name: b, image: i, resources: {requests: {cpu: 2}}}]`),
			"spec.resources.requests"},
		{pod(`resourceClaims: [{name: c}]`), "spec.resourceClaims[0]"},
		{container(`ports: [{containerPort: 1, hostPort: 1}, {containerPort: 70000, hostPort: 1}]`),
			"spec.containers[0].ports[1].containerPort spec.containers[0].ports[1].hostPort"},
		{container(`env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.phase}}}]`),
			"spec.containers[0].env[0].valueFrom.fieldRef.fieldPath"},
		{container(`envFrom: [{prefix: A}]`), "spec.containers[0].envFrom"},
		{container(`resources: {requests: {example.com/gpu: 1}}`), "spec.containers[0].resources.limits"},
		{container(`resources: {limits: {hugepages-2Mi: 2Mi}}`), "spec.containers[0].resources"},
		{container(`resources: {claims: [{name: c}]}`), "spec.containers[0].resources.claims[0]"},
		{container(`volumeMounts: [{name: w, mountPath: /w, subPath: ../x}]`),
			"spec.containers[0].volumeMounts.subPath spec.containers[0].volumeMounts[0].name"},
		{container(`volumeDevices: [{name: v, devicePath: /dev/v}]`), "spec.containers[0].volumeDevices[0].name"},
		{container(`livenessProbe: {exec: {command: [x]}, tcpSocket: {port: 1}, successThreshold: 2}`),
			"spec.containers[0].livenessProbe.successThreshold spec.containers[0].livenessProbe.tcpSocket"},
		{container(`lifecycle: {preStop: {sleep: {seconds: 31}}}`), "spec.containers[0].lifecycle.preStop.sleep"},
		{container(`securityContext: {privileged: true, allowPrivilegeEscalation: false}`), "spec.containers[0].securityContext"},
		{annotatedPod(`scheduler.alpha.kubernetes.io/tolerations: x`, ``), "metadata.annotations"},
		{annotatedPod(`scheduler.alpha.kubernetes.io/tolerations: '[{"key": "a b"}]'`, ``),
			"metadata.annotations.scheduler.alpha.kubernetes.io/tolerations[0].key"},
		{annotatedPod(`container.seccomp.security.alpha.kubernetes.io/a: docker/default`, `seccompProfile: {type: RuntimeDefault}`), ""},
		{annotatedPod(`container.seccomp.security.alpha.kubernetes.io/a: unconfined`,
			`seccompProfile: {type: RuntimeDefault}`), "spec.containers[0].securityContext.seccompProfile.type"},
		{annotatedPod(
			`container.apparmor.security.beta.kubernetes.io/a: localhost/x`,
			`appArmorProfile: {type: Localhost, localhostProfile: z}`),
			"spec.containers[0].securityContext.appArmorProfile.localhostProfile"},
		{annotated("Node", `scheduler.alpha.kubernetes.io/taints: '[{"key": "k"}]'`, `spec: {}`),
			"metadata.annotations.scheduler.alpha.kubernetes.io/taints[0].effect"},
		{volume(`emptyDir: {}, hostPath: {path: /}`), "spec.volumes[0].hostPath"},
		{volume(`nfs: {path: x}`), "spec.volumes[0].nfs.path spec.volumes[0].nfs.server"},
		{volume(`gcePersistentDisk: {}`), "spec.volumes[0].persistentDisk.pdName"},
		{volume(`cephfs: {}`), "spec.volumes[0].cephfs.monitors"},
		{volume(`iscsi: {targetPortal: p, iqn: x, lun: 256, initiatorName: x}`),
			"spec.volumes[0].iscsi.initiatorname spec.volumes[0].iscsi.iqn spec.volumes[0].iscsi.lun"},
		{volume(`csi: {driver: d, nodePublishSecretRef: {}}`), "spec.volumes[0].csi.nodePublishSecretRef.name"},
		{volume(`configMap: {name: c, items: [{key: k, path: ..k, mode: 512}]}`),
			"spec.volumes[0].configMap.items[0].mode spec.volumes[0].configMap.items[0].path"},
		{volume(`ephemeral: {volumeClaimTemplate: {spec: {}}}`),
			"spec.volumes[0].ephemeral.volumeClaimTemplate.spec.accessModes spec.volumes[0].ephemeral.volumeClaimTemplate.spec.resources[storage]"},
		{deployment(`selector: {matchLabels: {app: b}}, replicas: -1`), "spec.replicas spec.template.metadata.labels"},
		{deployment(`selector: {}, strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}`),
			"spec.selector spec.strategy.rollingUpdate.maxUnavailable"},
		{object("Node", `spec: {podCIDRs: [10.0.0.0/24, 10.0.1.0/24], taints: [{key: k}]}`), "metadata.taints[0].effect spec.podCIDRs"},
		{object("Event", `involvedObject: {namespace: elsewhere}`), "involvedObject.namespace"},
		{object("ConfigMap", `data: {a/b: x, k: x}, binaryData: {k: eA==}`), "data[a/b] data[k]"},
		{object("Secret", `type: kubernetes.io/tls, stringData: {tls.crt: x}`), "data[tls.key]"},
		{object("Secret", `type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: x}`), "data[.dockerconfigjson]"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			if _, err := c.TryCreate(test.manifest); refused(err) != test.want {
				t.Errorf("%s\nrefused %q, want %q", test.manifest, refused(err), test.want)
			}
		}
	})
}
