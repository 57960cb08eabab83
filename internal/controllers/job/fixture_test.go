package job_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/testkit/faults"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// With no nodes and no scheduler, the tests say what becomes of each Pod.
var alone = clustertest.Options{
	Controllers: []string{"job", "serviceaccount", "garbagecollector", "namespace", "ttl-after-finished"},
}

type test = func(t *testing.T, c *clustertest.Cluster)

func run(t *testing.T, play test) { runWith(t, clustertest.Embedded, play) }

func runWith(t *testing.T, feed clustertest.Feed, play test) {
	clustertest.RunWith(t, feed, alone, func(t *testing.T, c *clustertest.Cluster) {
		c.ForbidBadWrites()
		play(t, c)
	})
}

func manifest(spec string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {` + spec + `,
		template: {metadata: {labels: {app: work}}, spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}}}`
}

func create(c *clustertest.Cluster, spec string) {
	c.Create(manifest(spec))
	c.Settle()
}

func work(c *clustertest.Cluster) *batchv1.Job { return clustertest.Get[*batchv1.Job](c, "work") }

func edit(c *clustertest.Cluster, change func(*batchv1.JobSpec)) {
	clustertest.Edit(c, "work", func(job *batchv1.Job) { change(&job.Spec) })
	c.Settle()
}

func pods(c *clustertest.Cluster) []*corev1.Pod { return clustertest.List[*corev1.Pod](c, "app=work") }

func active(c *clustertest.Cluster) []*corev1.Pod {
	return slices.DeleteFunc(pods(c), func(pod *corev1.Pod) bool { return !podstate.Active(pod) })
}

func activeIndexes(c *clustertest.Cluster) string {
	var indexes []string
	for _, pod := range active(c) {
		indexes = append(indexes, pod.Annotations[batchv1.JobCompletionIndexAnnotation])
	}
	return strings.Join(indexes, " ")
}

// exit ends Pods now, as a kubelet would.
func exit(c *clustertest.Cluster, code int32, ending ...*corev1.Pod) {
	for _, pod := range ending {
		clustertest.EditStatus(c, pod.Name, func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodSucceeded
			if code != 0 {
				pod.Status.Phase = corev1.PodFailed
			}
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: code, FinishedAt: metav1.Now()},
			}}}
		})
	}
	c.Settle()
}

// summary gives the counts, and the true conditions.
func summary(c *clustertest.Cluster) string {
	status := work(c).Status
	text := fmt.Sprintf("%d active, %d succeeded, %d failed", status.Active, status.Succeeded, status.Failed)
	for _, condition := range status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			text += ", " + string(condition.Type)
		}
	}
	return text
}

func restart(c *clustertest.Cluster) {
	c.StopControllers()
	c.StartControllers()
	c.Settle()
}

func refuse(c *clustertest.Cluster, verb, resource string) (stop func()) {
	return c.Intercept(func(r faults.Request) (*http.Response, error) {
		if r.Is(verb, resource) {
			return faults.Refuse(apierrors.NewForbidden(corev1.Resource(resource), r.Name, errors.New("not now")))
		}
		return r.Send()
	})
}
