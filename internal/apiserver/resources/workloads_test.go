package resources_test

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func appsWorkload(kind, spec string) string {
	return strings.Replace(deployment(`selector: {matchLabels: {app: a}}, `+spec), "Deployment", kind, 1)
}

const jobPods = `template: {spec: {restartPolicy: Never, containers: [{name: a, image: i}]}}`

func job(spec string) string {
	return `{apiVersion: batch/v1, kind: Job, metadata: {name: work}, spec: {` + jobPods + `, ` + spec + `}}`
}

func cronJob(spec string) string {
	return `{apiVersion: batch/v1, kind: CronJob, metadata: {generateName: x-}, spec: {jobTemplate: {spec: {` +
		jobPods + `}}, ` + spec + `}}`
}

func TestWorkloadsNameTheWrongFields(t *testing.T) {
	tests := []struct{ manifest, want string }{
		{appsWorkload("StatefulSet", `serviceName: a.b, updateStrategy: {type: OnDelete, rollingUpdate: {}}`),
			"spec.serviceName spec.updateStrategy.rollingUpdate"},
		{appsWorkload("DaemonSet", `updateStrategy: {rollingUpdate: {maxSurge: 1}}`), "spec.updateStrategy.rollingUpdate.maxSurge"},
		{`{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: r}, data: [1]}`, "data"},
		{job(`selector: {matchLabels: {a: b}}`), "spec.selector spec.template.metadata.labels"},
		{job(`maxFailedIndexes: 1`), "spec.backoffLimitPerIndex spec.maxFailedIndexes"},
		{job(`completionMode: Indexed, completions: 3, successPolicy: {rules: [{succeededIndexes: "1-3"}]}`),
			"spec.successPolicy.rules[0].succeededIndexes"},
		{job(`completionMode: Indexed, parallelism: 3, successPolicy: {rules: [{succeededCount: 1}]}`), "spec.completions"},
		{cronJob(`schedule: "@daily", timeZone: Asia/Kolkata`), ""},
		{cronJob(`schedule: "TZ=UTC", timeZone: ../UTC`), "spec.schedule spec.timeZone"},
		{cronJob(`schedule: "61 * * * *", timeZone: Mars/Olympus`), "spec.schedule spec.timeZone"},
		{`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: system-mine}}`, "metadata.name"},
		{`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: r}}`, "handler"},
		{`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: b}, spec: {minAvailable: 101%, maxUnavailable: 1}}`, "spec spec.minAvailable"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range tests {
			if _, err := c.TryCreate(test.manifest); refused(err) != test.want {
				t.Errorf("%s\nrefused %q, want %q", test.manifest, refused(err), test.want)
			}
		}
	})
}

func TestJobStatusFollowsTheLifeCycle(t *testing.T) {
	become := func(conditions ...batchv1.JobConditionType) func(*batchv1.JobStatus) {
		return func(s *batchv1.JobStatus) {
			for _, c := range conditions {
				s.Conditions = append(s.Conditions, batchv1.JobCondition{Type: c, Status: corev1.ConditionTrue})
			}
		}
	}
	steps := []struct {
		name string
		edit func(*batchv1.JobStatus)
		want string
	}{
		{"start", func(s *batchv1.JobStatus) { s.StartTime, s.Active = new(metav1.Now()), 1 }, ""},
		{"forget the start", func(s *batchv1.JobStatus) { s.StartTime = nil }, "status.startTime"},
		{"count", func(s *batchv1.JobStatus) { s.Succeeded, s.CompletedIndexes = 2, "0,2" }, ""},
		{"count less", func(s *batchv1.JobStatus) { s.Succeeded = 1 }, "status.succeeded"},
		{"fail a completed index", func(s *batchv1.JobStatus) { s.FailedIndexes = new("1-2") }, "status.failedIndexes"},
		{"complete at once", become(batchv1.JobComplete), "status.active status.completionTime status.conditions"},
		{"succeed", become(batchv1.JobSuccessCriteriaMet), ""},
		{"fail after all", become(batchv1.JobFailureTarget), "status.conditions"},
		{"complete", func(s *batchv1.JobStatus) {
			become(batchv1.JobComplete)(s)
			s.Active, s.CompletionTime = 0, s.StartTime
		}, ""},
		{"start over", func(s *batchv1.JobStatus) { s.Conditions, s.CompletionTime = nil, nil }, "status.conditions"},
	}
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		created := c.Create(job(`completionMode: Indexed, completions: 3, backoffLimitPerIndex: 1`))
		if got := clustertest.Get[*batchv1.Job](c,
			"work").Spec.Selector.MatchLabels[batchv1.ControllerUidLabel]; got != string(created.GetUID()) {
			t.Errorf("the selector asks for the UID %q", got)
		}
		for _, step := range steps {
			if _, err := clustertest.TryEdit(c, "work", "status",
				func(j *batchv1.Job) { step.edit(&j.Status) }); refused(err) != step.want {
				t.Errorf("%s: refused %q, want %q", step.name, refused(err), step.want)
			}
		}
	})
}

func TestDaemonSetCountsItsTemplates(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(appsWorkload("DaemonSet", `minReadySeconds: 1`))
		clustertest.Edit(c, "web", func(ds *appsv1.DaemonSet) { ds.Spec.MinReadySeconds = 2 })
		ds := clustertest.Edit(c, "web", func(ds *appsv1.DaemonSet) { ds.Annotations, ds.Spec.Template.Spec.Hostname = nil, "h" })
		if got := ds.Annotations[appsv1.DeprecatedTemplateGeneration]; got != "2" || ds.Generation != 3 {
			t.Errorf("template %q in generation %d, want 2 in 3", got, ds.Generation)
		}
	})
}

func TestAStatusWriteOwnsNoLabelOfADeployment(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(appsWorkload("Deployment", `replicas: 1`))
		status := `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, labels: {taken: over}}, status: {replicas: 1}}`
		d, err := c.Client.AppsV1().Deployments(c.Namespace).Patch(t.Context(), "web",
			types.ApplyPatchType, []byte(status), metav1.PatchOptions{FieldManager: "reporter"}, "status")
		if err != nil {
			t.Fatal(err)
		}
		if owned := d.ManagedFields[0]; owned.Manager != "reporter" || owned.FieldsV1.String() != `{"f:status":{"f:replicas":{}}}` {
			t.Errorf("%s owns %s", owned.Manager, owned.FieldsV1)
		}
	})
}

func TestSystemPriorityClassesStay(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: mine}}`)
		classes := c.Client.SchedulingV1().PriorityClasses()
		if err := classes.Delete(t.Context(), "system-node-critical", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("deleting one: %v", err)
		}
		if err := classes.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Fatal(err)
		}
		if left, err := classes.List(t.Context(), metav1.ListOptions{}); err != nil || len(left.Items) != 2 {
			t.Errorf("left %v (%v)", left, err)
		}
	})
}

func TestGatedFieldsAreDroppedWithAWarning(t *testing.T) {
	runAs(t, features.MustNew("1.34"), func(t *testing.T, c *clustertest.Cluster) {
		manifest := object("Pod", `spec: {hostnameOverride: h, volumes: [{name: v, image: {reference: i}}],
			containers: [{name: a, image: i, volumeMounts: [{name: v, mountPath: /v}]}]}`)
		result := c.Client.CoreV1().RESTClient().Post().Namespace("default").Resource("pods").
			SetHeader("Content-Type", "application/yaml").Body([]byte("---\n" + manifest)).Do(t.Context())
		var stored corev1.Pod
		if err := result.Into(&stored); err != nil {
			t.Fatal(err)
		}
		if spec := stored.Spec; spec.HostnameOverride != nil || len(spec.Volumes)+len(spec.Containers[0].VolumeMounts) > 0 {
			t.Errorf("stored %v", spec)
		}
		if warnings := result.Warnings(); len(warnings) != 2 || !strings.HasPrefix(warnings[0].Text, "spec.hostnameOverride: dropped") {
			t.Errorf("warned %v", warnings)
		}
	})
}
