//go:build unix

package browser_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
)

// awaitCurrent waits for the warning to go, and fails unless an expression is true at that very moment. It runs resume
// once it is watching.
func (s *session) awaitCurrent(resume func(), expression string) {
	s.t.Helper()
	s.see("#outage", "^Not current")
	s.evaluate(`window.wasRight = undefined;
		new MutationObserver((_, observer) => {
			if (!document.getElementById("outage").hidden) return;
			window.wasRight = Boolean(` + expression + `);
			observer.disconnect();
		}).observe(document.getElementById("outage"), {attributes: true}); ""`)
	resume()
	s.await("window.wasRight !== undefined")
	if s.evaluate("String(window.wasRight)") != "true" {
		s.t.Fatalf("the warning went before %s held", expression)
	}
}

func TestAnOpenPageIsCurrentOrSaysThatItIsNot(t *testing.T) {
	t.Parallel()
	s := &session{t: t, home: t.TempDir()}
	up := func(args ...string) { _, s.server = s.start("Setpoint is ready", append([]string{"up"}, args...)...) }
	down := func() { s.must(s.server.Process.Signal(syscall.SIGINT)); s.must(s.server.Wait()) }
	address := func() string {
		return strings.TrimPrefix(strings.Fields(s.evaluate(`document.getElementById("scope").textContent`))[0], "https://")
	}
	up("--nodes=1")
	s.browse()
	// Only the survey knows that this Deployment is stuck.
	s.kubectl(workload("Deployment", "web", "web:1", 2, "simulate.setpoint.dev/pull: fail"), "apply", "-f", "-")
	stuck := matching(line+"[data-state=Stuck]", "^Deployment web")
	s.click(line+"[data-state=Stuck]", "^Deployment web")
	s.see("#why", "^Stuck")

	t.Log("The server is frozen.")
	s.must(s.server.Process.Signal(syscall.SIGSTOP))
	s.see("#outage", `the cluster does not answer\. This is how things stood \d+s ago`)
	s.await(`document.title.startsWith("Not current") && ` + stuck + " !== undefined")
	s.screenshot("frozen")
	s.awaitCurrent(func() { s.must(s.server.Process.Signal(syscall.SIGCONT)) }, stuck)

	t.Log("The server restarts, and the cluster changes before setpoint ui can look.")
	down()
	s.see("#outage", "the cluster does not answer.*refused")
	s.evaluate(`performance.clearResourceTimings(); ""`) // The marks must outlast a survey that fails.
	s.await(`performance.getEntriesByType("resource").filter((r) => r.name.includes("/unsettled")).length > 0`)
	s.await(stuck + " !== undefined")
	s.must(s.ui.Process.Signal(syscall.SIGSTOP))
	up()
	s.kubectl("", "patch", "deploy/web", "-p",
		`{"spec": {"template": {"metadata": {"annotations": {"simulate.setpoint.dev/pull": null}}}}}`)
	s.kubectl("", "rollout", "status", "deploy/web")
	s.see("#outage", "no news from setpoint ui")
	s.awaitCurrent(func() { s.must(s.ui.Process.Signal(syscall.SIGCONT)) },
		matching(line+"[data-state=Settled]", "^Deployment web 2 / 2")+" && !"+matching("#why", "Stuck"))

	t.Log("Another cluster, with another CA, takes the same port.")
	first := address()
	down()
	s.awaitCurrent(func() { up("--in-memory", "--nodes=2", "--listen", first) },
		matching("#scope", " 0 Pods · 2 nodes")+" && !"+matching(line, "web"))

	t.Log("The next has another port too.")
	down()
	s.awaitCurrent(func() { up("--in-memory", "--nodes=3", "--listen=127.0.0.1:0") }, matching("#scope", " 3 nodes"))
	if address() == first {
		t.Errorf("the page still names %s", first)
	}
	s.do(chromedp.Reload())
	s.see("#scope", " 3 nodes")
}
