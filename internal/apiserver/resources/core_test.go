package resources_test

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func persistentVolume(spec string) string {
	return object("PersistentVolume", `spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], `+spec+`}`)
}

func endpointSlice(fields string) string {
	return `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {generateName: x-}, ` + fields + `}`
}

func TestCoreKindsNameTheWrongFields(t *testing.T) {
	tests := []struct{ manifest, want string }{
		{service("headless", `clusterIP: None, ipFamilies: [IPv6]`), ""},
		{service("alias", `type: ExternalName, externalName: example.com.`), ""},
		{service("preferred", `ipFamilyPolicy: PreferDualStack, ports: [{port: 1}]`), ""},
		{service("x", `ipFamilyPolicy: RequireDualStack, ports: [{port: 1}]`), "spec.ipFamilyPolicy"},
		{service("x", `ipFamilies: [IPv6], ports: [{port: 1}]`), "spec.ipFamilies[0]"},
		{service("x", `clusterIP: 10.97.0.1, ports: [{port: 1}]`), "spec.clusterIPs"},
		{service("x", `clusterIP: 10.96.0.1, ports: [{port: 1}]`), "spec.clusterIPs"},
		{service("x", `clusterIP: 10.96.255.255, ports: [{port: 1}]`), "spec.clusterIPs"},
		{service("x", `type: NodePort, ports: [{port: 1, nodePort: 80}]`), "spec.ports[0].nodePort"},
		{service("x",
			`type: NodePort, ports: [{name: a, port: 1, nodePort: 30001}, {name: b, port: 2, nodePort: 30001, protocol: UDP}]`), "spec.ports[1].nodePort"},
		{service("x", `type: NodePort, clusterIP: None, ports: [{port: 1}]`), "spec.clusterIPs[0]"},
		{service("x", `ports: [{port: 1, name: a}, {port: 1}], externalIPs: [0.0.0.0]`),
			"spec.externalIPs[0] spec.ports[1] spec.ports[1].name"},
		{object("Endpoints", `subsets: [{addresses: [{ip: 127.0.0.1}]}, {}]`), "subsets[0].addresses[0].ip subsets[1]"},
		{endpointSlice(`addressType: IPv6, endpoints: [{addresses: [10.0.0.1]}], ports: [{}, {}]`), "endpoints[0].addresses ports[1].name"},
		{persistentVolume(`local: {path: /x}`), "spec.nodeAffinity"},
		{persistentVolume(`hostPath: {path: /}, persistentVolumeReclaimPolicy: Recycle`), "spec.persistentVolumeReclaimPolicy"},
		{persistentVolume(`csi: {driver: d, volumeHandle: h, nodeExpandSecretRef: {name: s}}`), "spec.csi.nodeExpandSecretRef.namespace"},
		{object("PersistentVolumeClaim", `spec: {}`), "spec.accessModes spec.resources[storage]"},
		{object("LimitRange", `spec: {limits: [{type: Pod, min: {cpu: 2}, max: {cpu: 1}, default: {cpu: 1}}]}`),
			"spec.limits[0].default spec.limits[0].min[cpu]"},
		{object("ResourceQuota", `spec: {hard: {cpu: 1, widgets: 1}, scopes: [BestEffort]}`), "spec.hard[widgets] spec.scopes"},
		{object("ResourceQuota", `spec: {scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In}]}}`),
			"spec.scopeSelector.matchExpressions.values"},
		{object("ReplicationController", `spec: {}`), "spec.selector spec.template"},
		{object("PodTemplate", `template: {}`), "template.spec.containers"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			_, err := c.TryCreate(test.manifest)
			wantRefused(t, test.manifest, err, test.want)
		}
	})
}

func TestOnlyABoundClaimCanBeResized(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(
			object("PersistentVolumeClaim", `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}`)).GetName()
		c.Create(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: elastic}, provisioner: example.com/p, allowVolumeExpansion: true}`)
		clustertest.Edit(c, name, func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.StorageClassName, claim.Spec.VolumeName = new("elastic"), "v"
		})
		resize := func(size string) error {
			_, err := clustertest.TryEdit(c, name, "", func(claim *corev1.PersistentVolumeClaim) {
				claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
			})
			return err
		}
		if resize("3Gi") == nil {
			t.Error("a pending claim grew")
		}
		clustertest.EditStatus(c, name, func(claim *corev1.PersistentVolumeClaim) {
			claim.Status.Phase, claim.Status.Capacity = corev1.ClaimBound, claim.Spec.Resources.Requests
		})
		wantRefused(t, "growing", resize("4Gi"), "")
		wantRefused(t, "taking some of that back", resize("3Gi"), "")
		wantRefused(t, "shrinking", resize("1Gi"), "spec.resources.requests.storage")
	})
}

func TestVolumeRecordsItsLastChangeOfPhase(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		name := c.Create(persistentVolume(`hostPath: {path: /x}`)).GetName()
		ageIn := func(phase corev1.PersistentVolumePhase) time.Duration {
			c.Advance(time.Hour)
			pv := clustertest.EditStatus(c, name, func(pv *corev1.PersistentVolume) { pv.Status.Phase = phase })
			return time.Since(pv.Status.LastPhaseTransitionTime.Time).Round(time.Hour)
		}
		if kept, changed := ageIn(corev1.VolumePending), ageIn(corev1.VolumeAvailable); kept != time.Hour || changed != 0 {
			t.Errorf("the phase is %v old when kept, and %v when changed", kept, changed)
		}
	})
}

func TestReplicationControllerScalesAndOrphans(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		rc := c.Create(object("ReplicationController",
			`spec: {template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: i}]}}}`))
		client := c.Client.CoreV1().ReplicationControllers("default")
		if scale, err := client.GetScale(t.Context(), rc.GetName(), metav1.GetOptions{}); err != nil ||
			scale.Spec.Replicas != 1 || scale.Status.Selector != "app=a" {
			t.Errorf("scale %v, %v", scale, err)
		}
		wantRefused(t, "a delete", client.Delete(t.Context(), rc.GetName(), metav1.DeleteOptions{}), "")
		if got := clustertest.Get[*corev1.ReplicationController](c, rc.GetName()).Finalizers; !slices.Equal(
			got, []string{metav1.FinalizerOrphanDependents}) {
			t.Errorf("finalizers %v", got)
		}
	})
}
