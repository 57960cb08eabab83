package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func projectedVolumes(t *testing.T, c testNamespace) {
	c.create(podOf("reader",
		`volumes: [{name: c, configMap: {name: settings}}, {name: s, secret: {secretName: key, defaultMode: 0400}},
	    {name: p, projected: {sources: [{downwardAPI: {items: [{path: pod/labels,
		  fieldRef: {fieldPath: metadata.labels}}]}}, {serviceAccountToken: {path: token, audience: vault}}]}}]`,
		`volumeMounts: [{name: c, mountPath: /c}, {name: s, mountPath: /s}, {name: p, mountPath: /p},
		  {name: c, mountPath: /s/in/side}, {name: c, mountPath: /etc/one.conf, subPath: a}]`),
		`{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {k: only-in-memory}}`)
	expectText(t, "the event", c.AwaitEvent("reader", "FailedMount").Message, `volume "c"`, `configmap "settings" not found`)
	c.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: one, b: two}}`)
	c.ready("reader")
	expect(t, "the files",
		c.in("reader",
			`echo $(cat /s/in/side/a /c/b /etc/one.conf /s/k /p/pod/labels) $(stat -Lc %a /s/k) `+
				`$(tr -cd . </p/token)`), `onetwooneonly-in-memoryapp="reader" 400 ..`)
	expectText(t, "a write", c.in("reader", "touch /c/x || true"), "Read-only")
	expect(t, "copies of the Secret on the node's disk",
		c.shell(`find /var/lib -xdev -type f -print0 | xargs -0 grep -ls only-in-memory || true`), "")

	clustertest.Edit(c, "settings", func(m *corev1.ConfigMap) { m.Data = map[string]string{"a": "three"} })
	c.kubectl("label pod reader tier=back")
	c.awaitIn("reader", `echo $(ls /c) $(cat /c/a /etc/one.conf /p/pod/labels)`, `a threeoneapp="reader" tier="back"`)
}

func subPaths(t *testing.T, c testNamespace) {
	const volume = "volumes: [{name: v, emptyDir: {}}]"
	preparing := func(script string) string {
		return volume +
			", initContainers: [{name: prepare, image: $IMAGE, volumeMounts: [{name: v, mountPath: /v}], " + sh(script) + "}]"
	}
	c.create(podOf("inside", preparing("mkdir /v/real; touch /v/real/found; ln -s real /v/link"),
		"volumeMounts: [{name: v, mountPath: /a, subPath: link}, {name: v, mountPath: /b, subPathExpr: new/$(N)}, "+
			"{name: v, mountPath: /v}], env: [{name: 'N', value: deep}]"),
		podOf("absolute", preparing("ln -s /etc /v/link"), "volumeMounts: [{name: v, mountPath: /a, subPath: link}]"),
		podOf("relative", preparing("ln -s ../.. /v/link"), "volumeMounts: [{name: v, mountPath: /a, subPath: link/made}]"),
		podOf("expanded", volume,
			"volumeMounts: [{name: v, mountPath: /a, subPathExpr: $(UP)}], env: [{name: UP, value: ../..}]"))
	c.ready("inside")
	expect(t, "the files", c.in("inside", "touch /b/written; echo /a/* /v/new/*/*"), "/a/found /v/new/deep/written")
	for _, name := range []string{"absolute", "relative", "expanded"} {
		expectText(t, name, c.awaitMain(name, waitsFor("CreateContainerConfigError")).State.Waiting.Message, "leads out of")
	}
	expect(t, "folders made outside", c.shell("find /var/lib/setpoint/node/pods -maxdepth 2 -name made"), "")
}

func statefulFile(t *testing.T, c testNamespace) {
	c.create(serviceOf("db", "clusterIP: None"),
		`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, selector: {matchLabels: {app: db}},
	  template: {metadata: {labels: {app: db}}, spec: {securityContext: {runAsUser: 1000}, containers: [{name: main,
		  image: $IMAGE, `+webServer+`, volumeMounts: [{name: data, mountPath: /data}]}]}},
	  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: `+
			`{storage: 1Gi}}}}]}}`)
	first := c.ready("db-0")
	c.in("db-0", "echo precious >/data/file")
	c.kubectl("delete pod db-0")
	clustertest.Await(c, "db-0", func(pod *corev1.Pod) bool { return serving(pod) && pod.UID != first.UID })
	expect(t, "the file", c.in("db-0", "cat /data/file"), "precious")
	c.awaitIn("db-0", "wget -qO- db-0.db."+c.Namespace+":8080", "db-0")

	volume := clustertest.Get[*corev1.PersistentVolumeClaim](c, "data-db-0").Spec.VolumeName
	const content = `cat "/var/lib/setpoint/node/claims/$1/file" 2>/dev/null || true`
	expect(t, "the file on the node", c.shell(content, volume), "precious")
	c.kubectl("delete statefulset/db pvc/data-db-0")
	clustertest.AwaitGone[*corev1.PersistentVolume](c, volume)
	expect(t, "the file on the node", c.shell(content, volume), "")
}

func fullEmptyDir(t *testing.T, c testNamespace) {
	c.create(podOf("hoarder",
		"volumes: [{name: v, emptyDir: {sizeLimit: 1Mi}}, {name: m, emptyDir: {medium: Memory, sizeLimit: 1Mi}}]",
		sh("head -c 2000000 /dev/zero | tee /m/x >/v/x"+idle)+
			", volumeMounts: [{name: v, mountPath: /v}, {name: m, mountPath: /m}]"))
	status := c.finished("hoarder").Status
	expectText(t, "the end", status.Reason+": "+status.Message, `Evicted: Usage of EmptyDir volume "v"`)
	expectText(t, "the log", c.kubectl("logs hoarder"), "/m/x")
}
