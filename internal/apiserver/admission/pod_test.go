package admission_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/setpoint/setpoint/internal/apiserver/admission"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func TestAPlainPodGetsUpstreamsAdditions(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		spec := createPod(c, "name: p", "", "").Spec
		volume := spec.Volumes[0].Name
		wantYAML(t, spec.Volumes[0].Projected, `{defaultMode: 420, sources: [
  {serviceAccountToken: {expirationSeconds: 3607, path: token}},
  {configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}},
  {downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}}]}`)
		wantYAML(t, spec.Containers[0].VolumeMounts,
			fmt.Sprintf(`[{name: %s, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]`, volume))
		wantYAML(t, spec.Tolerations, `[
  {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300},
  {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}]`)
		if !strings.HasPrefix(volume, "kube-api-access-") || spec.ServiceAccountName != "default" ||
			*spec.Priority != 0 || *spec.PreemptionPolicy != corev1.PreemptLowerPriority {
			t.Errorf("got %+v", spec)
		}
		clustertest.Edit(c, "p", func(p *corev1.Pod) { p.Spec.Priority, p.Spec.PreemptionPolicy, p.Spec.Tolerations = nil, nil, nil })
		wantYAML(t, createPod(c, "name: q", "tolerations: [{operator: Exists}]", "").Spec.Tolerations, `[{operator: Exists}]`)
	})
}

func TestServiceAccounts(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: strict, annotations: {kubernetes.io/enforce-mountable-secrets: "true"}},
  automountServiceAccountToken: false, secrets: [{name: mine}], imagePullSecrets: [{name: pull}]}`)
		spec := createPod(c, "name: p", "serviceAccountName: strict", "envFrom: [{secretRef: {name: mine}}]").Spec
		wantYAML(t, spec.Volumes, "")
		wantYAML(t, spec.ImagePullSecrets, "[{name: pull}]")
		if got := createPod(
			c, "name: q", "serviceAccountName: strict, automountServiceAccountToken: true", "").Spec.Volumes; len(got) != 1 {
			t.Errorf("a Pod that asks for the token got the volumes %v", got)
		}
		wantRefused(t, c, pod("name: r", "serviceAccountName: strict", "envFrom: [{secretRef: {name: theirs}}]"),
			`secret "theirs" is not allowed`)
		wantRefused(t, c, pod("name: r", "serviceAccountName: strict, imagePullSecrets: [{name: other}]", ""), `"other" is not allowed`)
		wantRefused(t, c, pod("name: r", "serviceAccountName: nobody", ""),
			`error looking up service account default/nobody: serviceaccount "nobody" not found`)

		const mirror = "name: m, annotations: {kubernetes.io/config.mirror: x}"
		wantRefused(t, c, pod(mirror, "nodeName: a, volumes: [{name: v, secret: {secretName: s}}]", ""), "may not reference secrets")
		wantYAML(t, createPod(c, mirror, "nodeName: a", "").Spec.ServiceAccountName, "")
	})
}

func TestAPodWaitsForTheDefaultAccountOnlyInAYoungNamespace(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.StopControllers()
		c.Create(namespace("fresh", ""))
		time.AfterFunc(time.Second, func() {
			c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: fresh}}`)
		})
		c.Create(pod("name: p, namespace: fresh", "", ""))

		c.Create(namespace("bare", ""))
		wantRefused(t, c, pod("name: p, namespace: bare", "", ""), `serviceaccount "default" not found`)
		c.Advance(time.Minute)
		start := time.Now()
		wantRefused(t, c, pod("name: p, namespace: bare", "", ""), `serviceaccount "default" not found`)
		if waited := time.Since(start); waited > 0 {
			t.Errorf("the refusal took %v", waited)
		}
	})
}

func TestPriority(t *testing.T) {
	const class = `{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: 7, globalDefault: true, preemptionPolicy: Never}`
	run(t, func(t *testing.T, c *cluster) {
		c.Create(fmt.Sprintf(class, "usual"))
		wantRefused(t, c, fmt.Sprintf(class, "rival"), "usual is already marked as default")
		if spec := createPod(c, "name: p", "", "").Spec; spec.PriorityClassName != "usual" ||
			*spec.Priority != 7 || *spec.PreemptionPolicy != corev1.PreemptNever {
			t.Errorf("got %+v", spec)
		}
		wantYAML(t, createPod(c, "name: q", "priorityClassName: system-node-critical", "").Spec.Priority, "2000001000")
		wantRefused(t, c, pod("name: r", "priorityClassName: none", ""), "no PriorityClass with name none was found")
		wantRefused(t, c, pod("name: r", "priority: 8", ""), "priority (8) must not be provided")
		wantRefused(t, c, pod("name: r", "preemptionPolicy: PreemptLowerPriority", ""), "must not be provided")
	})
}

func TestRuntimeClass(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: vm}, handler: vm, overhead: {podFixed: {cpu: 100m}},
  scheduling: {nodeSelector: {vm: "yes"}, tolerations: [{key: vm, operator: Exists}]}}`)
		spec := createPod(c, "name: p", "runtimeClassName: vm, nodeSelector: {zone: a}, tolerations: [{key: vm, value: x}]", "").Spec
		wantYAML(t, spec.Overhead, "{cpu: 100m}")
		wantYAML(t, spec.NodeSelector, `{vm: "yes", zone: a}`)
		wantYAML(t, spec.Tolerations[2:], "[{key: vm, operator: Exists}]")
		wantRefused(t, c, pod("name: q", "runtimeClassName: none", ""), `RuntimeClass "none" not found`)
		wantRefused(t, c, pod("name: q", "runtimeClassName: vm, nodeSelector: {vm: never}", ""),
			"[vm] = yes; pod.spec.nodeSelector[vm] = never")
		wantRefused(t, c, pod("name: q", "runtimeClassName: vm, overhead: {cpu: 1}", ""), "doesn't match")
		wantRefused(t, c, pod("name: q", "overhead: {cpu: 1}", ""), "without corresponding RuntimeClass")
	})
}

func TestLimitRanges(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		c.Create(`{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [
  {type: Container, min: {cpu: 50m}, max: {cpu: 1}, default: {cpu: 300m}, defaultRequest: {cpu: 100m, memory: 1Mi}, maxLimitRequestRatio: {cpu: 3}},
  {type: Pod, max: {cpu: 1500m}},
  {type: PersistentVolumeClaim, min: {storage: 1Gi}, max: {storage: 2Gi}}]}}`)
		p := createPod(c, "name: p", "", "")
		wantYAML(t, p.Spec.Containers[0].Resources, "{requests: {cpu: 100m, memory: 1Mi}, limits: {cpu: 300m}}")
		wantYAML(t, p.Annotations,
			`{kubernetes.io/limit-ranger: "LimitRanger plugin set: cpu, memory request for container a; cpu limit for container a"}`)
		for resources, want := range map[string]string{
			"limits: {cpu: 2}":                        "maximum cpu usage per Container is 1, but limit is 2",
			"limits: {cpu: 10m}":                      "minimum cpu usage per Container is 50m, but request is 10m",
			"limits: {cpu: 1}, requests: {cpu: 250m}": "cpu max limit to request ratio per Container is 3, but provided ratio is 4.000000",
		} {
			wantRefused(t, c, pod("name: q", "", "resources: {"+resources+"}"), want)
		}
		const whole = "resources: {limits: {cpu: 1}}"
		wantRefused(t, c, pod("name: q", "initContainers: [{name: b, image: one, restartPolicy: Always, "+whole+"}]", whole),
			"per Pod is 1500m, but limit is 2")
		c.Create(claim("fits", "1Gi", ""))
		wantRefused(t, c, claim("big", "3Gi", ""), "maximum storage usage per PersistentVolumeClaim is 2Gi, but request is 3Gi")
	})
}

func TestPodSecurity(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		wantRefused(t, c, namespace("odd", "pod-security.kubernetes.io/enforce: strict"), "must be one of privileged, baseline, restricted")
		c.Create(namespace("safe", "pod-security.kubernetes.io/enforce: baseline, pod-security.kubernetes.io/warn: restricted"))
		wantRefused(t, c, pod("name: p, namespace: safe", "hostNetwork: true", ""),
			`violates PodSecurity "baseline:latest": host namespaces`)
		if got := warningsOf(t, c, "namespaces/safe/pods", pod("name: p", "", "")); !strings.Contains(
			got, `would violate PodSecurity "restricted:latest"`) {
			t.Errorf("got the warnings %q", got)
		}
		c.Create(pod("name: p", "hostNetwork: true", ""))
	})
}

func TestAlwaysPullImages(t *testing.T) {
	runWith(t, admission.Config{Enable: []string{"AlwaysPullImages"}}, func(t *testing.T, c *cluster) {
		wantYAML(t, createPod(c, "name: p", "", "imagePullPolicy: Never").Spec.Containers[0].ImagePullPolicy, "Always")
	})
}
