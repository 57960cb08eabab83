package properties_test

import (
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// workloadOf returns a StatefulSet or a DaemonSet "db", with more of its spec in flow style.
func workloadOf(kind, spec string) string {
	return `{apiVersion: apps/v1, kind: ` + kind + `, metadata: {name: db}, spec: {` + spec + `,
		selector: {matchLabels: {app: db}},
		template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: v1}]}}}}`
}

func serves(image string) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		return podstate.Active(pod) && podstate.Ready(pod) && pod.Spec.Containers[0].Image == image
	}
}

func keepServing(c *clustertest.Cluster, least int) (stop func()) {
	return clustertest.Always(c, "app=db", func(pods []*corev1.Pod) error {
		ready := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			return !podstate.Active(pod) || !podstate.Ready(pod)
		})
		if len(ready) < least {
			return fmt.Errorf("only %d Pods serve", len(ready))
		}
		return nil
	})
}

func TestStatefulSetRollsOutAndIsAdopted(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		complete := func(set *appsv1.StatefulSet) bool {
			return set.Status.ObservedGeneration == set.Generation &&
				set.Status.CurrentRevision == set.Status.UpdateRevision && set.Status.AvailableReplicas == 3
		}
		manifest := workloadOf("StatefulSet", `replicas: 3, revisionHistoryLimit: 0`)
		c.Create(manifest)
		set, first := clustertest.Await(c, "db", complete), clustertest.Get[*corev1.Pod](c, "db-2")
		keepServing(c, 2)
		c.Delete(set, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		clustertest.AwaitGone[*appsv1.StatefulSet](c, "db")
		c.Create(manifest)
		clustertest.Await(c, "db", complete)
		expect(t, "the adopted Pod", clustertest.Get[*corev1.Pod](c, "db-2").UID, first.UID)

		clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { set.Spec.Template.Spec.Containers[0].Image = "v2" })
		clustertest.AwaitCount(c, "app=db", 3, serves("v2"))
		set = clustertest.Await(c, "db", complete)
		expect(t, "revision", clustertest.AwaitCount[*appsv1.ControllerRevision](c, "app=db", 1)[0].Name,
			set.Status.CurrentRevision)
	})
}

func TestStatefulSetLosesOnlyTheClaimsOfSurplusPods(t *testing.T) {
	runWithFaults(t, func(t *testing.T, c *clustertest.Cluster) {
		set := c.Create(workloadOf("StatefulSet", `replicas: 3, podManagementPolicy: Parallel,
			persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete},
			volumeClaimTemplates: [{metadata: {name: data},
			spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`))
		clustertest.AwaitCount[*corev1.Pod](c, "app=db", 3)
		kept := clustertest.Get[*corev1.PersistentVolumeClaim](c, "data-db-0")
		clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) {
			set.Spec.Replicas, set.Spec.Template.Spec.Containers[0].Image = new(int32(1)), "v2"
		})
		clustertest.AwaitCount(c, "app=db", 1, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "v2" })
		expect(t, "the claim that is left",
			clustertest.AwaitCount[*corev1.PersistentVolumeClaim](c, "app=db", 1)[0].UID, kept.UID)
		c.Delete(set)
		clustertest.AwaitCount[*corev1.PersistentVolumeClaim](c, "app=db", 0)
	})
}

func TestDaemonSetRollsOutBothWays(t *testing.T) {
	runWithFaults(t, func(_ *testing.T, c *clustertest.Cluster) {
		c.Create(workloadOf("DaemonSet",
			`revisionHistoryLimit: 0, updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}`))
		clustertest.AwaitCount(c, "app=db", 3, serves("v1"))
		stop := keepServing(c, 3)
		clustertest.Edit(c, "db", func(ds *appsv1.DaemonSet) { ds.Spec.Template.Spec.Containers[0].Image = "v2" })
		clustertest.AwaitCount(c, "app=db", 3, serves("v2"))
		stop()

		keepServing(c, 2)
		clustertest.Edit(c, "db", func(ds *appsv1.DaemonSet) {
			ds.Spec.Template.Spec.Containers[0].Image, ds.Spec.UpdateStrategy = "v3", appsv1.DaemonSetUpdateStrategy{}
		})
		clustertest.AwaitCount(c, "app=db", 3, serves("v3"))
		clustertest.AwaitCount(c, "app=db", 1, func(r *appsv1.ControllerRevision) bool { return r.Revision == 3 })
		clustertest.Await(c, "db", func(ds *appsv1.DaemonSet) bool {
			return ds.Status.UpdatedNumberScheduled == 3 && ds.Status.NumberAvailable == 3
		})
	})
}
