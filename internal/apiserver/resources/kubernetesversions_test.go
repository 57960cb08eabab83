package resources_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	migrationv1 "k8s.io/api/storagemigration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
)

func runVersion(t *testing.T, config features.Config, test func(*testing.T, *clustertest.Cluster)) {
	t.Helper()
	set, err := features.New(config)
	if err != nil {
		t.Fatal(err)
	}
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Features: set, Nodes: 1}, test)
}

// exchange sends YAML as JSON, and returns the code, the warnings and the body in one text.
func exchange(t *testing.T, c *clustertest.Cluster, method, url, contentType, body string) string {
	t.Helper()
	text, err := yaml.YAMLToJSON([]byte(body))
	if err != nil {
		t.Fatal(err)
	}
	req, _ := http.NewRequestWithContext(t.Context(), method, c.Config().Host+url, strings.NewReader(string(text)))
	req.Header.Set("Content-Type", "application/"+contentType)
	client, _ := rest.HTTPClientFor(c.Config())
	response, err := client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var answer json.RawMessage
	_ = json.NewDecoder(response.Body).Decode(&answer) // a 404 need not be JSON
	return strings.ReplaceAll(fmt.Sprintf("%d %s %s", response.StatusCode, response.Header.Values("Warning"), answer), `\"`, "'")
}

// wantParts takes what the text must have, and after a "!" what it must not.
func wantParts(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if part, unwanted := strings.CutPrefix(part, "!"); strings.Contains(text, part) == unwanted {
			t.Errorf("%s: has %q is %t in %.900s", what, part, unwanted, text)
		}
	}
}

func TestEachVersionServesItsResourcesAndRunsPods(t *testing.T) {
	for _, version := range features.Versions() {
		t.Run(version, func(t *testing.T) {
			runVersion(t, features.Config{Version: version}, func(t *testing.T, c *clustertest.Cluster) {
				info, err := c.Client.Discovery().ServerVersion()
				if err != nil || !strings.HasPrefix(info.GitVersion, "v"+version+".") || "1."+info.Minor != version {
					t.Errorf("/version is %v (%v)", info, err)
				}
				served := map[string]bool{}
				_, lists, _ := c.Client.Discovery().ServerGroupsAndResources()
				for _, list := range lists {
					for _, resource := range list.APIResources {
						served[path.Join(list.GroupVersion, resource.Name)] = true
					}
				}
				for _, resource := range c.Features().OptionalResources() {
					if !served[path.Join(resource.GroupVersion().String(), resource.Resource)] {
						t.Errorf("%s is not served", resource)
					}
				}
				if got, want := served["resource.k8s.io/v1/deviceclasses"], version >= "1.34"; got != want {
					t.Errorf("resource.k8s.io/v1 is served: %t", got)
				}
				warning := map[bool]string{true: "v1 Endpoints is deprecated", false: "200 []"}[version >= "1.33"]
				wantParts(t, "Endpoints", exchange(t, c, "GET", "/api/v1/endpoints", "json", ""), warning)

				c.Create(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {a: b}},
					template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}`)
				c.Settle()
				if status := clustertest.Get[*appsv1.Deployment](c, "web").Status; status.AvailableReplicas != 1 {
					t.Errorf("the Deployment has the status %+v", status)
				}
			})
		})
	}
}

func TestAFieldFromALaterVersionIsUnknown(t *testing.T) {
	const (
		pods    = "/api/v1/namespaces/default/podtemplates"
		unknown = "unknown field 'template.spec.hostnameOverride'"
		pod     = `{apiVersion: v1, kind: PodTemplate, metadata: {name: p}, template: {spec: {hostnameOverride: h,
			containers: [{name: c, image: i, volumeMounts: []}, {name: d, image: i, lifecycle: {stopSignal: SIGHUP}}]}}}`
		patch   = `{template: {spec: {hostnameOverride: h}}}`
		missing = `{metadata: {name: q}, template: {spec: {hostnameOverride: h}}}`
	)
	runVersion(t, features.Config{Version: "1.31"}, func(t *testing.T, c *clustertest.Cluster) {
		for _, step := range [][]string{
			{"POST", pods + "?fieldValidation=Strict", "json", pod, "400 ", "cannot be handled as a PodTemplate: strict decoding error", unknown},
			{"POST", pods + "?fieldValidation=Ignore&dryRun=All", "json", pod, "201 []", "!hostnameOverride"},
			{"PATCH", pods + "/p?fieldManager=m", "apply-patch+yaml", pod, "field not declared in schema"},
			{"POST", pods, "json", pod, "201 ", unknown, "'template.spec.containers[1].lifecycle.stopSignal'", `!hostnameOverride"`, `!stopSignal"`},
			{"PATCH", pods + "/p?fieldValidation=Strict", "strategic-merge-patch+json", patch, "422 ", unknown},
			{"PATCH", pods + "/p?fieldManager=late", "merge-patch+json", patch, "200 ", unknown, `"generation":1`, `!"late"`},
			{"PATCH", pods + "/p", "merge-patch+json", `{template: {spec: {hostnameOverride: true}}}`, "200 ", unknown},
			{"PATCH", pods + "/p", "merge-patch+json", `{template: {spec: {hostnameOverride: true, hostname: 1}}}`, "422 "},
			{"PATCH", pods + "/p", "strategic-merge-patch+json", `{template: {spec: {hostnameOverride: true}}}`, "200 ", unknown},
			{"PATCH", pods + "/p", "json-patch+json", `[{op: add, path: /template/spec/hostnameOverride, value: 1}]`, "200 ", unknown},
			{"PUT", pods + "/q", "json", missing, "404 ", unknown},
			{"PUT", pods + "/q?fieldValidation=Strict", "json", missing, "400 ", unknown},
			{"POST", "/api/v1/namespaces/default/pods?fieldValidation=Strict", "json", `{metadata: {name: p},
				spec: {containers: [{name: c, image: i}]}, status: {observedGeneration: 0}}`, "400 ", "'status.observedGeneration'"},
			{"POST", "/apis/storage.k8s.io/v1/csinodes", "json", `{metadata: {name: c}, status: 1}`, "201 ", "unknown field", `!"status"`},
			{"GET", "/apis/storage.k8s.io/v1/csinodes", "json", "", `"name":"c"`, `!"status"`},
			{"GET", "/openapi/v3/api/v1", "json", "", "200 ", `"hostUsers"`, `!"hostnameOverride"`, "!ContainerRestartRule"},
			{"GET", "/openapi/v2", "json", "", "200 ", "flowcontrol.v1beta3.FlowSchema", `!"hostnameOverride"`, "!resource.v1.Device"},
			{"GET", "/apis/resource.k8s.io/v1/deviceclasses", "json", "", "404 "},
			{"GET", pods + "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan", "json", "", "422 ", "WatchList"},
		} {
			wantParts(t, step[0]+" "+step[1], exchange(t, c, step[0], step[1], step[2], step[3]), step[4:]...)
		}
	})
}

func TestSelectorsErrorsAndWarningsFollowTheVersion(t *testing.T) {
	const (
		sets     = "/apis/apps/v1/replicasets?fieldSelector=status.replicas%3D1"
		slices   = "/apis/resource.k8s.io/v1/resourceslices?fieldSelector=spec.pool.name%3Da"
		node     = `{metadata: {name: twice}, spec: {podCIDRs: [10.1.0.0/24, 10.1.0.0/24]}}`
		services = "/api/v1/namespaces/default/services"
		balancer = `{metadata: {name: s}, spec: {type: LoadBalancer, loadBalancerIP: text, ports: [{port: 1}]}}`
		jobs     = "/apis/batch/v1/namespaces/default/jobs"
		job      = `{metadata: {name: j}, spec: {completionMode: Indexed, completions: 1, successPolicy: {rules: [{succeededCount: 1}]},
			template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}`
	)
	for version, steps := range map[string][][]string{
		"1.31": {
			{"GET", sets, "json", "", "400 "},
			{"POST", "/api/v1/nodes", "json", node, "422 ", "spec.podCIDRs[1]: Duplicate value"},
			{"POST", services, "json", balancer, "201 ", "spec.loadBalancerIP: not an IP address"},
			{"POST", jobs, "json", job, "201 "},
			{"PATCH", jobs + "/j/status", "merge-patch+json", `{status: {conditions: [{type: SuccessCriteriaMet, status: "True"}]}}`, "200 "},
			{"PATCH", jobs + "/j/status", "merge-patch+json", `{status: {conditions: null}}`, "422 ", "cannot disable"},
		},
		"1.34": {
			{"GET", slices, "json", "", "400 "},
			{"POST", "/api/v1/nodes", "json", node, "422 ", "!Duplicate value"},
			{"POST", services, "json", balancer, "201 []"},
		},
		"1.37": {{"GET", sets, "json", "", "200 "}, {"GET", slices, "json", "", "200 "}},
	} {
		runVersion(t, features.Config{Version: version}, func(t *testing.T, c *clustertest.Cluster) {
			for _, step := range steps {
				wantParts(t, version+" "+step[0]+" "+step[1], exchange(t, c, step[0], step[1], step[2], step[3]), step[4:]...)
			}
		})
	}
}

func TestCELFunctionsFromALaterVersionAreRefused(t *testing.T) {
	const rule = `"isSemver('1.2.3')"`
	objects := map[string]string{
		"/apis/apiextensions.k8s.io/v1/customresourcedefinitions": `{metadata: {name: as.example.com}, spec: {group: example.com,
			scope: Cluster, names: {plural: as, kind: A}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {
			type: object, properties: {a: {type: string, x-kubernetes-validations: [{rule: "self in [oldSelf, 'a']"}, {rule: ` + rule + `}]}}}}}]}}`,
		"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies": `{metadata: {name: p}, spec: {validations: [{expression: ` + rule + `}],
			matchConstraints: {resourceRules: [{apiGroups: [a], apiVersions: [v1], resources: [bs], operations: [CREATE]}]}}}`,
	}
	for version, want := range map[string][]string{"1.33": {"422 ", "undeclared reference to 'isSemver'", "!validations[0].rule"}, "1.34": {"201 "}} {
		runVersion(t, features.Config{Version: version}, func(t *testing.T, c *clustertest.Cluster) {
			for url, obj := range objects {
				wantParts(t, version, exchange(t, c, "POST", url, "json", obj), want...)
			}
		})
	}
}

func TestRuntimeConfig(t *testing.T) {
	const classes = "/apis/storage.k8s.io/v1beta1/volumeattributesclasses"
	runVersion(t, features.Config{
		Version: "1.31", Gates: map[string]bool{"VolumeAttributesClass": true},
		RuntimeConfig: map[string]bool{"api/all": true, "discovery.k8s.io/v1": false, "batch/v1/cronjobs": false},
	}, func(t *testing.T, c *clustertest.Cluster) {
		const policy = `{metadata: {name: p}, spec: {validations: [{expression: "true"}],
			matchConstraints: {resourceRules: [{apiGroups: [a], apiVersions: [v1], resources: [bs], operations: [CREATE]}]}}}`
		for _, step := range [][]string{
			{"PATCH", classes + "/c?fieldManager=m", "apply-patch+yaml", `{apiVersion: storage.k8s.io/v1beta1, kind: VolumeAttributesClass,
				metadata: {name: c}, driverName: d, parameters: {a: b}}`, "201 []", `"apiVersion":"storage.k8s.io/v1beta1"`},
			{"PATCH", classes + "/c", "merge-patch+json", `{driverName: e}`, "422 "},
			{"GET", "/apis/storage.k8s.io/v1alpha1/volumeattributesclasses?fieldSelector=metadata.name=c", "json", "", `"driverName":"d"`},
			{"GET", "/apis/storage.k8s.io/v1/volumeattributesclasses", "json", "", "404 "},
			{"POST", "/apis/admissionregistration.k8s.io/v1beta1/validatingadmissionpolicies", "json", policy, "201 ", "deprecated in v1.31+", `"f:failurePolicy"`},
			{"GET", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/p", "json", "", `"failurePolicy":"Fail"`},
			{"POST", "/apis/authentication.k8s.io/v1beta1/selfsubjectreviews", "json", "{}", "201 ", "v1beta1", "system:masters"},
			{"GET", "/apis/discovery.k8s.io/v1/endpointslices", "json", "", "404 "},
			{"GET", "/apis", "json", "", "!discovery.k8s.io", "storage.k8s.io/v1beta1"},
			{"GET", "/apis/batch/v1", "json", "", `"jobs"`, "!cronjobs"},
			{"GET", "/openapi/v2", "json", "", "200 ", "storage.v1beta1.VolumeAttributesClass", "!batch.v1.CronJob"},
		} {
			wantParts(t, step[0]+" "+step[1], exchange(t, c, step[0], step[1], step[2], step[3]), step[4:]...)
		}
		namespace := c.Create(`{apiVersion: v1, kind: Namespace, metadata: {name: short}}`)
		c.Create(`{apiVersion: v1, kind: Service, metadata: {name: s, namespace: short}, spec: {selector: {a: b}, ports: [{port: 1}]}}`)
		c.Settle()
		c.Delete(namespace)
		c.Settle()
		if left, found := clustertest.Find[*corev1.Namespace](c, "short"); found {
			t.Errorf("the namespace is not deleted: %+v", left.Status)
		}
	})
}

func TestStorageVersionMigration(t *testing.T) {
	const definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/as.example.com"
	storing := func(first bool) string {
		return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: as.example.com},
			spec: {group: example.com, scope: Namespaced, names: {plural: as, kind: A}, versions: [
			{name: v1, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}},
			{name: v2, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}}]}}`, first, !first)
	}
	runVersion(t, features.Config{}, func(t *testing.T, c *clustertest.Cluster) {
		c.Create(storing(true))
		c.Settle()
		before := c.Create(`{apiVersion: example.com/v1, kind: A, metadata: {name: a}}`).GetResourceVersion()
		wantParts(t, "before", exchange(t, c, "PATCH", definition, "merge-patch+json", storing(false)), `"storedVersions":["v1","v2"]`)
		c.Settle()
		for name, want := range map[string]string{"as": "Succeeded", "bs": "Failed"} {
			c.Create(`{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, metadata: {name: ` + name + `},
				spec: {resource: {group: example.com, resource: ` + name + `}}}`)
			c.Settle()
			if got := clustertest.Get[*migrationv1.StorageVersionMigration](c, name); !meta.IsStatusConditionTrue(got.Status.Conditions, want) {
				t.Errorf("%s has the status %+v, want %s", name, got.Status, want)
			}
		}
		wantParts(t, "the definition", exchange(t, c, "GET", definition, "json", ""), `"storedVersions":["v2"]`)
		wantParts(t, "the object", exchange(t, c, "GET", "/apis/example.com/v1/namespaces/default/as/a", "json", ""),
			"200 ", `!"resourceVersion":"`+before+`"`)
		done := clustertest.Get[*migrationv1.StorageVersionMigration](c, "as")
		done.Status.Conditions = nil
		_, err := c.Client.StoragemigrationV1().StorageVersionMigrations().UpdateStatus(t.Context(), done, metav1.UpdateOptions{})
		if !apierrors.IsInvalid(err) {
			t.Errorf("taking back the result: %v", err)
		}
	})
}
