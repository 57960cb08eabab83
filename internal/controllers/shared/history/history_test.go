package history_test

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
	"github.com/setpoint/setpoint/internal/testonly/controllertest"
)

// forBothKinds runs a test on both kinds that keep ControllerRevisions, each with three Pods.
func forBothKinds(t *testing.T, feed clustertest.Feed, test func(f *controllertest.WorkloadFixture, kind, spec string)) {
	for kind, spec := range map[string]string{"StatefulSet": `replicas: 3, `, "DaemonSet": ``} {
		t.Run(kind, func(t *testing.T) {
			controllertest.RunWorkload(t, feed, func(f *controllertest.WorkloadFixture) { test(f, kind, spec) })
		})
	}
}

func revisions(f *controllertest.WorkloadFixture) []*appsv1.ControllerRevision {
	return clustertest.List[*appsv1.ControllerRevision](f, "app=app")
}

func wantRevisions(f *controllertest.WorkloadFixture, want string) {
	f.T.Helper()
	var numbers []int64
	for _, revision := range revisions(f) {
		numbers = append(numbers, revision.Revision)
	}
	slices.Sort(numbers)
	f.Want("revisions", fmt.Sprint(numbers), want)
}

func TestARevisionInAnotherSpellingIsTheSame(t *testing.T) {
	forBothKinds(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture, kind, spec string) {
		for i, template := range []string{
			`{$patch: replace, metadata: {creationTimestamp: null, labels: {app: app}},
				spec: {containers: [{name: main, image: v1, env: []}]}}`,
			`{$patch: replace, metadata: {labels: {app: app}},
				spec: {dnsPolicy: ClusterFirst, containers: [{name: main, image: v1}]}}`,
			`not a template`,
		} {
			mark := map[string]string{"StatefulSet": "app-theirs", "DaemonSet": "theirs"}[kind] + fmt.Sprint(i%2)
			f.Create(fmt.Sprintf(`{apiVersion: apps/v1, kind: ControllerRevision, revision: %d, data: {spec: {template: %s}},
				metadata: {name: app-theirs%d, labels: {app: app, controller-revision-hash: theirs%[3]d}}}`, i+1,
				template, i))
			f.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod,
				metadata: {name: app-%d, labels: {app: app, controller-revision-hash: %s}},
				spec: {nodeName: node-%d, containers: [{name: main, image: v1}]}}`, i, mark, i+1))
		}
		deletes := f.CountWrites("delete", "pods")
		f.Start(kind, spec)
		f.WantPods("v1 v1 v1")
		f.Want("deletes", fmt.Sprint(deletes()), "0")
		wantRevisions(f, "[1 3 4]")

		if kind == "StatefulSet" {
			f.Delete(revisions(f)[1])
			f.Settle()
			f.Want("the revision that was deleted", revisions(f)[1].Name, "app-theirs1")
			f.Want("deletes", fmt.Sprint(deletes()), "0")
		}
	})
}

func TestPodsAdoptedBeforeTheirRevisionAreNotRestarted(t *testing.T) {
	forBothKinds(t, clustertest.ClientGo, func(f *controllertest.WorkloadFixture, kind, spec string) {
		owner := f.Create(controllertest.AppManifest(kind, spec))
		f.Settle()
		pods := f.Pods()
		keeper := f.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: keeper}}`)
		f.Delete(owner, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		f.Settle()
		clustertest.Edit(f, revisions(f)[0].Name, func(revision *appsv1.ControllerRevision) {
			revision.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(keeper, keeper.GroupVersionKind())}
		})
		f.Settle()
		f.Start(kind, spec)
		wantRevisions(f, "[1 1]")
		f.Want("the same Pods",
			fmt.Sprint(slices.EqualFunc(pods, f.Pods(), func(a, b *corev1.Pod) bool { return a.UID == b.UID })), "true")
	})
}

func TestADaemonSetGoesByGenerationOnlyWithoutARevision(t *testing.T) {
	controllertest.RunWorkload(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture) {
		owner := f.Create(controllertest.AppManifest("DaemonSet", ``))
		f.Settle()
		pod := clustertest.Edit(f, f.Pods()[0].Name, func(pod *corev1.Pod) { pod.Labels[history.RevisionLabel] = "lost" })
		f.Settle()
		f.Want("the Pod with a lost revision", f.Pods()[0].Name, pod.Name)
		f.Delete(pod)
		f.Settle()

		f.Delete(owner, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationOrphan)})
		f.Settle()
		f.Create(strings.Replace(controllertest.AppManifest("DaemonSet", ``), "image: v1", "image: v2", 1))
		f.Settle()
		f.WantPods("v2 v2 v2")
	})
}

func TestHistoryKeepsWhatPodsUse(t *testing.T) {
	forBothKinds(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture, kind, spec string) {
		f.Start(kind, spec+`revisionHistoryLimit: 1, updateStrategy: {type: OnDelete}`)
		for _, image := range []string{"v2", "v3", "v4"} {
			f.SetImage(image)
		}
		wantRevisions(f, "[1 3 4]")
		for _, pod := range f.Pods() {
			f.Delete(pod)
		}
		f.Settle()
		wantRevisions(f, "[3 4]")
	})
}

func TestNoPodIsReplacedWithoutARevision(t *testing.T) {
	forBothKinds(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture, kind, spec string) {
		f.Start(kind, spec)
		allow := f.Refuse("create", "controllerrevisions")
		f.SetImage("v2")
		f.WantPods("v1 v1 v1")
		f.WantWhy("its template has no ControllerRevision yet")
		f.AwaitEvent("app", "FailedCreate")
		allow()
		f.Advance(time.Second)
		f.WantPods("v2 v2 v2")
	})
}

func TestRevisionsMutatedByAWebhookCollideEverMoreSlowly(t *testing.T) {
	forBothKinds(t, clustertest.Embedded, func(f *controllertest.WorkloadFixture, kind, spec string) {
		cure := f.Intercept(func(request faults.Request) (*http.Response, error) {
			if request.Is("create", "controllerrevisions") {
				return clustertest.SendMutated(request, func(revision *appsv1.ControllerRevision) {
					revision.Data.Raw = []byte(`{}`)
				})
			}
			return request.Send()
		})
		f.Start(kind, spec)
		f.AdvanceTo(14 * time.Second)
		wantRevisions(f, "[1 2 3 4 5 6 7]")
		cure()
		f.AdvanceTo(16 * time.Second)
		f.WantPods("v1 v1 v1")
	})
}
