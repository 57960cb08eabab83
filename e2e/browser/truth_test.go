package browser_test

import (
	"fmt"
	"strings"
	"testing"
)

func count(selector string) string {
	return fmt.Sprintf("document.querySelectorAll(%q).length", selector)
}

func TestLinesAndThePanelAgreeOnWhatIsWrong(t *testing.T) {
	t.Parallel()
	s := open(t, 1)
	const long = "a-name-that-is-far-too-long-for-its-column-to-hold"
	s.kubectl(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: fleets.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Fleet, plural: fleets}
  versions: [{name: v1, served: true, storage: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`+strings.Replace(workload("Deployment", long, "web:1", 3, ""), "spec: {containers: [{",
		"spec: {volumes: [{name: v, configMap: {name: absent}}], containers: [{volumeMounts: [{name: v, mountPath: /v}], ", 1),
		"apply", "-f", "-")
	s.kubectl(`{"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "ships"}, "status": {"conditions":
		[{"type": "Ready", "status": "False", "reason": "Aground", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}`,
		"create", "-f", "-")
	s.kubectl(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ship", "ownerReferences":
		[{"apiVersion": "example.com/v1", "kind": "Fleet", "name": "ships", "uid": %q, "controller": true}]},
		"spec": {"containers": [{"name": "a", "image": "a"}]}}`,
		s.kubectl("", "get", "fleet/ships", "-o=jsonpath={.metadata.uid}")), "create", "-f", "-")
	s.kubectl("", "create", "job", "once", "--image=a")

	s.see(line+"[data-state=Stuck]", "^Fleet ships .*Aground")
	s.await(count(line+`[data-state=Stuck][aria-level="4"]`) + " === 3")
	s.await(`[...document.querySelectorAll('[aria-level="4"] .name')].every((name) =>
		name.firstChild.scrollWidth > name.firstChild.clientWidth &&
		name.lastChild.getBoundingClientRect().right <= name.parentNode.getBoundingClientRect().right + 1)`)
	s.see(line, "^Job once 1 / 1 Complete")
	s.click(line, "^Namespace default")
	s.see("#why", "^Stuck.*deployment/"+long)
	s.screenshot("stuck")

	s.click("nav button", "Nodes")
	s.see(line, "^Node node-1 4 / 110") // without the Job's Pod
	s.evaluate(`history.back(); ""`)
	s.see(picked, "^Namespace default")
	s.evaluate(`location.hash = "view=workloads&kind=Pod&namespace=default&name=ship"`)
	s.see(picked, "^Pod ship ")
	s.see("#subject", "default/ship$")

	s.kubectl("", "create", "quota", "none", "--hard=pods=0")
	s.kubectl("", "wait", "quota/none", "--for=jsonpath={.status.used.pods}")
	s.kubectl(workload("Deployment", "late", "late:1", 1, ""), "create", "-f", "-")
	s.evaluate(`location.hash = "view=unsettled&kind=ResourceQuota&namespace=default&name=none"`)
	s.see("#why", "^Stuck")
	s.kubectl(`{"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "new"}, "status": {"a": 1}}`,
		"create", "-f", "-")
	s.see(line+"[data-state=Unknown]", "^Fleet new ")
	s.screenshot("quota")
}

func TestTheTraceKeepsPeoplesChangesInSight(t *testing.T) {
	t.Parallel()
	s := open(t, 3)
	s.kubectl(workload("Deployment", "web", "web:1", 1, ""), "create", "-f", "-")
	s.click(line, "^Deployment web")
	s.kubectl("", "scale", "deploy/web", "--replicas=60")
	s.see(line+"[data-state=Settled]", "^Deployment web 60 / 60")
	// The trace can lag behind the tree, and a change that came after the click would push the first out again.
	s.see("#trace .step", "60 of 60 Pods are up to date, 0 are old, and 60 are available")
	s.see("#trace .more", `^Load \d+ earlier changes`)
	scaled := matching("#trace .person", "scaled deployment/web spec.replicas 1 → 60")
	inSight := `((step, trace) => step && step.top >= trace.top - 1 && step.bottom <= trace.bottom)(
		` + scaled + `?.getBoundingClientRect(), document.getElementById("trace").getBoundingClientRect())`
	s.await(inSight + " && " + count("#trace .step") + " < 12")
	s.screenshot("trace")

	s.click("#trace ol:last-of-type .more button", "^Load")
	s.see("#trace .step", "updated replicaset/web-.*spec.replicas 1 → 60")
	s.evaluate(`document.getElementById("trace").scrollTop = 1e6; ""`)
	s.await(inSight + " && " + count("#trace .step") + " > 60")
	s.screenshot("trace-unfolded")
}

func TestALimitedUserGetsOneNoteAndCanBeGivenTheTrace(t *testing.T) {
	t.Parallel()
	s := &session{t: t, home: t.TempDir()}
	s.start("Setpoint is ready", "up", "--in-memory")
	s.browse("--as=bob")
	s.see("#problems", "may not watch any workloads.*setpoint ui -n NAMESPACE")
	s.see("#nothing", "Nothing that you may see")
	s.await(count("#problems p") + " === 1")
	s.screenshot("limited")

	s.kubectl(workload("Deployment", "web", "web:1", 1, ""), "create", "-f", "-")
	s.kubectl("", "create", "role", "traces", "--verb=list", "--resource=traces.trace.setpoint.dev")
	s.kubectl("", "create", "rolebinding", "traces", "--role=traces", "--user=bob")
	s.kubectl("", "create", "rolebinding", "view", "--clusterrole=view", "--user=bob")
	s.click(line, "^Deployment web")
	s.see("#trace .person", "created deployment/web")
}
