package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

func runtimeID(status corev1.ContainerStatus) string {
	return strings.TrimPrefix(status.ContainerID, "containerd://")
}

func killedContainer(t *testing.T, c testNamespace) {
	c.create(podOf("web", "initContainers: [{name: first, image: $IMAGE, command: ['true']}]", webServer))
	before := c.ready("web")
	c.shell(`ctr --namespace k8s.io tasks kill --signal KILL "$1"`, runtimeID(before.Status.ContainerStatuses[0]))
	expect(t, "the exit code", c.awaitMain("web", readyAfter(1)).LastTerminationState.Terminated.ExitCode, 137)
	expect(t, "the address", c.ready("web").Status.PodIP, before.Status.PodIP)

	sandbox := c.shell(`ctr --namespace k8s.io containers list `+
		`--quiet "labels.\"io.kubernetes.pod.uid\"==$1,labels.\"io.cri-containerd.kind\"==sandbox"`, string(before.UID))
	c.shell(`ctr --namespace k8s.io tasks kill --signal KILL "$1"`, sandbox)
	c.awaitMain("web", readyAfter(2))
	after := c.ready("web")
	expect(t, "runs of the init container before the one in the new sandbox",
		after.Status.InitContainerStatuses[0].RestartCount, 1)
	answer, err := c.get(after.Status.PodIP + ":8080")
	must(t, err)
	expect(t, "the answer", answer, "web")
}

func failedLiveness(t *testing.T, c testNamespace) {
	c.create(podOf("sick", "", sh("touch /tmp/up /tmp/well"+idle)+`, startupProbe: {exec: {command: [cat, /tmp/up]}},
	  livenessProbe: {exec: {command: [cat, /tmp/well]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 2}`))
	c.create(podOf("hung", "", "livenessProbe: {exec: {command: [sleep, '60']}, periodSeconds: 1, failureThreshold: 1}"))
	expectText(t, "the event", c.AwaitEvent("hung", "Killing").Message, "failed liveness probe")
	c.ready("sick")
	c.in("sick", "rm /tmp/well")
	c.awaitMain("sick", readyAfter(1))
	expectText(t, "the event", c.AwaitEvent("sick", "Killing").Message, "failed liveness probe")
	expectText(t, "the event", c.AwaitEvent("sick", "Unhealthy").Message, "probe failed", "No such file")
}

func crashLoop(t *testing.T, c testNamespace) {
	c.create(podOf("crash", "", sh("echo no database; exit 3")+", terminationMessagePolicy: FallbackToLogsOnError"))
	status := c.awaitMain("crash", func(s corev1.ContainerStatus) bool {
		return waitsFor("CrashLoopBackOff")(s) && s.RestartCount == 2
	})
	expectText(t, "the back-off", status.State.Waiting.Message, "back-off 20s")
	expect(t, "the termination message", status.LastTerminationState.Terminated.Message, "no database\n")
	c.awaitWhy("crash", "exited with code 3")
}

func (c testNamespace) awaitWhy(pod, text string) {
	c.t.Helper()
	until(c.t, "why said "+text, func(context.Context) bool {
		why, _ := c.Shell(`setpoint why --namespace "$1" "pod/$2"`, c.Namespace, pod)
		return strings.Contains(why, text)
	})
}

func badHooks(t *testing.T, c testNamespace) {
	c.create(podOf("fails", "", "lifecycle: {postStart: {exec: {"+sh("echo boo; exit 1")+"}}}"),
		podOf("hangs", "", "lifecycle: {postStart: {exec: {command: [sleep, '86400']}}}"))
	c.awaitWhy("fails", "by its hook: PostStartHook failed: exit code 1: boo")
	c.awaitWhy("hangs", "until the postStart hook of its container main returns")
	expect(t, "the phase", clustertest.Get[*corev1.Pod](c, "hangs").Status.Phase, corev1.PodPending)
	c.kubectl("delete pods fails hangs")
}

func jobExitCodes(t *testing.T, c testNamespace) {
	job := func(name, spec, script string) string {
		return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s,
		  template: {spec: {restartPolicy: Never, containers: [{name: main, image: $IMAGE, %s}]}}}}`, name, spec, sh(script))
	}
	c.create(
		job("indexed", "completionMode: Indexed, completions: 3, parallelism: 3, backoffLimitPerIndex: 0",
			"exit $$((JOB_COMPLETION_INDEX % 2))"),
		job("fatal", "podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [42]}}]}",
			"echo -n bad input >/dev/termination-log; exit 42"))
	ended := func(job *batchv1.Job) bool {
		return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Type == batchv1.JobFailed
		})
	}
	indexed := clustertest.Await(c, "indexed", ended).Status
	expect(t, "the indexes", indexed.CompletedIndexes+" and "+*indexed.FailedIndexes, "0,2 and 1")
	expect(t, "the reason", clustertest.Await(c, "fatal", ended).Status.Conditions[0].Reason,
		batchv1.JobReasonPodFailurePolicy)
	exit := clustertest.AwaitCount[*corev1.Pod](c, "job-name=fatal", 1)[0].Status.ContainerStatuses[0].State.Terminated
	expect(t, "the exit", fmt.Sprint(exit.ExitCode, " ", exit.Message), "42 bad input")
}

func startAndStopOrder(t *testing.T, c testNamespace) {
	logFile := c.Dir + "/" + c.Namespace
	const mount = "image: $IMAGE, volumeMounts: [{name: diary, mountPath: /diary}]"
	stays := func(name string) string {
		return sh(fmt.Sprintf("trap 'echo %s stops >>/diary; exit 0' TERM; echo %[1]s >>/diary; sleep 86400 & wait", name))
	}
	sidecar := func(name string) string {
		return fmt.Sprintf(`{name: %s, restartPolicy: Always, %s, %s,
		  startupProbe: {exec: {command: [grep, %[1]s, /diary]}, timeoutSeconds: 30}}`, name, mount, stays(name))
	}
	c.create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: order},
	  spec: {volumes: [{name: diary, hostPath: {path: %s, type: FileOrCreate}}],
	  initContainers: [%s, {name: init, %s, %s}, %s],
	  containers: [{name: main, %[3]s, %[6]s, lifecycle: {
	    postStart: {exec: {%s}}, preStop: {exec: {%s}}}}, {name: last, %[3]s, %[9]s}]}}`,
		logFile, sidecar("outer"), mount, sh("echo init >>/diary"), sidecar("inner"), stays("main"),
		sh("until grep main /diary; do usleep 1000; done; echo postStart >>/diary"), sh("echo preStop >>/diary"),
		sh("echo last >>/diary"+idle)))
	c.ready("order")
	c.awaitIn("order", "tail -1 /diary", "last")
	c.kubectl("delete pod order")
	expect(t, "the order", strings.ReplaceAll(c.shell(`cat "$1"`, logFile), "\n", ", "),
		"outer, init, inner, main, postStart, last, preStop, main stops, inner stops, outer stops")
}

func gracePeriod(t *testing.T, c testNamespace) {
	c.create(podOf("deaf", "terminationGracePeriodSeconds: 3600", "command: [sleep, '86400']"),
		podOf("late", "activeDeadlineSeconds: 3, terminationGracePeriodSeconds: 1", ""))
	c.ready("deaf")
	pod := clustertest.Edit(c, "deaf", func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/look"} })
	c.Delete(pod)
	c.AwaitEvent("deaf", "Killing")
	c.Delete(pod, *metav1.NewDeleteOptions(1))
	expect(t, "the exit code", c.finished("deaf").Status.ContainerStatuses[0].State.Terminated.ExitCode, 137)
	clustertest.Edit(c, "deaf", func(pod *corev1.Pod) { pod.Finalizers = nil })
	clustertest.AwaitGone[*corev1.Pod](c, "deaf")
	c.awaitNoTraceOf(pod)
	expect(t, "the reason", c.finished("late").Status.Reason, "DeadlineExceeded")
}

// awaitNoTraceOf looks in the runtime, the node's folder and the mounts.
func (m machine) awaitNoTraceOf(pod *corev1.Pod) {
	m.t.Helper()
	until(m.t, "all of the Pod "+pod.Name+" was removed", func(context.Context) bool {
		return m.shell(`ctr --namespace k8s.io containers list --quiet "labels.\"io.kubernetes.pod.uid\"==$1"
			(ls /var/lib/setpoint/node/pods; cat /proc/mounts) | grep "$1" || true`, string(pod.UID)) == ""
	})
}

func withImage(name, image, spec, container string) string {
	return strings.Replace(podOf(name, spec, container), "$IMAGE", `"`+image+`"`, 1)
}

func pulls(t *testing.T, c testNamespace) {
	c.kubectl(`create secret docker-registry login --docker-server localhost:5000 --docker-username "$1" `+
		`--docker-password "$2"`, machinetest.User, machinetest.Password)
	c.create(withImage("trusted", machinetest.PrivateImage, "imagePullSecrets: [{name: missing}, {name: login}]", ""),
		withImage("stranger", machinetest.PrivateImage, "imagePullSecrets: [{name: lgoin}]", "imagePullPolicy: Always"),
		withImage("never", "localhost:5000/absent:1", "", "imagePullPolicy: Never"),
		withImage("misspelt", "localhost:5000/UPPER", "", ""))
	c.ready("trusted")
	c.awaitMain("never", waitsFor("ErrImageNeverPull"))
	c.awaitMain("misspelt", waitsFor("InvalidImageName"))
	// The rest differs by runtime.
	expectText(t, "the back-off", c.awaitMain("stranger", waitsFor("ImagePullBackOff")).State.Waiting.Message,
		"private:1", "authoriz")
	c.awaitWhy("stranger", `secret "lgoin" not found`)
	for restarts, name := range []string{"stranger", "trusted"} {
		c.kubectl(`set image "pod/$1" "main=$2"`, name, machinetest.OtherImage)
		expect(t, "the image", c.awaitMain(name, readyAfter(int32(restarts))).Image, machinetest.OtherImage)
	}
}

func limitsAndSecurity(t *testing.T, c testNamespace) {
	c.create(podOf("greedy", "restartPolicy: Never", "command: [tail, /dev/zero], resources: {limits: {memory: 16Mi}}"),
		podOf("root", "securityContext: {runAsNonRoot: true}", ""),
		podOf("confined",
			`volumes: [{name: v, emptyDir: {}}], securityContext: {runAsUser: 1000, runAsGroup: 2000, fsGroup: 3000,
		  seccompProfile: {type: RuntimeDefault}, sysctls: [{name: net.ipv4.tcp_keepalive_time, value: "77"},
		    {name: net.ipv4.tcp_notsent_lowat, value: "4242"}, {name: net.ipv4.tcp_slow_start_after_idle, value: "0"}]}`,
			`resources: {limits: {cpu: 200m, memory: 64Mi}, requests: {cpu: 10m}}, volumeMounts: [{name: v, mountPath: /v}],
		  securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`))
	expect(t, "the end", c.finished("greedy").Status.ContainerStatuses[0].State.Terminated.Reason, "OOMKilled")
	expectText(t, "the refusal", c.awaitMain("root", waitsFor("CreateContainerConfigError")).State.Waiting.Message,
		"will run as root")
	c.ready("confined")
	expectText(t, "the process",
		c.in("confined", "id; cat /proc/1/status; touch /tmp/x /v/x; stat -c 'group %g' /v/x; sysctl net.ipv4"),
		"uid=1000 gid=2000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "/tmp/x: Read-only", "group 3000",
		"keepalive_time = 77", "notsent_lowat = 4242", "after_idle = 0")

	const limits = `cd /sys/fs/cgroup; echo $(cat cpu/cpu.cfs_quota_us memory/memory.limit_in_bytes cpu.max ` +
		`memory.max 2>/dev/null | cut -d' ' -f1)`
	expect(t, "the limits", c.in("confined", limits), "20000 67108864")
	c.kubectl(`patch pod confined --subresource resize --patch ` +
		`'{"spec":{"containers":[{"name":"main","resources":{"limits":{"cpu":"300m","memory":"128Mi"}}}]}}'`)
	expect(t, "restarts", c.awaitMain("confined", func(s corev1.ContainerStatus) bool {
		return s.Resources.Limits.Cpu().MilliValue() == 300
	}).RestartCount, 0)
	expect(t, "the limits", c.in("confined", limits), "30000 134217728")
}

func unsupportedFields(t *testing.T, c testNamespace) {
	c.create(podOf("nfs", "volumes: [{name: v, nfs: {server: s, path: /}}], hostUsers: false", ""),
		podOf("huge", "nodeName: solo", "resources: {requests: {cpu: 1000}}"))
	expectText(t, "the event", c.AwaitEvent("nfs", "Unsupported").Message, "spec.volumes[0].nfs", "spec.hostUsers")
	c.awaitMain("nfs", waitsFor("CreateContainerConfigError"))
	c.awaitWhy("nfs", "spec.volumes[0].nfs")
	expect(t, "the reason", c.finished("huge").Status.Reason, "OutOfcpu")
	c.kubectl("delete pods nfs huge")
}

func environment(t *testing.T, c testNamespace) {
	c.create(podOf("env",
		"restartPolicy: Never, hostname: h, subdomain: s, hostAliases: [{ip: 192.0.2.1, hostnames: [elsewhere]}]",
		`command: [sh, -c, 'env; cat /etc/hosts; echo "$0"', 'argument $(BOTH)'], envFrom: [{prefix: C_,
		  configMapRef: {name: settings}}], env: [
		  {name: KEY, valueFrom: {secretKeyRef: {name: key, key: k}}}, {name: BOTH, value: "$(C_mode)+$(KEY)"},
		  {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]`),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: fast}}`)
	expect(t, "the message", c.awaitMain("env", waitsFor("CreateContainerConfigError")).State.Waiting.Message,
		`secret "key" not found`)
	c.create(`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {k: "a b"}}`)
	ip := c.finished("env").Status.PodIP
	expectText(t, "the output", c.kubectl("logs env"), "BOTH=fast+a b\n", "argument fast+a b", "IP="+ip+"\n",
		"KUBERNETES_SERVICE_HOST=10.96.0.1\n", "HOSTNAME=h\n",
		ip+"\th.s."+c.Namespace+".svc.cluster.local\th\n", "192.0.2.1\telsewhere\n")
}

func autoscaling(t *testing.T, c testNamespace) {
	c.create(deploymentOf("busy", 1, "terminationGracePeriodSeconds: 1",
		sh("while :; do :; done")+", resources: {requests: {cpu: 10m}, limits: {cpu: 50m}}"))
	c.kubectl("autoscale deployment busy --max 3 --cpu 100%")
	clustertest.AwaitCount(c, "app=busy", 3, serving)
	expectText(t, "top", c.kubectl("top pods"), "busy-")
	expectText(t, "top", c.kubectl("top nodes"), "solo", "%")
	c.kubectl("delete deployment busy")
}
