package resources_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/resources/check"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func runAs(t *testing.T, set features.Set, test func(t *testing.T, c *clustertest.Cluster)) {
	t.Helper()
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}, Features: set},
		func(t *testing.T, c *clustertest.Cluster) {
			c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}, automountServiceAccountToken: false}`)
			test(t, c)
		})
}

func statefulSet(podSpec, spec string) string {
	return `{apiVersion: apps/v1, kind: StatefulSet, metadata: {generateName: x-}, spec: {selector: {matchLabels: {a: b}},
	  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: i}], ` + podSpec + `}}, ` + spec + `}}`
}

func autoscaler(spec string) string {
	return `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {generateName: x-}, spec: {maxReplicas: 2,
	  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, ` + spec + `}}`
}

func projection(source string) string { return volume(`projected: {sources: [{` + source + `}]}`) }

func TestCreatesFollowTheVersion(t *testing.T) {
	const (
		rule     = `restartPolicyRules: [{action: %s, exitCodes: {operator: In, values: [1]}}]`
		external = `metrics: [{type: External, external: {metric: {name: a}, target: {type: Value, value: 1}}}]`
		first    = "spec.containers[0]."
		source   = "spec.volumes[0].projected.sources[0]."
	)
	// Before a version, and from it on, the answer is the fields that are refused, or a text that the object has, or
	// after a minus sign one that it lacks. A version that does not know a field at all refuses it as unknown.
	tests := []struct{ manifest, before, version, after string }{
		{volume(`image: {reference: "r:1"}`), `-"reference"`, "1.35", `"pullPolicy":"IfNotPresent","reference"`},
		{volume(`image: {}`), `-"volumes"`, "1.35", "spec.volumes[0].image.reference"},
		{pod(`hostnameOverride: a.b`), `-"a.b"`, "1.35", `"hostnameOverride":"a.b"`},
		{pod(`hostnameOverride: a, hostNetwork: true`), `-"hostnameOverride"`, "1.35", "spec.hostnameOverride"},
		{container(fmt.Sprintf(rule, "Restart")), `-"Restart"`, "1.35", first + "restartPolicy"},
		{container(`env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: k}}}]`),
			first + "env[0].valueFrom", "1.35", `"optional":false`},
		{container(`restartPolicy: Never, ` + fmt.Sprintf(rule, "Restart")), `-"Restart"`, "1.35", `"action":"Restart"`},
		{container(`env: [{name: "a b"}]`), first + "env[0].name", "1.32", `"a b"`},
		{container(`lifecycle: {preStop: {sleep: {seconds: 0}}}`), first + "lifecycle.preStop.sleep", "1.33", `"sleep"`},
		{container(`securityContext: {procMount: Unmasked}`), `"procMount":"Default"`, "1.33", first + "securityContext.procMount"},
		{pod(`hostUsers: false`), `-"hostUsers"`, "1.33", `"hostUsers":false`},
		{pod(`dnsConfig: {searches: [_a.b]}`), "spec.dnsConfig.searches[0]", "1.33", `"_a.b"`},
		{pod(`dnsConfig: {nameservers: [010.0.0.1]}`), `"010.0.0.1"`, "1.36", "spec.dnsConfig.nameservers[0]"},
		{pod(`resources: {limits: {cpu: 1}}`), `"BestEffort"`, "1.34", `"requests":{"cpu":"1"}`},
		{object("Pod", `spec: {resources: {requests: {cpu: 3}}, containers: [{name: a, image: i, resources: {limits: {cpu: 2}}}]}`),
			`-"limits":{"cpu":"3"}`, "1.37", `"limits":{"cpu":"3"}`},
		{pod(``), `-"generation"`, "1.33", `"generation":1`},
		{projection(`clusterTrustBundle: {signerName: a.b/c, path: p}`), `"sources":[{}]`, "1.37", `"a.b/c"`},
		{projection(`clusterTrustBundle: {name: a, labelSelector: {}, path: p}`),
			`"sources":[{}]`, "1.37", source + "clusterTrustBundle.labelSelector"},
		{projection(`podCertificate: {signerName: a.b/c, keyType: RSA1024, keyPath: k}`),
			`"sources":[{}]`, "1.37", source + "podCertificate.keyType"},
		{statefulSet(``, ``), `-"maxUnavailable"`, "1.37", `"maxUnavailable":1`},
		{statefulSet(``, `updateStrategy: {rollingUpdate: {maxUnavailable: 0%}}`),
			`-"maxUnavailable"`, "1.37", "spec.updateStrategy.rollingUpdate.maxUnavailable"},
		{statefulSet(`dnsPolicy: x`, ``), `"dnsPolicy":"x"`, "1.34", "spec.template.spec.dnsPolicy"},
		{autoscaler(`behavior: {scaleUp: {tolerance: 0.2}}`), `-"tolerance"`, "1.35", `"tolerance":"200m"`},
		{autoscaler(`minReplicas: 0, ` + external), "spec.minReplicas", "1.37", `"minReplicas":0`},
		{autoscaler(``), `-"generation"`, "1.37", `"generation":1`},
		{inGroup("storage", "CSIDriver", `spec: {serviceAccountTokenInSecrets: true}`),
			`-"serviceAccountTokenInSecrets"`, "1.35", "spec.serviceAccountTokenInSecrets"},
		{object("Node", `status: {declaredFeatures: [B, A]}`), `-"declaredFeatures"`, "1.36", "status.declaredFeatures[1]"},
	}
	for i, version := range features.Versions() {
		runAs(t, features.MustNew(version), func(t *testing.T, c *clustertest.Cluster) {
			for _, test := range tests {
				if i >= slices.Index(features.Versions(), test.version) {
					expectAnswer(t, c, version, test.manifest, test.after)
				} else if _, err := c.TryCreate(test.manifest); !strings.Contains(refused(err), "unknown field") {
					expectAnswer(t, c, version, test.manifest, test.before)
				}
			}
		})
	}
}

// expectAnswer takes a wanted answer as TestCreatesFollowTheVersion has them.
func expectAnswer(t *testing.T, c *clustertest.Cluster, version, manifest, want string) {
	t.Helper()
	created, err := c.TryCreate(manifest)
	got := refused(err)
	matches := got == want
	if err == nil {
		created.SetManagedFields(nil)
		text, _ := created.MarshalJSON() // it came as JSON
		sought, lacks := strings.CutPrefix(want, "-")
		got, matches = string(text), strings.Contains(string(text), sought) != lacks
	}
	if !matches {
		t.Errorf("%s: %s\ngot %s, want %s", version, manifest, got, want)
	}
}

func TestTheNewestFieldsAreValidated(t *testing.T) {
	t.Setenv(features.IgnoreVariable, "*") // some of these gates also stand for kinds that are not served
	var gates []string
	for _, gate := range []features.Feature{
		features.TaintTolerationComparisonOperators, features.ContainerStopSignals, features.EmptyDirVolumeMode,
		features.VolumeBindMountOptions, features.AtomicWriteVolumeUserFields, features.EvictionRequestAPI,
		features.GenericWorkload, features.WorkloadWithJob, features.StatefulSetRecreateStrategy,
		features.CoordinatedLeaderElection, features.CrossNamespaceVolumeDataSource, features.GRPCContainerProbeTLS,
	} {
		gates = append(gates, string(gate)+"=true")
	}
	runAs(t, features.MustNew("1.37", gates...), func(t *testing.T, c *clustertest.Cluster) {
		for _, test := range [][2]string{
			{pod(`tolerations: [{key: a, operator: Gt, value: "-5"}]`), `"Gt"`},
			{pod(`tolerations: [{key: a, operator: Lt, value: "05"}]`), "spec.tolerations[0].value"},
			{pod(`initContainers: [{name: b, image: i, restartPolicy: Always,
			  restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: NotIn, values: [0]}}]}]`), `"NotIn"`},
			{container(`lifecycle: {stopSignal: SIGHUP}`), "spec.containers[0].lifecycle.stopSignal"},
			{container(`livenessProbe: {grpc: {port: 1, mode: x}}`), "spec.containers[0].livenessProbe.grpc.mode"},
			{container(`volumeMounts: [{name: v, mountPath: /v, bindMountOptions: [nodev, ro]}]`),
				"spec.containers[0].volumeMounts[0].bindMountOptions[1]"},
			{volume(`emptyDir: {mode: 1024}`), "spec.volumes[0].emptyDir.mode"},
			{volume(`secret: {secretName: s, defaultUser: -1}`), "spec.volumes[0].secret.defaultUser"},
			{pod(`schedulingGroup: {}`), "spec.schedulingGroup.podGroupName"},
			{pod(`evictionResponders: [{name: a.k8s.io/b}]`), "spec.evictionResponders[0].name spec.evictionResponders[0].priority"},
			{job(`scheduling: {schedulingPolicy: {basic: {}, gang: {}}}`), "spec.scheduling.schedulingPolicy"},
			{statefulSet(``, `updateStrategy: {type: Recreate}`), `"Recreate"`},
			{inGroup("coordination", "Lease", `spec: {preferredHolder: a}`), "spec.preferredHolder"},
			{object("PersistentVolumeClaim", `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}},
			  dataSourceRef: {kind: PersistentVolumeClaim, name: a, namespace: b}}`), `"namespace":"b"`},
		} {
			expectAnswer(t, c, "alpha", test[0], test[1])
		}
	})
}

func TestOnlySomeKindsTakePlainFinalizers(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for kind, want := range map[string]string{
			`v1, kind: ConfigMap`:                            "metadata.finalizers[0]",
			`coordination.k8s.io/v1, kind: Lease`:            `"a.b"`,
			`policy/v1, kind: PodDisruptionBudget`:           `"a.b"`,
			`node.k8s.io/v1, kind: RuntimeClass, handler: a`: `"a.b"`,
		} {
			expectAnswer(t, c, "default", `{apiVersion: `+kind+`, metadata: {name: a, finalizers: [a.b]}}`, want)
		}
	})
}

func TestAnUpdateIsExcusedOnlyTheFaultsThatAreStored(t *testing.T) {
	validate := check.Rules(func(at check.Field, addresses []string) {
		for at, address := range check.Each(at.Child("ips"), addresses) {
			at.IP(address)
		}
	})
	errs := check.Ratchet(validate, []string{"010.0.0.1", "010.0.0.3"}, []string{"010.0.0.1", "010.0.0.2"}, features.Set{})
	if len(errs) != 1 || errs[0].Field != "ips[1]" {
		t.Errorf("got %v, want only the changed address refused", errs)
	}
}

func TestResizesFollowTheVersion(t *testing.T) {
	one := resource.MustParse("1")
	edits := []struct {
		name  string
		edit  func(*corev1.PodSpec)
		since string // the first version that accepts it
	}{
		{"cpu", func(s *corev1.PodSpec) { s.Containers[0].Resources.Requests["cpu"] = one }, "1.33"},
		{"less memory", func(s *corev1.PodSpec) { s.Containers[0].Resources.Limits["memory"] = resource.MustParse("1Gi") }, "1.34"},
		{"init container", func(s *corev1.PodSpec) { s.InitContainers[0].Resources.Requests["cpu"] = one }, "1.36"},
		{"whole Pod", func(s *corev1.PodSpec) {
			s.Resources = &corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("4")}}
		}, "1.36"},
		{"policy", func(s *corev1.PodSpec) {
			s.Containers[0].ResizePolicy = []corev1.ContainerResizePolicy{{ResourceName: "cpu", RestartPolicy: corev1.NotRequired}}
		}, "never"},
	}
	const size = `image: i, resources: {requests: {cpu: 2, memory: 1Gi}, limits: {memory: 2Gi}}`
	for i, version := range features.Versions() {
		runAs(t, features.MustNew(version), func(t *testing.T, c *clustertest.Cluster) {
			for _, e := range edits {
				name := c.Create(object("Pod", `spec: {containers: [{name: a, `+size+`}], initContainers: [{name: b, `+size+`}]}`)).GetName()
				before := clustertest.Get[*corev1.Pod](c, name)
				_, err := clustertest.TryEdit(c, name, "resize", func(p *corev1.Pod) { e.edit(&p.Spec) })
				changed := clustertest.Get[*corev1.Pod](c, name).Generation != before.Generation
				if since := slices.Index(features.Versions(), e.since); changed != (since >= 0 && i >= since) {
					t.Errorf("%s, %s: changed is %t (%v)", version, e.name, changed, err)
				}
			}
		})
	}
}

func TestAContainerRestartsByItsOwnRules(t *testing.T) {
	const rule = `restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]`
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		for code, want := range map[int32]string{42: "", 1: "status.containerStatuses[0].state"} {
			name := c.Create(container(`restartPolicy: Never, ` + rule)).GetName()
			enter := func(state corev1.ContainerState) error {
				_, err := clustertest.TryEdit(c, name, "status", func(p *corev1.Pod) {
					p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "a", State: state}}
				})
				return err
			}
			wantRefused(t, "the exit", enter(corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}}), "")
			wantRefused(t, fmt.Sprint("a restart after ", code), enter(corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}), want)
		}
	})
}

func TestASuspendedJobCanBePlacedAndSized(t *testing.T) {
	place := func(j *batchv1.Job) { j.Spec.Template.Spec.NodeSelector = map[string]string{"at": j.ResourceVersion} }
	size := func(j *batchv1.Job) {
		j.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse(j.ResourceVersion)}
	}
	image := func(j *batchv1.Job) { j.Spec.Template.Spec.Containers[0].Image = "other" }
	// Each answer has a letter for placing, sizing and a new image: when new, when it still has Pods, and when stopped.
	for version, want := range map[string]string{"1.35": "ynn nnn nnn", "1.36": "yyn nnn yyn"} {
		runAs(t, features.MustNew(version), func(t *testing.T, c *clustertest.Cluster) {
			name, started := c.Create(job(`suspend: true`)).GetName(), new(metav1.Now())
			suspended := []batchv1.JobCondition{{Type: batchv1.JobSuspended, Status: corev1.ConditionTrue}}
			var got []string
			for _, status := range []batchv1.JobStatus{
				{}, {StartTime: started, Conditions: suspended, Active: 1}, {StartTime: started, Conditions: suspended},
			} {
				clustertest.EditStatus(c, name, func(j *batchv1.Job) { j.Status = status })
				answers := ""
				for _, edit := range []func(*batchv1.Job){place, size, image} {
					_, err := clustertest.TryEdit(c, name, "", edit)
					answers += map[bool]string{true: "y", false: "n"}[err == nil]
				}
				got = append(got, answers)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s: got %v, want %s", version, got, want)
			}
		})
	}
}

func TestAReviewSaysWhichSelectorItCannotRead(t *testing.T) {
	run(t, func(t *testing.T, c *clustertest.Cluster) {
		review := func(selector string) string {
			return `{apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: "system:node:a",
			  groups: ["system:nodes"], resourceAttributes: {verb: list, resource: pods, ` + selector + `}}}`
		}
		for selector, want := range map[string]string{
			`fieldSelector: {rawSelector: spec.nodeName=a}`:                                    `"allowed":true`,
			`fieldSelector: {requirements: [{key: spec.nodeName, operator: In, values: [a]}]}`: `"allowed":true`,
			`fieldSelector: {rawSelector: spec.nodeName=b}`:                                    `"allowed":false`,
			`fieldSelector: {rawSelector: a}`:                                                  `fieldSelector ignored`,
			`labelSelector: {rawSelector: a b c}`:                                              `labelSelector ignored`,
		} {
			expectAnswer(t, c, "default", review(selector), want)
		}
	})
}
