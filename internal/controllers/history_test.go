package controllers_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/controllers/shared/history"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// forRevisioned runs a test on both kinds that keep ControllerRevisions, each with three Pods.
func forRevisioned(t *testing.T, feed clustertest.Feed, test func(r *appsRig, kind, spec string)) {
	for kind, spec := range map[string]string{"StatefulSet": `replicas: 3, `, "DaemonSet": ``} {
		t.Run(kind, func(t *testing.T) { withAppsRig(t, feed, func(r *appsRig) { test(r, kind, spec) }) })
	}
}

func (r *appsRig) revisions() []*appsv1.ControllerRevision {
	return clustertest.List[*appsv1.ControllerRevision](r, "app=app")
}

func (r *appsRig) wantRevisions(want string) {
	r.t.Helper()
	var numbers []int64
	for _, revision := range r.revisions() {
		numbers = append(numbers, revision.Revision)
	}
	slices.Sort(numbers)
	r.want("revisions", fmt.Sprint(numbers), want)
}

func TestARevisionInAnotherSpellingIsTheSame(t *testing.T) {
	forRevisioned(t, clustertest.Embedded, func(r *appsRig, kind, spec string) {
		for i, template := range []string{
			`{$patch: replace, metadata: {creationTimestamp: null, labels: {app: app}}, spec: {containers: [{name: main, image: v1, env: []}]}}`,
			`{$patch: replace, metadata: {labels: {app: app}}, spec: {dnsPolicy: ClusterFirst, containers: [{name: main, image: v1}]}}`,
			`not a template`,
		} {
			mark := map[string]string{"StatefulSet": "app-theirs", "DaemonSet": "theirs"}[kind] + fmt.Sprint(i%2)
			r.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ControllerRevision, revision: %d, data: {spec: {template: %s}},
				metadata: {name: app-theirs%d, labels: {app: app, controller-revision-hash: theirs%[3]d}}}`, i+1, template, i))
			r.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: app-%d, labels: {app: app, controller-revision-hash: %s}},
				spec: {nodeName: node-%d, containers: [{name: main, image: v1}]}}`, i, mark, i+1))
		}
		deletes := r.CountWrites("delete", "pods")
		r.start(kind, spec)
		r.wantPods("v1 v1 v1")
		r.want("deletes", fmt.Sprint(deletes()), "0")
		r.wantRevisions("[1 3 4]")

		if kind == "StatefulSet" {
			r.Delete(r.revisions()[1])
			r.Settle()
			r.want("the revision that was deleted", r.revisions()[1].Name, "app-theirs1")
			r.want("deletes", fmt.Sprint(deletes()), "0")
		}
	})
}

func TestPodsAdoptedBeforeTheirRevisionAreNotRestarted(t *testing.T) {
	forRevisioned(t, clustertest.ClientGo, func(r *appsRig, kind, spec string) {
		owner := r.Create(appManifest(kind, spec))
		r.Settle()
		pods := r.pods()
		keeper := r.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: keeper}}`)
		r.Delete(owner, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		r.Settle()
		clustertest.Edit(r, r.revisions()[0].Name, func(revision *appsv1.ControllerRevision) {
			revision.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(keeper, keeper.GroupVersionKind())}
		})
		r.Settle()
		r.start(kind, spec)
		r.wantRevisions("[1 1]")
		r.want("the same Pods", fmt.Sprint(slices.EqualFunc(pods, r.pods(), func(a, b *corev1.Pod) bool { return a.UID == b.UID })), "true")
	})
}

func TestADaemonSetGoesByGenerationOnlyWithoutARevision(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		owner := r.Create(appManifest("DaemonSet", ``))
		r.Settle()
		pod := clustertest.Edit(r, r.pods()[0].Name, func(pod *corev1.Pod) { pod.Labels[history.MarkLabel] = "lost" })
		r.Settle()
		r.want("the Pod with a lost revision", r.pods()[0].Name, pod.Name)
		r.Delete(pod)
		r.Settle()

		r.Delete(owner, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		r.Settle()
		r.Create(strings.Replace(appManifest("DaemonSet", ``), "image: v1", "image: v2", 1))
		r.Settle()
		r.wantPods("v2 v2 v2")
	})
}

func TestHistoryKeepsWhatPodsUse(t *testing.T) {
	forRevisioned(t, clustertest.Embedded, func(r *appsRig, kind, spec string) {
		r.start(kind, spec+`revisionHistoryLimit: 1, updateStrategy: {type: OnDelete}`)
		for _, image := range []string{"v2", "v3", "v4"} {
			r.release(image)
		}
		r.wantRevisions("[1 3 4]")
		for _, pod := range r.pods() {
			r.Delete(pod)
		}
		r.Settle()
		r.wantRevisions("[3 4]")
	})
}

func TestNoPodIsReplacedWithoutARevision(t *testing.T) {
	forRevisioned(t, clustertest.Embedded, func(r *appsRig, kind, spec string) {
		r.start(kind, spec)
		allow := r.refuse("create", "controllerrevisions")
		r.release("v2")
		r.wantPods("v1 v1 v1")
		r.wantWhy("its template has no ControllerRevision yet")
		r.AwaitEvent("app", "FailedCreate")
		allow()
		r.Advance(time.Second)
		r.wantPods("v2 v2 v2")
	})
}

func TestSpoiledRevisionsCollideEverMoreSlowly(t *testing.T) {
	forRevisioned(t, clustertest.Embedded, func(r *appsRig, kind, spec string) {
		cure := r.Intercept(func(request faults.Request) (*http.Response, error) {
			if request.Is("create", "controllerrevisions") {
				return clustertest.SendMutated(request, func(revision *appsv1.ControllerRevision) { revision.Data.Raw = []byte(`{}`) })
			}
			return request.Send()
		})
		r.start(kind, spec)
		r.advanceTo(14 * time.Second)
		r.wantRevisions("[1 2 3 4 5 6 7]")
		cure()
		r.advanceTo(16 * time.Second)
		r.wantPods("v1 v1 v1")
	})
}

func TestAStatefulSetWithALongNameGetsPods(t *testing.T) {
	withAppsRig(t, clustertest.Embedded, func(r *appsRig) {
		r.Create(strings.Replace(appManifest("StatefulSet", ``), "name: app", "name: "+strings.Repeat("a", 61), 1))
		r.Settle()
		r.wantPods("v1")
	})
}
