package simulated_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/node/simulated/behaviour"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

// oneNode has no controller that would act on the node or its Pods.
var oneNode = clustertest.Options{Nodes: 1, Controllers: []string{"serviceaccount"}}

// setBehaviour applies settings such as "ready=false run-for=1s" as annotations. One without a value is removed.
func setBehaviour(obj metav1.Object, settings string) {
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	for setting := range strings.FieldsSeq(settings) {
		if name, value, given := strings.Cut(setting, "="); given {
			annotations[behaviour.Prefix+name] = value
		} else {
			delete(annotations, behaviour.Prefix+name)
		}
	}
	obj.SetAnnotations(annotations)
}

func annotate[T control.Object](c *clustertest.Cluster, name, settings string) {
	clustertest.Edit(c, name, func(obj T) { setBehaviour(obj, settings) })
	c.Advance(0)
}

// createPodWith is createPod with behaviour settings.
func createPodWith(c *clustertest.Cluster, name, settings string, spec ...string) {
	var annotations []string
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		annotations = append(annotations, fmt.Sprintf("%s%s: %q", behaviour.Prefix, name, value))
	}
	c.Create(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: {nodeName: node-1, %s}}`,
		name, strings.Join(annotations, ", "), strings.Join(spec, ", ")))
	c.Advance(0)
}

func expectEvents(t *testing.T, c *clustertest.Cluster, name string, wanted ...string) {
	t.Helper()
	recorded := c.Events(name)
	for _, want := range wanted {
		if !slices.ContainsFunc(recorded, func(event string) bool { return strings.HasPrefix(event, want) }) {
			t.Errorf("no event %q among %q", want, recorded)
		}
	}
}

// A moment is a number of seconds after a Pod's creation, what is done then, and what must follow.
type moment struct {
	second int
	do     string // settings, "delete" or "image"
	want   string
}

const (
	never     = "restartPolicy: Never"
	onFailure = "restartPolicy: OnFailure"
	setup     = "initContainers: [{name: setup, image: busybox}]"
	sidecars  = "initContainers: [{name: a, image: envoy, restartPolicy: Always}, {name: b, image: envoy, " +
		"restartPolicy: Always}]"
	up = "Running Ready web=ready"
)

var timelines = []struct {
	name, settings string
	spec           []string
	moments        []moment
	events         []string
}{
	{
		name:     "slow-start",
		settings: "start-delay=5s",
		moments:  []moment{{4, "", "Pending web=ContainerCreating"}, {5, "", up}},
	},
	{name: "slow-after-init", settings: "start-delay=5s run-for.setup=3s", spec: []string{setup}, moments: []moment{
		{2, "", "Pending setup=started web=PodInitializing"},
		{7, "", "Pending setup=Completed web=PodInitializing"},
		{8, "", "Running Ready setup=Completed web=ready"},
	}},
	{name: "slow-stop", settings: "stop-delay=5s", moments: []moment{
		{1, "delete", up}, {2, "ready=false", "Running web=started"}, {5, "", "Running web=started"}, {6, "", "gone"},
	}, events: []string{"Killing: Stopping container web"}},
	{name: "killed", settings: "stop-delay=1h",
		spec: []string{"terminationGracePeriodSeconds: 7", "activeDeadlineSeconds: 2"}, moments: []moment{
			{8, "", up}, {9, "", "FailedDeadlineExceeded web=Error(137)"},
		}},
	{name: "grace", settings: "stop-delay=1h", moments: []moment{{0, "delete", up}, {29, "", up}, {30, "", "gone"}}},
	{name: "unready", settings: "ready=false", moments: []moment{
		{0, "", "Running web=started"}, {1, "ready", up}, {2, "ready=false", "Running web=started"},
		{3, "ready.web=true", up},
	}, events: []string{"Unhealthy: Readiness probe failed"}},
	{name: "no-image", settings: "pull=fail", moments: []moment{
		{9, "", "Pending web=ErrImagePull"}, {10, "", "Pending web=ImagePullBackOff"}, {11, "pull", up},
		{12, "pull=fail", up}, {13, "image", "Running web=ErrImagePull"}, {14, "pull=succeed", up + "*1"},
	}, events: []string{`Failed: Failed to pull image "nginx"`, `BackOff: Back-off pulling image "nginx"`}},
	{name: "crashing", settings: "crash-loop=true", moments: []moment{
		{9, "", "Running web=CrashLoopBackOff*1"}, {10, "", "Running web=CrashLoopBackOff*2"},
		{29, "", "Running web=CrashLoopBackOff*2"}, {30, "", "Running web=CrashLoopBackOff*3"},
		{69, "crash-loop", "Running web=CrashLoopBackOff*3"}, {70, "", up + "*4"},
	}, events: []string{"BackOff: Back-off restarting failed container web in pod crashing_default("}},
	{
		name:     "fixed-by-image",
		settings: "crash-loop=true",
		moments:  []moment{{1, "crash-loop", "Running web=CrashLoopBackOff*1"}, {2, "image", up + "*2"}},
	},
	{name: "crashing-deleted", settings: "crash-loop=true stop-delay=1h", moments: []moment{{1, "delete", "gone"}}},
	{
		name:     "task",
		settings: "run-for=3s",
		spec:     []string{onFailure},
		moments:  []moment{{2, "", up}, {3, "", "Succeeded web=Completed"}},
	},
	{name: "retried", settings: "exit-code=2", spec: []string{onFailure}, moments: []moment{
		{1, "", up + "*1"}, {2, "exit-code=0", "Running web=CrashLoopBackOff*1"}, {13, "", "Succeeded web=Completed*2"},
	}},
	{name: "ended-by-hand", settings: "run-for=forever exit-code=42", spec: []string{never}, moments: []moment{
		{20, "", up}, {21, "run-for=0s", "Failed web=Error(42)"},
	}},
	{name: "init-crashing", settings: "crash-loop.setup=true", spec: []string{setup}, moments: []moment{
		{1, "crash-loop.setup", "Pending setup=CrashLoopBackOff*1 web=PodInitializing"},
		{10, "", "Running Ready setup=Completed*2 web=ready"},
	}},
	{
		name:     "init-failed",
		settings: "exit-code.setup=3",
		spec:     []string{setup, never},
		moments:  []moment{{0, "", "Failed setup=Error(3) web=PodInitializing"}},
	},
	{name: "sidecars", settings: "run-for=2s stop-delay.a=3s stop-delay.b=4s", spec: []string{sidecars, never},
		moments: []moment{
			{5, "", "Running a=ready b=ready web=Completed"},
			{8, "", "Running a=ready b=Completed web=Completed"},
			{9, "", "Succeeded a=Completed b=Completed web=Completed"},
		}},
	{name: "never-started", settings: "start-delay=1h", spec: []string{"activeDeadlineSeconds: 3"}, moments: []moment{
		{3, "", "FailedDeadlineExceeded web=ContainerStatusUnknown(137)"},
	}},
	{name: "mistaken", settings: "ready=no redy=false ready.db=false run-for=-1s cpu=1e999999999",
		moments: []moment{{5, "", up}}, events: []string{
			`InvalidSimulation: The annotation simulate.setpoint.dev/ready is ignored: "no" is not "true" or "false"`,
			`InvalidSimulation: The annotation simulate.setpoint.dev/redy is ignored: a Pod takes only crash-loop, `,
			`InvalidSimulation: The annotation simulate.setpoint.dev/ready.db is ignored: the Pod has no container db`,
			`InvalidSimulation: The annotation simulate.setpoint.dev/run-for is ignored: "-1s" is not a duration`,
			`InvalidSimulation: The annotation simulate.setpoint.dev/cpu is ignored`,
		}},
}

func act(c *clustertest.Cluster, name, action string) {
	switch action {
	case "":
	case "delete":
		c.Delete(clustertest.Get[*corev1.Pod](c, name))
	case "image":
		clustertest.Edit(c, name, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "httpd" })
	default:
		annotate[*corev1.Pod](c, name, action)
	}
	c.Advance(0)
}

// The Pods share a node, and its kubelet is restarted every few seconds.
func TestPodsFollowTheirAnnotations(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		for _, pod := range timelines {
			createPodWith(c, pod.name, pod.settings, append([]string{web}, pod.spec...)...)
		}
		for second := range 71 {
			for _, pod := range timelines {
				if i := slices.IndexFunc(pod.moments, func(m moment) bool { return m.second == second }); i >= 0 {
					act(c, pod.name, pod.moments[i].do)
					expect(t, fmt.Sprintf("%s after %d s", pod.name, second), summary(c, pod.name), pod.moments[i].want)
				}
			}
			if second%7 == 4 {
				c.StopControllers()
				c.StartControllers()
			}
			c.Advance(time.Second)
		}
		for _, pod := range timelines {
			expectEvents(t, c, pod.name, pod.events...)
		}
	})
}

func TestAJobsPodSucceedsAfterASecond(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, oneNode, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(`{apiVersion: v1, kind: Pod, metadata: {name: task, ownerReferences: [{apiVersion: batch/v1,
		  kind: Job, name: j, uid: u, controller: true}]},
  spec: {nodeName: node-1, ` + web + `, ` + never + `}}`)
		expect(t, "at first", describe(c, "task"), up)
		c.Advance(time.Second)
		expect(t, "then", describe(c, "task"), "Succeeded web=Completed")
	})
}
