package translate

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/node/admit"
)

var machine = Machine{
	HostIP: "192.0.2.1", Owner: "/node", SeccompDir: "/node/seccomp",
	ClusterDNS: netip.MustParseAddr("10.96.0.10"), Forwarder: netip.MustParseAddr("169.254.96.10"),
	Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("1Gi")},
}

func parse[T any](t *testing.T, fields string) *T {
	t.Helper()
	obj := new(T)
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), obj); err != nil {
		t.Fatal(err)
	}
	return obj
}

func podWith(t *testing.T, spec, container string) *corev1.Pod {
	return parse[corev1.Pod](t, fmt.Sprintf("metadata: {name: p, namespace: ns, labels: {app: web}}, spec: "+
		"{containers: [{name: c, %s}], %s}", container, spec))
}

// expect compares got with want. If there is an error, it compares the error's text instead.
func expect(t *testing.T, what, got string, err error, want string) {
	t.Helper()
	if err != nil {
		got = err.Error()
	}
	if got != want {
		t.Errorf("%s:\n got %s\nwant %s", what, got, want)
	}
}

// fixedSources has a ConfigMap and a Secret, both named "there".
type fixedSources struct{}

func missing(name string) error {
	if name == "there" {
		return nil
	}
	return apierrors.NewNotFound(corev1.Resource("object"), name)
}

func (fixedSources) ConfigMap(name string) (*corev1.ConfigMap, error) {
	return &corev1.ConfigMap{
		Data: map[string]string{"text": "$(B)"}, BinaryData: map[string][]byte{"binary": {1}},
	}, missing(name)
}

func (fixedSources) Secret(name string) (*corev1.Secret, error) {
	return &corev1.Secret{Data: map[string][]byte{"key": []byte("sesame"), "raw": {0}}}, missing(name)
}

func (fixedSources) Token(*corev1.ServiceAccountTokenProjection) (string, error) { return "jwt", nil }

// A new version of the API shows here which of its fields a node would refuse.
func TestWhichFieldsAreRefused(t *testing.T) {
	var refused []string
	for listed, names := range supportedFields {
		unseen := strings.Fields(names)
		for declared := range listed.Fields() {
			name, _, _ := strings.Cut(declared.Tag.Get("json"), ",")
			if i := slices.Index(unseen, name); i >= 0 {
				unseen = slices.Delete(unseen, i, i+1)
			} else if !declared.Anonymous && !strings.HasSuffix(listed.Name(), "VolumeSource") ||
				strings.HasPrefix(name, "default") || name == "mode" {
				refused = append(refused, listed.Name()+"."+name)
			}
		}
		if len(unseen) > 0 {
			t.Errorf("%s has no fields %s", listed, unseen)
		}
	}
	slices.Sort(refused)
	expect(t, "the fields, less the types of volume", strings.Join(refused, " "), nil, strings.Join(strings.Fields(`
		ConfigMapVolumeSource.defaultUser Container.volumeDevices
		DownwardAPIVolumeFile.user DownwardAPIVolumeSource.defaultUser EmptyDirVolumeSource.mode
		GRPCAction.mode HTTPGetAction.protocol KeyToPath.user Lifecycle.stopSignal
		LifecycleHandler.tcpSocket PodSpec.ephemeralContainers PodSpec.evictionResponders
		PodSpec.resourceClaims PodSpec.resources ProjectedVolumeSource.defaultUser ResourceRequirements.claims
		SecretVolumeSource.defaultUser ServiceAccountTokenProjection.user VolumeMount.bindMountOptions
		VolumeProjection.clusterTrustBundle VolumeProjection.podCertificate`), " "))
	if _, listed := supportedFields[reflect.TypeFor[corev1.VolumeSource]()]; !listed {
		t.Error("every type of volume passes")
	}
}

func TestARefusalNamesTheField(t *testing.T) {
	for _, test := range [][3]string{
		{
			"resources: {}, securityContext: {seLinuxOptions: {}}, ephemeralContainers: [{name: e}], initContainers: " +
				"[{name: s, restartPolicy: Always}]", "volumeDevices: []", "",
		},
		{"volumes: [{name: a, emptyDir: {}}, {name: b, csi: {driver: d}}]", "", "spec.volumes[1].csi"},
		{"volumes: [{name: a, emptyDir: {medium: HugePages}}]", "", "spec.volumes[0].emptyDir.medium: it has no HugePages"},
		{"resources: {limits: {cpu: 1}}", "", "spec.resources"},
		{
			"", "securityContext: {appArmorProfile: {type: RuntimeDefault}}",
			"spec.containers[0].securityContext.appArmorProfile: AppArmor is off",
		},
		{"", "resources: {limits: {example.com/gpu: 1}}", "spec.containers[0].resources.limits[example.com/gpu]"},
		{"", "lifecycle: {preStop: {tcpSocket: {port: 1}}}", "spec.containers[0].lifecycle.preStop.tcpSocket"},
		{"hostnameOverride: db", "restartPolicy: Never, restartPolicyRules: [{action: Restart}]", ""},
		{
			"", "restartPolicyRules: [{action: RestartAllContainers}]",
			"spec.containers[0].restartPolicyRules[0].action: it knows only Restart",
		},
		{"", "livenessProbe: {httpGet: {port: 1, protocol: HTTP2}}", "spec.containers[0].livenessProbe.httpGet.protocol"},
	} {
		got := ""
		if err := machine.Check(podWith(t, test[0], test[1])); err != nil {
			got = strings.TrimPrefix(err.Error(), "this node does not support ")
		}
		expect(t, test[0]+test[1], got, nil, test[2])
	}
	expect(t, "a volume", "",
		CheckVolume(parse[corev1.PersistentVolume](t, "metadata: {name: v}, spec: {csi: {driver: other}}"), "ours"),
		"this node does not support the PersistentVolume v's spec.csi.driver: it has no other")
}

func TestExpansion(t *testing.T) {
	e := Environment{{Name: "A", Value: "$(A)x"}}
	for text, want := range map[string]string{
		"$(A)-$(A)": "$(A)x-$(A)x",
		"$(B)":      "$(B)",
		"$$(A)":     "$(A)",
		"$$$(A)":    "$$(A)x",
		"$A $":      "$A $",
		"$(A":       "$(A",
		"$()":       "$()",
		"$x) $(A)":  "$x) $(A)x",
	} {
		expect(t, text, admit.Expand(text, e.lookUp), nil, want)
	}
}

func TestEnvironment(t *testing.T) {
	for container, want := range map[string]string{
		"envFrom: [{prefix: X, configMapRef: {name: there}}, {secretRef: {name: gone, optional: true}}], env: " +
			"[{name: A, value: $(B)$(Xtext)}, {name: B, value: b}, {name: B, value: $(B)2}]": "Xtext=$(B) A=$(B)$(B) B=b2",
		"env: [{name: A, valueFrom: {secretKeyRef: {name: there, key: key}}}, {name: B, valueFrom: {secretKeyRef: " +
			"{name: there, key: other, optional: true}}}]": "A=sesame",
		"env: [{name: A, valueFrom: {configMapKeyRef: {name: there, key: binary}}}]": "couldn't find key binary in " +
			"ConfigMap ns/there",
		"envFrom: [{secretRef: {name: there}}]": "the value of the variable raw is not text",
		"envFrom: [{secretRef: {name: gone}}]":  `object "gone" not found`,
		`env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}},
		  {name: B, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]`: "A=web B=10.0.0.2",
		`resources: {requests: {cpu: 1100m}}, env: [{name: A, valueFrom: {resourceFieldRef: {resource: requests.cpu}}},
		  {name: B, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}]`: "A=2 B=1024",
	} {
		pod := podWith(t, "", container)
		e, err := machine.Environment(pod, &pod.Spec.Containers[0], "10.0.0.2", nil, fixedSources{}, nil)
		expect(t, container, textOf(e), err, want)
	}
	services := []*corev1.Service{
		parse[corev1.Service](t, "metadata: {name: my-db, namespace: ns}, spec: {clusterIP: 10.96.0.5, ports: "+
			"[{name: sql, port: 1, protocol: TCP}]}"),
		parse[corev1.Service](t,
			"metadata: {name: other, namespace: else}, spec: {clusterIP: 10.96.0.6, ports: [{port: 1}]}"),
	}
	expect(t, "links", textOf(serviceLinks(podWith(t, "", ""), services)), nil,
		"MY_DB_SERVICE_HOST=10.96.0.5 MY_DB_SERVICE_PORT=1 MY_DB_PORT=tcp://10.96.0.5:1 MY_DB_SERVICE_PORT_SQL=1 "+
			"MY_DB_PORT_1_TCP=tcp://10.96.0.5:1 MY_DB_PORT_1_TCP_PROTO=tcp MY_DB_PORT_1_TCP_PORT=1 "+
			"MY_DB_PORT_1_TCP_ADDR=10.96.0.5")
	expect(t, "no links", textOf(serviceLinks(podWith(t, "enableServiceLinks: false", ""), services)), nil, "")
}

func textOf(e Environment) string {
	var words []string
	for _, variable := range e {
		words = append(words, variable.Name+"="+variable.Value)
	}
	return strings.Join(words, " ")
}

func TestFiles(t *testing.T) {
	const token = "projected: {sources: [{serviceAccountToken: {path: t}}]}"
	for _, test := range [][3]string{
		{"", "configMap: {name: there}", `binary 644 0:0 "\x01", text 644 0:0 "$(B)"`},
		{
			"", "secret: {secretName: there, optional: true, items: [{key: key, path: a/./b, mode: 0400}, {key: " +
				"other, path: c}]}", `a/b 400 0:0 "sesame"`,
		},
		{"", "secret: {secretName: gone, optional: true}", ""},
		{"", "secret: {secretName: there, items: [{key: other, path: c}]}", "couldn't find key other in Secret ns/there"},
		{
			"", "secret: {secretName: there, items: [{key: key, path: a/../../b}]}",
			`the path "../b" is not one inside the volume`,
		},
		{
			"", "secret: {secretName: there, items: [{key: key, path: ./..data}]}",
			`the path "..data" is not one inside the volume`,
		},
		{"", token, `t 644 0:0 "jwt"`},
		{"securityContext: {runAsUser: 7}", token, `t 600 7:0 "jwt"`},
		{"securityContext: {fsGroup: 8}", token, `t 640 0:8 "jwt"`},
	} {
		files, err := machine.Project(podWith(t, test[0], ""), Projection(parse[corev1.Volume](t, test[1])), fixedSources{})
		var lines []string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			f := files[name]
			lines = append(lines, fmt.Sprintf("%s %o %d:%d %q", name, f.Mode, f.Owner, f.Group, f.Content))
		}
		expect(t, test[0]+test[1], strings.Join(lines, ", "), err, test[2])
	}
}

func TestResolver(t *testing.T) {
	own := ParseResolver([]byte("# mine\nnameserver 127.0.0.53\nnameserver 192.0.2.53 # second\n" +
		"search home .\noptions edns0\n"))
	const cluster = "[10.96.0.10] [ns.svc.cluster.local svc.cluster.local cluster.local home]"
	for spec, want := range map[string]string{
		"dnsPolicy: ClusterFirst":                                cluster + " [ndots:5]",
		"dnsPolicy: ClusterFirst, hostNetwork: true":             "[127.0.0.53 192.0.2.53] [home] [edns0]",
		"dnsPolicy: Default":                                     "[169.254.96.10 192.0.2.53] [home] [edns0]",
		"dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.9]}": "[192.0.2.9] [] []",
		"dnsPolicy: ClusterFirst, dnsConfig: {searches: [home], options: [{name: ndots, value: '1'}]}": cluster +
			" [ndots:1]",
	} {
		r := machine.resolverOf(podWith(t, spec, ""), own)
		expect(t, spec, fmt.Sprint(r.Servers, r.Searches, r.Options), nil, want)
	}
}

func TestWhoAContainerRunsAs(t *testing.T) {
	for _, test := range [][4]string{
		{"", "", "", "0"},
		{"", "", "www", "www"},
		{"securityContext: {runAsUser: 1, runAsNonRoot: true}", "securityContext: {runAsUser: 2}", "www", "2"},
		{"securityContext: {runAsNonRoot: true}", "", "", "container has runAsNonRoot and image will run as root"},
		{
			"securityContext: {runAsNonRoot: true}", "", "www",
			"container has runAsNonRoot and image has non-numeric user (www), cannot verify user is non-root",
		},
		{"securityContext: {runAsNonRoot: true}", "securityContext: {runAsNonRoot: false}", "", "0"},
		{
			"securityContext: {seccompProfile: {type: Localhost, localhostProfile: ../x}}", "", "",
			"seccompProfile.localhostProfile must name a file in /node/seccomp",
		},
	} {
		pod := podWith(t, test[0], test[1])
		security, err := machine.security(pod, &pod.Spec.Containers[0], &runtimeapi.Image{Username: test[2]})
		got := security.GetRunAsUsername()
		if user := security.GetRunAsUser(); user != nil {
			got += fmt.Sprint(user.Value)
		}
		expect(t, fmt.Sprint(test), got, err, test[3])
	}
}

func TestAPodsLabelsCannotOverrideTheAgents(t *testing.T) {
	pod := podWith(t, "", "")
	pod.UID, pod.Labels = "mine", map[string]string{UIDLabel: "theirs", OwnerLabel: "/else"}
	config, err := machine.Sandbox(pod, 0, "/logs", Resolver{})
	expect(t, "the labels", config.Labels[UIDLabel]+" "+config.Labels[OwnerLabel], err, "mine /node")
}
