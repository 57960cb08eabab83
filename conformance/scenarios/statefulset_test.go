package scenarios_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// dbStatefulSet returns a StatefulSet "db", with more of its spec in flow style.
func dbStatefulSet(spec string) string {
	return `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {` + spec +
		`, serviceName: peers, selector: {matchLabels: {app: db}},
		template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "v1"}]}}}}`
}

// unboundClaims leaves the Pods Pending, which does not hold up a Parallel set.
const unboundClaims = `podManagementPolicy: Parallel, volumeClaimTemplates: [{metadata: {name: data, labels: {kind: data}},
	spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`

func statefulSetRolledOut(set *appsv1.StatefulSet) bool {
	want, status := *set.Spec.Replicas, set.Status
	return status.ObservedGeneration == set.Generation && status.CurrentRevision == status.UpdateRevision &&
		status.Replicas == want && status.UpdatedReplicas == want && status.CurrentReplicas == want &&
		status.AvailableReplicas == want
}

// useImage sets a template's image. One named "broken" never gets ready.
func useImage(template *corev1.PodTemplateSpec, image string) {
	template.Spec.Containers[0].Image, template.Spec.ReadinessGates = image, nil
	if image == "broken" {
		template.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/never"}}
	}
}

func updateDB(c *clustertest.API, image string) {
	clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { useImage(&set.Spec.Template, image) })
}

func scaleDB(t *testing.T, c *clustertest.API, replicas int32) {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	_, err := c.Client.AppsV1().StatefulSets(c.Namespace).UpdateScale(t.Context(), "db", scale, metav1.UpdateOptions{})
	must(t, err)
}

// dbPodsAre matches Pods such as "0=v1 1=v2?", where the question mark is for one that is not ready.
func dbPodsAre(want string) func([]*corev1.Pod) bool {
	return func(pods []*corev1.Pod) bool {
		var got []string
		for _, pod := range pods {
			got = append(got, strings.TrimPrefix(pod.Name, "db-")+"="+pod.Spec.Containers[0].Image+
				map[bool]string{false: "?"}[isReady(pod)])
		}
		return strings.Join(got, " ") == want
	}
}

func awaitDB(c *clustertest.API, want string) []*corev1.Pod {
	return clustertest.AwaitList(c, "app=db", dbPodsAre(want))
}

func dbStays(c *clustertest.API, want string) {
	awaitDB(c, want)
	clustertest.Holds(c, "app=db", 2*time.Second, dbPodsAre(want))
}

func replaceByHand(c *clustertest.API, name string) {
	old := clustertest.Get[*corev1.Pod](c, name)
	c.Delete(old)
	clustertest.Await(c, name, func(pod *corev1.Pod) bool { return pod.UID != old.UID })
}

func simulateReady(c *clustertest.API, name string, ready bool) {
	clustertest.Edit(c, name, func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "simulate.setpoint.dev/ready", fmt.Sprint(ready))
	})
}

// awaitRevisions waits for a history such as "1=v1 2=v2".
func awaitRevisions(c *clustertest.API, selector, want string) []*appsv1.ControllerRevision {
	return clustertest.AwaitList(c, selector, func(revisions []*appsv1.ControllerRevision) bool {
		var got []string
		for _, revision := range revisions {
			_, rest, _ := strings.Cut(string(revision.Data.Raw), `"image":"`)
			image, _, _ := strings.Cut(rest, `"`)
			got = append(got, fmt.Sprintf("%d=%s", revision.Revision, image))
		}
		slices.Sort(got)
		return strings.Join(got, " ") == want
	})
}

func TestStatefulSetGivesEachPodAnIdentity(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 2, ordinals: {start: 5}`))
		set := clustertest.Await(c, "db", statefulSetRolledOut)
		pod := awaitDB(c, "5=v1 6=v1")[1]
		expect(t, "address", pod.Spec.Hostname+"."+pod.Spec.Subdomain, "db-6.peers")
		expect(t, "labels", fmt.Sprint(pod.Labels), fmt.Sprint(map[string]string{
			"app": "db", "apps.kubernetes.io/pod-index": "6", "statefulset.kubernetes.io/pod-name": "db-6",
			"controller-revision-hash": set.Status.UpdateRevision,
		}))
		revision := clustertest.Get[*appsv1.ControllerRevision](c, set.Status.UpdateRevision)
		expect(t, "revision", revision.Name, "db-"+revision.Labels["controller.kubernetes.io/hash"])
		expect(t, "data", string(revision.Data.Raw),
			`{"spec":{"template":{"$patch":"replace","metadata":{"labels":{"app":"db"}},"spec":{"containers":[`+
				`{"image":"v1","imagePullPolicy":"Always","name":"db","resources":{},`+
				`"terminationMessagePath":"/dev/termination-log","terminationMessagePolicy":"File"}],`+
				`"dnsPolicy":"ClusterFirst","restartPolicy":"Always","schedulerName":"default-scheduler",`+
				`"securityContext":{},"terminationGracePeriodSeconds":30}}}}`)

		clustertest.Edit(c, "db-6", func(pod *corev1.Pod) { delete(pod.Labels, appsv1.StatefulSetPodNameLabel) })
		clustertest.Await(c, "db-6", func(now *corev1.Pod) bool {
			return now.UID == pod.UID && maps.Equal(now.Labels, pod.Labels)
		})
		event := c.AwaitEvent("db", "SuccessfulUpdate")
		expect(t, "event", event.Source.Component+": "+event.Message,
			"statefulset-controller: update Pod db-6 in StatefulSet db successful")

		clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { set.Spec.Ordinals.Start = 6 })
		expect(t, "the Pod in both ranges", awaitDB(c, "6=v1 7=v1")[0].UID, pod.UID)
	})
}

func TestStatefulSetScalesInOrderAndHaltsForAnUnreadyPod(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		clustertest.Always(c, "app=db", func(pods []*corev1.Pod) error {
			for i, pod := range pods {
				if pod.Name != fmt.Sprint("db-", i) ||
					i < len(pods)-1 && (pod.DeletionTimestamp != nil || pod.Status.Phase != corev1.PodRunning) {
					return fmt.Errorf("%s is out of turn", pod.Name)
				}
			}
			return nil
		})
		c.Create(dbStatefulSet(`replicas: 1`))
		for _, size := range []struct {
			replicas     int32
			halted, done string
		}{{3, "0=v1?", "0=v1 1=v1 2=v1"}, {1, "0=v1? 1=v1 2=v1", "0=v1"}} {
			clustertest.Await(c, "db", statefulSetRolledOut)
			simulateReady(c, "db-0", false)
			clustertest.Await(c, "db", func(set *appsv1.StatefulSet) bool {
				return set.Status.ReadyReplicas < set.Status.Replicas
			})
			scaleDB(t, c, size.replicas)
			dbStays(c, size.halted)
			simulateReady(c, "db-0", true)
			awaitDB(c, size.done)
		}
	})
}

func TestStatefulSetScalesInParallelPastUnreadyPods(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 0, podManagementPolicy: Parallel`))
		updateDB(c, "broken")
		scaleDB(t, c, 3)
		awaitDB(c, "0=broken? 1=broken? 2=broken?")
		scaleDB(t, c, 0)
		awaitDB(c, "")
	})
}

func TestStatefulSetRollsDownwardsAndBack(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 3`))
		first := clustertest.Await(c, "db", statefulSetRolledOut).Status.CurrentRevision
		stop := clustertest.Always(c, "app=db", func(pods []*corev1.Pod) error {
			inOrder := slices.IsSortedFunc(pods, func(a, b *corev1.Pod) int {
				return strings.Compare(a.Spec.Containers[0].Image, b.Spec.Containers[0].Image)
			})
			ready := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !isReady(pod) })
			if len(ready) < 2 || !inOrder {
				return fmt.Errorf("%d Pods are ready, and in order: %v", len(ready), inOrder)
			}
			return nil
		})
		updateDB(c, "v2")
		clustertest.Await(c, "db", statefulSetRolledOut)
		awaitDB(c, "0=v2 1=v2 2=v2")
		stop()
		updateDB(c, "v1")
		expect(t, "revision after the rollback", clustertest.Await(c, "db", statefulSetRolledOut).Status.CurrentRevision, first)
		awaitRevisions(c, "app=db", "2=v2 3=v1")
	})
}

func TestStatefulSetUpdatesInPhases(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(
			`replicas: 3, ordinals: {start: 1}, revisionHistoryLimit: 0, updateStrategy: {rollingUpdate: {partition: 2}}`))
		clustertest.Await(c, "db", statefulSetRolledOut)
		updateDB(c, "v2")
		dbStays(c, "1=v1 2=v1 3=v2")
		replaceByHand(c, "db-2")
		replaceByHand(c, "db-3")
		awaitDB(c, "1=v1 2=v1 3=v2")
		status := clustertest.Await(c, "db", func(set *appsv1.StatefulSet) bool {
			return set.Status.CurrentReplicas == 2 && set.Status.UpdatedReplicas == 1
		}).Status
		expect(t, "the revisions differ", status.CurrentRevision != status.UpdateRevision, true)

		clustertest.Edit(c, "db", func(set *appsv1.StatefulSet) { *set.Spec.UpdateStrategy.RollingUpdate.Partition = 0 })
		clustertest.Await(c, "db", statefulSetRolledOut)
		awaitRevisions(c, "app=db", "2=v2")
	})
}

func TestStatefulSetInOrderNeedsHelpAfterABadTemplate(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 2`))
		clustertest.Await(c, "db", statefulSetRolledOut)
		updateDB(c, "broken")
		awaitDB(c, "0=v1 1=broken?")
		updateDB(c, "v1")
		dbStays(c, "0=v1 1=broken?")
		replaceByHand(c, "db-1")
		awaitDB(c, "0=v1 1=v1")
	})
}

func TestStatefulSetInParallelRecoversFromABadTemplate(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 2, podManagementPolicy: Parallel`))
		untouched := awaitDB(c, "0=v1 1=v1")[0].UID
		updateDB(c, "broken")
		dbStays(c, "0=v1 1=broken?")
		updateDB(c, "v1")
		expect(t, "the first Pod", awaitDB(c, "0=v1 1=v1")[0].UID, untouched)
	})
}

func TestStatefulSetWaitsForDeletes(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 2, updateStrategy: {type: OnDelete}`))
		clustertest.Await(c, "db", statefulSetRolledOut)
		updateDB(c, "v2")
		dbStays(c, "0=v1 1=v1")
		replaceByHand(c, "db-0")
		awaitDB(c, "0=v2 1=v1")
	})
}

func TestStatefulSetReplacesFinishedPods(t *testing.T) {
	scenario(t, func(_ *testing.T, c *clustertest.API) {
		c.Create(dbStatefulSet(`replicas: 1`))
		for _, phase := range []corev1.PodPhase{corev1.PodFailed, corev1.PodSucceeded} {
			awaitDB(c, "0=v1")
			old := clustertest.EditStatus(c, "db-0", func(pod *corev1.Pod) { pod.Status.Phase = phase })
			clustertest.Await(c, "db-0", func(pod *corev1.Pod) bool { return pod.UID != old.UID })
		}
	})
}

func TestStatefulSetAdoptsAndReleases(t *testing.T) {
	scenario(t, func(t *testing.T, c *clustertest.API) {
		orphan := func(pod *corev1.Pod) bool { return len(pod.OwnerReferences) == 0 }
		c.Create(dbStatefulSet(`replicas: 1`))
		earlier, pod := clustertest.Await(c, "db", statefulSetRolledOut), awaitDB(c, "0=v1")[0]
		c.Delete(earlier, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		clustertest.AwaitGone[*appsv1.StatefulSet](c, "db")
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: db-backup, labels: {app: db}},
			spec: {containers: [{name: db, image: v1}]}}`)

		set := c.Create(dbStatefulSet(`replicas: 1`))
		adopted := func(now *corev1.Pod) bool { return now.UID == pod.UID && metav1.IsControlledBy(now, set) }
		expect(t, "revision", clustertest.Await(c, "db", statefulSetRolledOut).Status.UpdateRevision,
			earlier.Status.UpdateRevision)
		clustertest.Await(c, "db-0", adopted)
		expect(t, "a Pod without an ordinal is left alone", orphan(clustertest.Get[*corev1.Pod](c, "db-backup")), true)

		clustertest.Edit(c, "db-0", func(pod *corev1.Pod) { pod.Labels["app"] = "other" })
		clustertest.Await(c, "db-0", orphan)
		clustertest.Edit(c, "db-0", func(pod *corev1.Pod) { pod.Labels["app"] = "db" })
		clustertest.Await(c, "db-0", adopted)
	})
}

func TestStatefulSetFollowsItsRetentionPolicy(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		whenScaled, whenDeleted   string
		afterScaling, afterDelete int
	}{{"Retain", "Retain", 2, 2}, {"Delete", "Retain", 1, 1}, {"Retain", "Delete", 2, 0}, {"Delete", "Delete", 1, 0}} {
		t.Run(test.whenScaled+test.whenDeleted, func(t *testing.T) {
			scenario(t, func(t *testing.T, c *clustertest.API) {
				claimsStay := func(count int) (uids []types.UID) {
					for _, claim := range clustertest.AwaitCount[*corev1.PersistentVolumeClaim](c, "app=db,kind=data", count) {
						uids = append(uids, claim.UID)
					}
					clustertest.Holds(c, "app=db", time.Second, func(claims []*corev1.PersistentVolumeClaim) bool {
						return len(claims) == count
					})
					return uids
				}
				set := c.Create(
					dbStatefulSet(fmt.Sprintf(
						`replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: %s, whenDeleted: %s}, %s`,
						test.whenScaled, test.whenDeleted, unboundClaims)))
				volume := awaitDB(c, "0=v1? 1=v1?")[1].Spec.Volumes[0]
				expect(t, "volume", volume.Name+" "+volume.PersistentVolumeClaim.ClaimName, "data data-db-1")
				first := claimsStay(2)[0]

				replaceByHand(c, "db-0")
				scaleDB(t, c, 1)
				awaitDB(c, "0=v1?")
				expect(t, "the claim of the replaced Pod", claimsStay(test.afterScaling)[0], first)
				c.Delete(set)
				awaitDB(c, "")
				claimsStay(test.afterDelete)
			})
		})
	}
}
