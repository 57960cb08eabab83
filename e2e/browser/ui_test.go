package browser_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const (
	line   = "[role=treeitem]"
	picked = "[aria-selected=true]"
)

func workload(kind, name, image string, replicas int, annotations string) string {
	return fmt.Sprintf(`---
apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec:
  replicas: %d
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}, annotations: {%[5]s}}
    spec: {containers: [{name: %[2]s, image: %[4]q}]}
`, kind, name, replicas, image, annotations)
}

func TestARolloutIsFollowedAndExplained(t *testing.T) {
	s := open(t, 3)
	s.prefer("light")
	s.see("#nothing", "No workloads yet")
	s.kubectl(workload("Deployment", "web", "web:1.4", 3, "")+workload("StatefulSet", "db", "postgres:17", 2, "")+
		workload("Deployment", "api", "api:2.0", 4, "simulate.setpoint.dev/start-delay: 1h"), "apply", "-f", "-")
	s.see(line+"[data-state=Settled]", "^Deployment web 3 / 3 web:1.4")
	s.see(line+"[data-state=Progressing]", "^Deployment api 0 / 4")

	s.kubectl("", "set", "resources", "deploy/web", "--requests=cpu=64")
	s.see(line, "^ReplicaSet web-\\S+ 0 / 1 revision 2")
	s.see(line, "^Namespace default 3 workloads, 1 stuck, 1 under way")
	s.click(line+"[data-state=Stuck]", "^Deployment web 3 / 3 1 of 3 updated")
	s.see("#why", "Stuck.*replicaset/web-.*pod/web-.*it asks for 64 CPUs, the largest has 32 Lower the request")
	s.see("#trace .outside", "with kubectl-set updated deployment/web.*cpu = \"64\"")
	s.see("#trace .step", "replicaset, woken by \\d+.*created pod/web-")
	s.screenshot("workloads")

	s.click("#why button", "^pod/web-")
	s.see(picked, "^Pod web-\\S+ Unschedulable")
	s.do(chromedp.Reload())
	s.see(picked, "^Pod web-\\S+ Unschedulable")

	s.prefer("dark")
	s.click("nav button", "Nodes")
	s.see(line, "^Node node-1 [1-9] / 110 Ready") // which node gets how many depends on their order
	s.see(line, "^Without a node 1")
	s.screenshot("nodes")
	s.click("nav button", "Unsettled 2")
	s.see(line, "^No node fits 1 object")
	s.screenshot("unsettled")

	s.kubectl("", "rollout", "undo", "deploy/web")
	s.seeNo(line, "No node fits")
	s.see("#why", "not found")
	s.click("nav button", "Workloads")
	s.see(line+"[data-state=Settled]", "^Deployment web 3 / 3")
	s.seeNo(line, "revision 2")

	s.kubectl("", "create", "quota", "none", "--hard=pods=0")
	s.kubectl("", "wait", "quota/none", "--for=jsonpath={.status.used.pods}")
	s.kubectl("", "scale", "deploy/web", "--replicas=4")
	s.click("nav button", "Controllers")
	s.see("tr", "^replicaset \\d+ \\d+ \\d+ [1-9]\\d* [1-9]\\d*$")
	s.screenshot("controllers")
}

func TestItFollowsTheSystemsColoursUntilToldOtherwise(t *testing.T) {
	s := open(t, 0)
	const isDark = `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 50 &&
		getComputedStyle(document.body).color.match(/\d+/)[0] > 200`
	s.prefer("dark")
	s.await(isDark)
	s.prefer("light")
	s.await("!(" + isDark + ")")
	s.click("#theme", "")
	s.await(isDark)
}

func TestWhatObjectsSayStaysText(t *testing.T) {
	s := open(t, 1)
	const markup = `<img src=x onerror=alert(1)>`
	s.kubectl(strings.ReplaceAll(`{"apiVersion": "v1", "kind": "Pod",
		"metadata": {"name": "a", "annotations": {"simulate.setpoint.dev/pull": "fail"},
		"ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Widget", "name": "MARKUP\u202e", "uid": "1",
		"controller": true}]},
		"spec": {"containers": [{"name": "a", "image": "MARKUP"}]}}`, "MARKUP", markup), "create", "-f", "-",
		"--field-manager", markup)
	s.kubectl("", "annotate", "pod/a", "note="+markup)
	const text = `<img src=x onerror=alert\(1\)>`
	s.see(line, "^Widget "+text+"\ufffd")
	s.click(line, "^Pod a ")
	s.see("#why", "cannot pull the image "+text)
	s.see("#trace", "with "+text+`.*annotations.note = ".*img src=x`)
	s.await(`!document.querySelector("img") &&
		performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin + "/"))`)
}

func TestTenThousandPodsByKeyboard(t *testing.T) {
	s := open(t, 100)
	var all strings.Builder
	for i := range 10 {
		all.WriteString(workload("Deployment", fmt.Sprint("app-", i), "app:1", 1000, ""))
	}
	s.kubectl(all.String(), "create", "-f", "-")
	s.see("#scope", "10,000 Pods · 100 nodes")
	s.await(`document.querySelectorAll("[role=treeitem][data-state=Settled]").length === 21`)

	s.press(kb.ArrowDown, kb.ArrowDown)
	s.see(picked, "^Deployment app-0 1,000 / 1,000")
	s.see("#why", "^Settled")
	s.screenshot("many")
	s.press(kb.End, kb.ArrowRight, kb.End)
	s.see(picked+`[aria-posinset="1000"]`, "^Pod app-9-")
	s.await(`document.getElementById("tree").getAttribute("aria-activedescendant") === document.querySelector("` +
		picked + `").id`)
	s.press(kb.ArrowLeft)
	s.see(picked, "^ReplicaSet app-9-")

	s.press("/", "pod running", kb.Enter, kb.End) // A filter expands all branches.
	s.see(picked, "^Pod app-9-")
	s.await(`document.getElementById("tree").scrollHeight > 10000 * 20 && document.querySelectorAll("` + line +
		`").length < 60`)
	s.press("/", "no such thing")
	s.see("#nothing", "Nothing matches")
	s.press(kb.Escape, kb.Escape, "2", kb.End)
	s.see(picked, "^Node node-100 \\d+ / 110")
	s.screenshot("many-nodes")
}
