package statefulset_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

const appClaims = `podManagementPolicy: Parallel, volumeClaimTemplates: [{metadata: {name: data},
	spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`

func editClaim(
	f *controllertest.WorkloadFixture, name string, edit func(*corev1.PersistentVolumeClaim),
) *corev1.PersistentVolumeClaim {
	defer f.Settle()
	return clustertest.Edit(f, name, edit)
}

// wantClaims takes names and the kinds of their owners, as in "data-app-0:StatefulSet data-app-1".
func wantClaims(f *controllertest.WorkloadFixture, want string) {
	f.T.Helper()
	var got []string
	for _, claim := range clustertest.List[*corev1.PersistentVolumeClaim](f, "app=app") {
		for _, owner := range claim.OwnerReferences {
			claim.Name += ":" + owner.Kind
		}
		got = append(got, claim.Name)
	}
	f.Want("claims", strings.Join(got, " "), want)
}

func TestStatefulSetWaitsOutADeletedClaim(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.ClientGo, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet", `replicas: 2, `+appClaims)
		old := editClaim(f, "data-app-0", func(claim *corev1.PersistentVolumeClaim) {
			claim.Finalizers = []string{"example.com/backup"}
		})
		f.Delete(old)
		f.Settle()
		f.Delete(f.Pods()[0])
		f.Advance(time.Minute)
		f.WantPods("v1?")
		f.WantWhy("Pod app-0 waits for its claim data-app-0, which is being deleted")
		editClaim(f, old.Name, func(claim *corev1.PersistentVolumeClaim) { claim.Finalizers = nil })
		f.WantPods("v1? v1?")
		fresh := clustertest.Get[*corev1.PersistentVolumeClaim](f, old.Name)
		f.Want("the claim is new", fmt.Sprint(fresh.UID != old.UID), "true")

		f.Delete(fresh) // under a Pod that has not started
		f.Settle()
		wantClaims(f, "data-app-0 data-app-1")
	})
}

func TestStatefulSetOrdersClaimOwnersAndDeletes(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet",
			`replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}, `+appClaims)
		scale := func(replicas int32) {
			f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = &replicas })
		}
		allowUpdates, allowDeletes := f.Refuse("update", "persistentvolumeclaims"), f.Refuse("delete", "pods")
		scale(1)
		f.WantWhy("Pod app-1 is surplus, and goes once its claims follow the retention policy")
		allowUpdates()
		f.Advance(time.Second)
		wantClaims(f, "data-app-0:StatefulSet data-app-1:Pod")
		scale(2) // in time
		wantClaims(f, "data-app-0:StatefulSet data-app-1:StatefulSet")
		allowDeletes()

		allowCollection := f.Refuse("delete", "persistentvolumeclaims")
		scale(1)
		scale(2) // too late
		f.WantWhy("Pod app-1 waits for its claim data-app-1, which is due to be collected with its earlier owner")
		allowCollection()
		f.Advance(time.Second)
		f.WantPods("v1? v1?")
		wantClaims(f, "data-app-0:StatefulSet data-app-1:StatefulSet")
	})
}

func TestStatefulSetRetainsClaimsWithoutPodsToo(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		f.Start("StatefulSet", `replicas: 2, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, `+appClaims)
		f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = new(int32(1)) })
		wantClaims(f, "data-app-0:StatefulSet data-app-1:StatefulSet")
		f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) { spec.PersistentVolumeClaimRetentionPolicy = nil })
		wantClaims(f, "data-app-0 data-app-1")

		keeper := f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: keeper}}`)
		editClaim(f, "data-app-0", func(claim *corev1.PersistentVolumeClaim) {
			claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(keeper, keeper.GroupVersionKind())}
		})
		f.EditStatefulSet(func(spec *appsv1.StatefulSetSpec) {
			spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted = "Delete"
		})
		wantClaims(f, "data-app-0:ConfigMap data-app-1")
		f.AwaitEvent("app", "ConflictingController")
	})
}
