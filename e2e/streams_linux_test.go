package e2e

import (
	"context"
	"crypto/tls"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

func containerLogs(t *testing.T, c testNamespace) {
	c.create(podOf("twice", "volumes: [{name: v, emptyDir: {}}]", "volumeMounts: [{name: v, mountPath: /v}], "+
		sh("if mkdir /v/ran 2>/dev/null; then echo first; exit 1; fi; seq 3; until [ -e /tmp/go ]; do usleep 50000; "+
			"done; echo bye >&2"+idle)),
		podOf("chatty", "", sh("seq -w 100000 | sed 's/$/ "+strings.Repeat("x", 80)+
			"/'; until [ -e /tmp/go ]; do usleep 50000; done; echo after"+idle)))
	c.awaitMain("twice", readyAfter(1))
	following := c.start("setpoint", "kubectl", "--namespace", c.Namespace, "logs", "--follow", "twice")
	must(t, following.await(regexp.MustCompile("^1\n2\n3\n$")))
	expect(t, "--previous", c.kubectl("logs twice --previous"), "first")
	expect(t, "--tail", c.kubectl("logs twice --tail 2"), "2\n3")
	expect(t, "--limit-bytes", c.kubectl("logs twice --limit-bytes 3"), "1\n2")
	c.in("twice", "touch /tmp/go")
	must(t, following.await(regexp.MustCompile("^1\n2\n3\nbye\n$")))
	c.kubectl("delete pod twice")
	code, err := following.exitCode(patience)
	must(t, err)
	expect(t, "the exit code of --follow", code, 0)

	uid := string(c.ready("chatty").UID)
	until(t, "the log was rotated", func(context.Context) bool {
		_, err := c.Shell(`test -e "/var/lib/setpoint/node/pods/$1/logs/main/0.log.1"`, uid)
		return err == nil
	})
	c.in("chatty", "touch /tmp/go")
	until(t, "the log had all its lines", func(context.Context) bool { return c.kubectl("logs chatty | wc -l") == "100001" })
	expect(t, "--tail across files", c.kubectl("logs chatty --tail 2 | cut -c-6"), "100000\nafter")
}

func streams(t *testing.T, c testNamespace) {
	c.create(podOf("web", "", webServer),
		podOf("echo", "restartPolicy: Never", "stdin: true, "+sh(`read line; echo "heard $line"`)))
	c.ready("web")
	expectStreams(t, c, "web")
	c.ready("echo")
	c.kubectl("attach --stdin echo <<<hello")
	c.finished("echo")
	expect(t, "what was attached", c.kubectl("logs echo"), "heard hello")
	refusal, _ := c.tryKubectl("exec web -- no-such-program")
	expectText(t, "a missing program", refusal, "no-such-program", "not found")

	c.kubectl(`debug web --quiet --profile sysadmin --container debugger --target main --image "$1" -- ps`,
		"localhost:5000/busybox:1")
	until(t, "the debugger saw the server", func(context.Context) bool {
		processes, _ := c.tryKubectl("logs web --container debugger")
		return strings.Contains(processes, "httpd -p 8080")
	})
}

// expectStreams tries a web server's Pod over WebSocket and over SPDY, with the linked kubectl and with upstream's.
func expectStreams(t *testing.T, c testNamespace, pod string) {
	t.Helper()
	for _, kubectl := range []string{
		"setpoint kubectl",
		"env KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false KUBECTL_PORT_FORWARD_WEBSOCKETS=false setpoint kubectl",
		"env KUBECONFIG=.local/state/setpoint/kubeconfig " + upstreamProgram("kubectl"),
	} {
		kubectl += " --namespace " + c.Namespace
		expect(t, "exec by "+kubectl,
			c.shell(`$1 exec --stdin "$2" -- sh -c 'tr a-z A-Z; exit 7' <<<loud 2>/dev/null || echo $?`, kubectl, pod),
			"LOUD\n7")
		expectText(t, "a terminal by "+kubectl, c.shell(`script -qec "$1 exec -it $2 -- tty" /dev/null`, kubectl, pod),
			"/dev/pts/")
		c.shell(`cd "$(mktemp -d -p .)"; head -c 1000000 /dev/urandom >sent; here=$PWD; cd ..
			$1 cp "$here/sent" "$2:/tmp/copy"; $1 cp "$2:/tmp/copy" "$here/returned"; cmp "$here/sent" "$here/returned"`,
			kubectl, pod)
		forwarding := c.start(append(strings.Fields(kubectl), "port-forward", pod, ":8080")...)
		listening := regexp.MustCompile(`127\.0\.0\.1:\d+`)
		must(t, forwarding.await(listening))
		answer, err := c.get(listening.FindString(forwarding.stdout.String()))
		must(t, err)
		expect(t, "port-forward by "+kubectl, answer, pod)
	}
}

func kubeletAPIAuth(t *testing.T, c testNamespace) {
	c.create(podOf("target", "", ""), `{apiVersion: v1, kind: ServiceAccount, metadata: {name: monitor}}`)
	c.ready("target")
	c.kubectl(`create clusterrole "$1" --verb get --resource nodes/proxy,pods,pods/exec`, c.Namespace)
	c.kubectl(`create clusterrolebinding "$1" --clusterrole "$1" --serviceaccount "$1:monitor"`, c.Namespace)
	client := http.Client{
		Transport: &http.Transport{
			DialContext: c.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		},
	}
	tokens := map[string]string{
		"nobody":   "",
		"a forger": "x.y.z",
		"default":  c.kubectl("create token default"),
		"monitor":  c.kubectl("create token monitor"),
	}
	for _, test := range []struct {
		who, route string
		want       int
	}{
		{"nobody", "containerLogs", 401}, {"a forger", "containerLogs", 401}, {"default", "containerLogs", 403},
		{"monitor", "containerLogs", 200}, {"monitor", "exec", 403},
	} {
		req, err := http.NewRequest(http.MethodGet, "https://127.0.0.1:10250/"+test.route+"/"+c.Namespace+"/target/main", nil)
		must(t, err)
		req.Header.Set("Authorization", "Bearer "+tokens[test.who])
		response, err := client.Do(req)
		must(t, err)
		must(t, response.Body.Close())
		expect(t, test.route+" for "+test.who, response.StatusCode, test.want)
	}
	refusal, _ := c.tryKubectl(`exec target --as "system:serviceaccount:$1:monitor" -- true`, c.Namespace)
	expectText(t, "exec for one who may only get", refusal, `cannot create resource "pods/exec"`)
	if _, err := c.Dial(t.Context(), "tcp", c.IP+":10250"); err == nil {
		t.Error("the endpoint of a cluster on loopback listens on the node's address")
	}
}
