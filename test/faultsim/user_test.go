package faultsim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/node/simulated"
)

// A workload is what the user has asked for. Its Pods have its name as the label app.
type workload struct {
	resource, name string
	// For a Job, replicas is its completions.
	replicas           int
	surge, unavailable int
	version            int
	// The Pods of a broken workload never become ready. Of a large one, only two fit on a node.
	broken, large bool
	// extra is more of the spec.
	extra string

	deleted bool
	// ceiling is the most Pods that may run, and floor the fewest that must be ready. They cover every earlier spec
	// that a lagging controller may still act on.
	ceiling, floor int
}

func (w *workload) path() string {
	group := "apps"
	if w.resource == "jobs" {
		group = "batch"
	}
	return "/apis/" + group + "/v1/namespaces/default/" + w.resource
}

func (w *workload) template() string {
	memory, restart := "1Mi", "Always"
	if w.large {
		memory = "50Gi"
	}
	annotations := fmt.Sprintf(`"simulate.setpoint.dev/start-delay": "%ds", "simulate.setpoint.dev/ready": "%t"`,
		w.version%3, !w.broken)
	if w.resource == "jobs" {
		restart, annotations = "Never", `"simulate.setpoint.dev/run-for": "4s"`
	}
	return fmt.Sprintf(`{"metadata": {"labels": {"app": %q}, "annotations": {%s}},
		"spec": {"restartPolicy": %q, "automountServiceAccountToken": false,
		"tolerations": [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute",
		"tolerationSeconds": 5}],
		"containers": [{"name": "c", "image": "app:%d", "resources": {"requests": {"memory": %q}}}]}}`, w.name,
		annotations, restart, w.version, memory)
}

func (w *workload) manifest() string {
	selected := fmt.Sprintf(`"selector": {"matchLabels": {"app": %q}}`, w.name)
	replicated := fmt.Sprintf(`%s, "replicas": %d`, selected, w.replicas)
	spec := map[string]string{
		"deployments": fmt.Sprintf(`%s, "strategy": {"rollingUpdate": {"maxSurge": %d, "maxUnavailable": %d}}`,
			replicated, w.surge, w.unavailable),
		"replicasets":  replicated,
		"statefulsets": replicated,
		"daemonsets":   selected,
		"jobs":         fmt.Sprintf(`"completions": %d, "parallelism": 2, "backoffLimit": 100`, w.replicas),
	}[w.resource]
	return fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {%s%s, "template": %s}}`, w.name, spec, w.extra, w.template())
}

// A user creates, changes and deletes workloads, and breaks Pods and nodes.
type user struct {
	t         *testing.T
	client    rest.Interface
	model     *model
	random    *rand.Rand
	workloads []*workload
	// victim is the one node that may fail, so that the rest always have room.
	victim string
}

func newUser(t *testing.T, config *rest.Config, w *model, random *rand.Rand) *user {
	return &user{
		t:      t,
		client: kubernetes.NewForConfigOrDie(config).Discovery().RESTClient(),
		model:  w,
		random: random,
		victim: fmt.Sprint("node-", 1+random.IntN(nodes)),
	}
}

func pick[T any](u *user, choices ...T) T { return choices[u.random.IntN(len(choices))] }

func (u *user) do(request *rest.Request) (done bool) {
	err := request.Do(u.t.Context()).Error()
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsAlreadyExists(err) {
		u.t.Error(err)
	}
	return err == nil
}

func (u *user) create(path, manifest string) bool {
	return u.do(u.client.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(manifest)))
}

func (u *user) patch(path, name, patch string) {
	u.do(u.client.Patch(types.MergePatchType).AbsPath(path, name).Body([]byte(patch)))
}

func (u *user) begin() {
	u.create("/api/v1/namespaces/default/serviceaccounts", `{"metadata": {"name": "default"}}`)
	u.add()
	if u.random.IntN(3) > 0 { // Otherwise the faults begin while it is being created.
		sleep(5 * time.Second)
	}
}

func (u *user) add() {
	w := &workload{
		resource: pick(u, "deployments", "deployments", "deployments", "replicasets", "replicasets", "jobs", "jobs",
			"statefulsets", "daemonsets"),
		name: string(rune('a' + len(u.workloads))), replicas: 2 + u.random.IntN(3), unavailable: 1,
	}
	switch w.resource {
	case "deployments":
		w.surge = u.random.IntN(3)
		w.unavailable = max(u.random.IntN(2), 1-w.surge)
	case "replicasets":
		w.large, w.unavailable = len(u.workloads) == 0, 0
		if w.large {
			w.replicas += 3
		}
	case "statefulsets":
		w.extra = pick(u, "", `, "podManagementPolicy": "Parallel"`)
	case "daemonsets":
		w.replicas = nodes
	case "jobs":
		w.extra = pick(u, "", `, "completionMode": "Indexed"`) + pick(u, "", `, "podReplacementPolicy": "Failed"`)
	}
	w.ceiling, w.floor = w.replicas+w.surge, w.replicas-w.unavailable
	if w.resource == "jobs" {
		w.ceiling, w.floor = 2, 0
	}
	u.workloads = append(u.workloads, w)
	u.model.expect(*w, "creates")
	u.create(w.path(), w.manifest())
}

func (u *user) act() {
	for range 3 + u.random.IntN(4) {
		w := pick(u, u.workloads...)
		switch action := u.random.IntN(20); {
		case w.deleted || action < 2:
			u.add()
		case action < 9:
			u.roll(w, w.resource == "deployments" && u.random.IntN(4) == 0)
		case action < 12:
			u.scale(w)
		case action < 15:
			u.deletePod(w)
		case action < 18:
			u.delete(w, pick(u, metav1.DeletePropagationBackground, metav1.DeletePropagationForeground,
				metav1.DeletePropagationOrphan))
		default:
			u.breakNode()
		}
		sleep(time.Duration(u.random.IntN(16_000)) * time.Millisecond)
	}
}

// roll starts a rollout. For a kind that has no rollouts it makes another change.
func (u *user) roll(w *workload, broken bool) {
	switch w.resource {
	case "replicasets":
		u.scale(w)
	case "jobs":
		u.add()
	default:
		w.version, w.broken = w.version+1, broken
		u.model.expect(*w, "rolls")
		u.patch(w.path(), w.name, `{"spec": {"template": `+w.template()+`}}`)
	}
}

func (u *user) scale(w *workload) {
	if w.resource == "jobs" || w.resource == "daemonsets" {
		u.deletePod(w)
		return
	}
	w.replicas = max(1, w.replicas+pick(u, -2, -1, 1, 2))
	w.ceiling, w.floor = max(w.ceiling, w.replicas+w.surge), min(w.floor, w.replicas-w.unavailable)
	u.model.expect(*w, "scales")
	u.patch(w.path(), w.name, fmt.Sprintf(`{"spec": {"replicas": %d}}`, w.replicas))
}

func (u *user) deletePod(w *workload) {
	if name := u.model.disruptPod(w.name, u.random.IntN(100)); name != "" {
		u.do(u.client.Delete().AbsPath("/api/v1/namespaces/default/pods", name))
	}
}

// delete deletes a workload. After an orphaning deletion it tries to create the workload again, which must adopt the
// Pods.
func (u *user) delete(w *workload, policy metav1.DeletionPropagation) {
	// A controller that adopts may see the orphans late, and create Pods of its own meanwhile, as upstream's does.
	w.deleted, w.floor = true, 0
	if policy == metav1.DeletePropagationOrphan && w.resource == "deployments" {
		w.ceiling = math.MaxInt / 2
	}
	u.model.expect(*w, "deletes with the policy "+string(policy))
	u.do(u.client.Delete().AbsPath(w.path(), w.name).Param("propagationPolicy", string(policy)))
	if policy != metav1.DeletePropagationOrphan || w.resource == "jobs" {
		return
	}
	sleep(time.Duration(u.random.IntN(8_000)) * time.Millisecond)
	if u.create(w.path(), w.manifest()) {
		w.deleted = false
		u.model.expect(*w, "creates again")
	}
}

func (u *user) breakNode() {
	u.model.disruptNode(u.victim)
	if u.random.IntN(2) == 0 {
		u.do(u.client.Delete().AbsPath("/api/v1/nodes", u.victim))
	} else {
		u.silence(true)
	}
}

func (u *user) silence(silent bool) {
	u.patch("/api/v1/nodes", u.victim, fmt.Sprintf(`{"metadata": {"annotations": {%q: "%t"}}}`, simulated.Silent, silent))
}

// finish undoes the changes with which the cluster could never converge.
func (u *user) finish() {
	if u.model.isSilent(u.victim) {
		sleep(time.Duration(u.random.IntN(60)) * time.Second)
		u.model.note("the node is heard again")
		u.silence(false)
	}
	for _, w := range u.workloads {
		if w.broken && !w.deleted {
			u.roll(w, false)
		}
	}
}
