package controllers_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/controllers/daemonset"
	"github.com/setpoint/setpoint/internal/controllers/statefulset"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// An appsRig has three nodes, and one StatefulSet or DaemonSet named "app".
type appsRig struct {
	*clustertest.Cluster
	t *testing.T

	// These tell of the plans, which no client can see.
	passes atomic.Int64
	why    atomic.Pointer[string]
	// maxUnavailable is put into each StatefulSet that is planned, as a server that keeps the field would.
	maxUnavailable atomic.Pointer[intstr.IntOrString]
}

func withAppsRig(t *testing.T, feed clustertest.Feed, test func(r *appsRig)) {
	t.Helper()
	r := &appsRig{}
	sets := statefulset.Controller
	sets.Plan = func(v control.View, set *appsv1.StatefulSet) control.Plan[*appsv1.StatefulSet] {
		if limit := r.maxUnavailable.Load(); limit != nil {
			set = set.DeepCopy()
			set.Spec.UpdateStrategy.RollingUpdate.MaxUnavailable = limit
		}
		return statefulset.Controller.Plan(v, set)
	}
	opts := clustertest.Options{
		Nodes:       3,
		Controllers: []string{"scheduler", "serviceaccount", "nodelifecycle", "garbagecollector", "pvc-protection"},
		Extra:       []control.Runner{overheard(r, sets), overheard(r, daemonset.Controller)},
	}
	clustertest.RunWith(t, feed, opts, func(t *testing.T, c *clustertest.Cluster) {
		r.Cluster, r.t = c, t
		c.ForbidBadWrites()
		test(r)
	})
}

func overheard[T control.Object](r *appsRig, c control.Controller[T]) control.Controller[T] {
	plan := c.Plan
	c.Name += "-overheard"
	c.Plan = func(v control.View, obj T) control.Plan[T] {
		p := plan(v, obj)
		r.passes.Add(1)
		r.why.Store(&p.Why)
		return p
	}
	return c
}

func appManifest(kind, spec string) string {
	return `{apiVersion: apps/v1, kind: ` + kind + `, metadata: {name: app}, spec: {selector: {matchLabels: {app: app}},
		template: {metadata: {labels: {app: app}}, spec: {containers: [{name: main, image: v1}]}}, ` + spec + `}}`
}

func (r *appsRig) start(kind, spec string) {
	r.Create(appManifest(kind, spec))
	r.Settle()
}

func (r *appsRig) set() *appsv1.StatefulSet { return clustertest.Get[*appsv1.StatefulSet](r, "app") }

func (r *appsRig) editSet(edit func(*appsv1.StatefulSetSpec)) {
	clustertest.Edit(r, "app", func(set *appsv1.StatefulSet) { edit(&set.Spec) })
	r.Settle()
}

// release changes the image of either kind. Pods of the image "bad" never get ready.
func (r *appsRig) release(image string) {
	edit := func(template *corev1.PodTemplateSpec) {
		template.Spec.Containers[0].Image, template.Annotations = image, nil
		if image == "bad" {
			template.Annotations = map[string]string{"simulate.setpoint.dev/ready": "false"}
		}
	}
	if _, found := clustertest.Find[*appsv1.StatefulSet](r, "app"); found {
		r.editSet(func(spec *appsv1.StatefulSetSpec) { edit(&spec.Template) })
	} else {
		r.editDaemons(func(spec *appsv1.DaemonSetSpec) { edit(&spec.Template) })
	}
}

// pods are in the order of their ordinals, or else of their nodes and images.
func (r *appsRig) pods() []*corev1.Pod {
	pods := clustertest.List[*corev1.Pod](r, "app=app")
	place := func(pod *corev1.Pod) string {
		return pod.Spec.Hostname + pod.Spec.NodeName + pod.Spec.Containers[0].Image
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(place(a), place(b)) })
	return pods
}

// wantPods takes images, as in "v1 v2? v1†": the second is not ready, and the third is terminating.
func (r *appsRig) wantPods(want string) {
	r.t.Helper()
	var got []string
	for _, pod := range r.pods() {
		switch image := pod.Spec.Containers[0].Image; {
		case pod.DeletionTimestamp != nil:
			got = append(got, image+"†")
		case !podstate.Ready(pod):
			got = append(got, image+"?")
		default:
			got = append(got, image)
		}
	}
	r.want("Pods", strings.Join(got, " "), want)
}

func (r *appsRig) want(what, got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

func (r *appsRig) wantWhy(want string) {
	r.t.Helper()
	r.want("why", *r.why.Load(), want)
}

func (r *appsRig) simulate(pod *corev1.Pod, behaviour, value string) {
	clustertest.Edit(r, pod.Name, func(pod *corev1.Pod) {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "simulate.setpoint.dev/"+behaviour, value)
	})
	r.Settle()
}

func (r *appsRig) refuse(verb, resource string) (allow func()) {
	return r.Intercept(func(request faults.Request) (*http.Response, error) {
		if request.Is(verb, resource) {
			return faults.Refuse(apierrors.NewInternalError(errors.New("the webhook is down")))
		}
		return request.Send()
	})
}

// advanceTo goes to a time since the start of the test.
func (r *appsRig) advanceTo(d time.Duration) {
	r.Advance(time.Until(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC).Add(d)))
}

func TestOrderedStatefulSetNamesThePodToDelete(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 3`)
		r.release("bad")
		r.wantWhy("Pod app-2 is not ready")
		r.release("v1")
		r.Advance(time.Minute)
		r.wantPods("v1 v1 bad?")
		r.wantWhy("Pod app-2 is not ready, and OrderedReady does not update it until it is: delete it if its old template is at fault")
		r.Delete(r.pods()[2])
		r.Settle()
		r.wantPods("v1 v1 v1")
		r.wantWhy("3 of 3 Pods are available")
	})
}

func TestStatefulSetCatchesUpWithDeletesByHand(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 2, updateStrategy: {type: OnDelete}`)
		first := r.set().Status.CurrentRevision
		r.release("v2")
		r.wantWhy("2 of 2 Pods are available, and 2 keep an old template until they are deleted")
		for _, pod := range r.pods() {
			r.want("current revision", r.set().Status.CurrentRevision, first)
			r.Delete(pod)
			r.Settle()
		}
		status := r.set().Status
		r.want("status", fmt.Sprint(status.CurrentRevision, status.CurrentReplicas), fmt.Sprint(status.UpdateRevision, 2))
	})
}

func TestStatefulSetUpdateIsCompleteWhenAvailable(t *testing.T) {
	for _, policy := range []string{"OrderedReady", "Parallel"} {
		withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
			r.start("StatefulSet", `replicas: 2, minReadySeconds: 30, podManagementPolicy: `+policy)
			r.advanceTo(60 * time.Second)
			r.release("v2")
			for _, moment := range []struct {
				at           time.Duration
				pods, status string
			}{
				{90*time.Second - 1, "v1 v2", "2 1 false"},
				{90 * time.Second, "v2 v2", "2 1 false"},
				{120*time.Second - 1, "v2 v2", "2 1 false"},
				{120 * time.Second, "v2 v2", "2 2 true"},
			} {
				r.advanceTo(moment.at)
				if moment.at == 90*time.Second {
					r.Settle()
				}
				r.wantPods(moment.pods)
				s := r.set().Status
				r.want(policy+": ready, available, complete", fmt.Sprint(s.ReadyReplicas, s.AvailableReplicas, s.CurrentRevision == s.UpdateRevision), moment.status)
			}
		})
	}
}

func TestStatefulSetKeepsToMaxUnavailable(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.maxUnavailable.Store(new(intstr.FromString("50%")))
		r.start("StatefulSet", `replicas: 5, podManagementPolicy: Parallel`)
		r.simulate(r.pods()[1], "ready", "false")
		r.simulate(r.pods()[0], "ready", "false")
		r.release("bad")
		r.wantPods("bad? bad? v1 v1 bad?")
		r.release("v2")
		r.wantPods("v2 v2 v2 v2 v2")
	})
}

func TestStatefulSetShrinksPastFailedPodsOnly(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 3`)
		for _, pod := range r.pods() {
			r.simulate(pod, "ready", "false")
		}
		r.editSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = new(int32(0)) })
		r.wantPods("v1? v1? v1?")
		r.wantWhy("Pod app-0 is not ready")
		for _, name := range []string{"app-0", "app-1"} {
			clustertest.EditStatus(r, name, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		}
		r.Settle()
		r.wantPods("")
	})
}

func TestStatefulSetWaitsForATakenName(t *testing.T) {
	withAppsRig(t, clustertest.ClientGo, func(r *appsRig) {
		squatter := r.Create(`{apiVersion: v1, kind: Pod, metadata: {name: app-0}, spec: {containers: [{name: main, image: other}]}}`)
		creates := r.CountWrites("create", "pods")
		r.start("StatefulSet", `replicas: 2, podManagementPolicy: Parallel`)
		r.wantWhy("Pod app-0 exists, but does not belong to this StatefulSet")
		r.Delete(squatter)
		r.Settle()
		r.wantPods("v1 v1")
		r.want("creates", fmt.Sprint(creates()), "2")
	})
}

func TestStatefulSetOfAnySizeIsPlannedInBursts(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.refuse("create", "pods")
		r.start("StatefulSet", `replicas: 2147483647, ordinals: {start: 2147483647}, podManagementPolicy: Parallel`)
		r.want("event", r.Events("app")[0],
			"FailedCreate: create Pod app-2147483647 in StatefulSet app failed error: Internal error occurred: the webhook is down")
	})
}

const appClaims = `podManagementPolicy: Parallel, volumeClaimTemplates: [{metadata: {name: data},
	spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`

func (r *appsRig) editClaim(name string, edit func(*corev1.PersistentVolumeClaim)) *corev1.PersistentVolumeClaim {
	defer r.Settle()
	return clustertest.Edit(r, name, edit)
}

// wantClaims takes names and the kinds of their owners, as in "data-app-0:StatefulSet data-app-1".
func (r *appsRig) wantClaims(want string) {
	r.t.Helper()
	var got []string
	for _, claim := range clustertest.List[*corev1.PersistentVolumeClaim](r, "app=app") {
		for _, owner := range claim.OwnerReferences {
			claim.Name += ":" + owner.Kind
		}
		got = append(got, claim.Name)
	}
	r.want("claims", strings.Join(got, " "), want)
}

func TestStatefulSetWaitsOutADeletedClaim(t *testing.T) {
	withAppsRig(t, clustertest.ClientGo, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 2, `+appClaims)
		old := r.editClaim("data-app-0", func(claim *corev1.PersistentVolumeClaim) { claim.Finalizers = []string{"example.com/backup"} })
		r.Delete(old)
		r.Settle()
		r.Delete(r.pods()[0])
		r.Advance(time.Minute)
		r.wantPods("v1?")
		r.wantWhy("Pod app-0 waits for its claim data-app-0, which is being deleted")
		r.editClaim(old.Name, func(claim *corev1.PersistentVolumeClaim) { claim.Finalizers = nil })
		r.wantPods("v1? v1?")
		fresh := clustertest.Get[*corev1.PersistentVolumeClaim](r, old.Name)
		r.want("the claim is new", fmt.Sprint(fresh.UID != old.UID), "true")

		r.Delete(fresh) // under a Pod that has not started
		r.Settle()
		r.wantClaims("data-app-0 data-app-1")
	})
}

func TestStatefulSetOrdersClaimOwnersAndDeletes(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 2, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete, whenDeleted: Delete}, `+appClaims)
		scale := func(replicas int32) { r.editSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = &replicas }) }
		allowUpdates, allowDeletes := r.refuse("update", "persistentvolumeclaims"), r.refuse("delete", "pods")
		scale(1)
		r.wantWhy("Pod app-1 is surplus, and goes once its claims follow the retention policy")
		allowUpdates()
		r.Advance(time.Second)
		r.wantClaims("data-app-0:StatefulSet data-app-1:Pod")
		scale(2) // in time
		r.wantClaims("data-app-0:StatefulSet data-app-1:StatefulSet")
		allowDeletes()

		allowCollection := r.refuse("delete", "persistentvolumeclaims")
		scale(1)
		scale(2) // too late
		r.wantWhy("Pod app-1 waits for its claim data-app-1, which is due to be collected with its earlier owner")
		allowCollection()
		r.Advance(time.Second)
		r.wantPods("v1? v1?")
		r.wantClaims("data-app-0:StatefulSet data-app-1:StatefulSet")
	})
}

func TestStatefulSetRetainsClaimsWithoutPodsToo(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.start("StatefulSet", `replicas: 2, persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}, `+appClaims)
		r.editSet(func(spec *appsv1.StatefulSetSpec) { spec.Replicas = new(int32(1)) })
		r.wantClaims("data-app-0:StatefulSet data-app-1:StatefulSet")
		r.editSet(func(spec *appsv1.StatefulSetSpec) { spec.PersistentVolumeClaimRetentionPolicy = nil })
		r.wantClaims("data-app-0 data-app-1")

		keeper := r.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: keeper}}`)
		r.editClaim("data-app-0", func(claim *corev1.PersistentVolumeClaim) {
			claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(keeper, keeper.GroupVersionKind())}
		})
		r.editSet(func(spec *appsv1.StatefulSetSpec) { spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted = "Delete" })
		r.wantClaims("data-app-0:ConfigMap data-app-1")
		r.AwaitEvent("app", "ConflictingController")
	})
}
