package apiserver_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/testonly/randomobject"
)

const (
	everyRequest = `[{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]`
	nodesPath    = "/api/v1/nodes"
	crdsPath     = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

func webhookOnEverything(kind, host string) string {
	return `{apiVersion: admissionregistration.k8s.io/v1, kind: ` + kind + `WebhookConfiguration, metadata: {name: all},
		webhooks: [{name: all.example.com, sideEffects: None, admissionReviewVersions: [v1], timeoutSeconds: 30,
			clientConfig: {url: "https://` + host + `"}, rules: ` + everyRequest + `}]}`
}

func policyOnEverything(kind, spec, binding string) string {
	const head = `{apiVersion: admissionregistration.k8s.io/v1, metadata: {name: all}, kind: `
	return head + kind + `AdmissionPolicy, spec: {matchConstraints: {resourceRules: ` + everyRequest + `}, ` + spec + "}}\n---\n" +
		head + kind + `AdmissionPolicyBinding, spec: {policyName: all, ` + binding + `}}`
}

// restartInTime fails if the start fails, or waits for what is stored.
func (c *restartable) restartInTime() {
	c.t.Helper()
	must(c.t, c.Close())
	began := time.Now()
	c.start()
	if took := time.Since(began); took > 10*time.Second {
		c.t.Errorf("the start took %v", took)
	}
}

func (c *restartable) names(path string) (names []string) {
	for _, obj := range c.list(path) {
		names = append(names, obj.GetName())
	}
	return names
}

// Each obstacle refuses the writes that a start makes. Once it is removed they are made, with no further start.
func TestNoRefusalOfNodesStopsAStart(t *testing.T) {
	creating := func(manifests string) func(*restartable) func() {
		return func(c *restartable) func() {
			paths := c.create(manifests)
			return func() {
				for _, path := range slices.Backward(paths) {
					c.mustSend(http.MethodDelete, path, "", nil)
				}
			}
		}
	}
	for name, obstruct := range map[string]func(*restartable) (remove func()){
		"a dead webhook":    creating(webhookOnEverything("Validating", "dead.example")),
		"a hanging webhook": creating(webhookOnEverything("Mutating", "hanging.example")),
		"a policy": creating(
			policyOnEverything("Validating", `validations: [{expression: "false"}]`, `validationActions: [Deny]`)),
		"a broken mutation": creating(policyOnEverything("Mutating",
			`reinvocationPolicy: Never, mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'remove', path: '/none'}]"}}]`, "")),
		"a role without rules": func(c *restartable) func() {
			const role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:controller:kubelet"
			rules := c.asJSON(c.get(role).Object["rules"])
			c.mergePatch(role, `{"metadata": {"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}}, "rules": null}`)
			return func() { c.mergePatch(role, `{"rules": `+string(rules)+`}`) }
		},
		"a finalizer": func(c *restartable) func() {
			c.mergePatch(nodesPath+"/node-2", `{"metadata": {"finalizers": ["example.com/a"]}}`)
			return func() { c.mergePatch(nodesPath+"/node-2", `{"metadata": {"finalizers": null}}`) }
		},
	} {
		for _, wanted := range [][]string{{"node-1"}, {"node-1", "node-2", "node-3"}} {
			t.Run(fmt.Sprint(name, " and ", len(wanted), " nodes"), func(t *testing.T) {
				onFolder(t, cluster.Options{Nodes: 2, Controllers: []string{"none"}}, func(t *testing.T, c *restartable) {
					c.advance(time.Second)
					remove := obstruct(c)
					c.opts.Nodes = len(wanted)
					c.restartInTime()
					c.advance(20 * time.Second)
					remove()
					c.advance(time.Minute)
					if got := c.names(nodesPath); !slices.Equal(got, wanted) {
						t.Errorf("the nodes are %v, want %v", got, wanted)
					}
				})
			})
		}
	}
}

// everything returns each stored object once, whichever versions serve it. Namespaces come last.
func (c *restartable) everything() (all []*unstructured.Unstructured) {
	seen := sets.New[types.UID]()
	var namespaces []*unstructured.Unstructured
	for _, r := range c.served {
		if !slices.Contains(r.Verbs, "delete") || !slices.Contains(r.Verbs, "list") {
			continue
		}
		for _, obj := range c.list(r.path("")) {
			if r.Name == "namespaces" {
				namespaces = append(namespaces, &obj)
			} else if !seen.Has(obj.GetUID()) {
				all = append(all, &obj)
			}
			seen.Insert(obj.GetUID())
		}
	}
	return append(all, namespaces...)
}

// Whatever a cluster starts with is mistreated, as far as the API allows. Without the plugin that guards them,
// that includes the system namespaces, which the next start then finds guarded again.
func TestNoChangeOfABuiltInObjectStopsAStart(t *testing.T) {
	patch := func(c *restartable, obj *unstructured.Unstructured, body string) bool {
		_, ok := c.send(http.MethodPatch, c.pathOf(obj), string(types.MergePatchType), []byte(body))
		return ok
	}
	remove := func(c *restartable, obj *unstructured.Unstructured) bool {
		_, ok := c.send(http.MethodDelete, c.pathOf(obj), "", nil)
		return ok
	}
	replace := func(c *restartable, obj *unstructured.Unstructured, with map[string]any) bool {
		unstructured.RemoveNestedField(with, "metadata", "resourceVersion")
		removed := obj.GetKind() != "Namespace" && remove(c, obj)
		_, ok := c.send(http.MethodPost, c.collectionOf(obj), runtime.ContentTypeJSON, c.asJSON(with))
		return removed && ok
	}
	mistreatments := map[string]func(*restartable, *unstructured.Unstructured) bool{
		"deleted": remove,
		"terminating": func(c *restartable, obj *unstructured.Unstructured) bool {
			return patch(c, obj, `{"metadata": {"finalizers": ["example.com/a"]}}`) && remove(c, obj)
		},
		"deleted from terminating namespaces": func(c *restartable, obj *unstructured.Unstructured) bool {
			if obj.GetNamespace() == "" {
				return false
			}
			c.send(http.MethodDelete, "/api/v1/namespaces/"+obj.GetNamespace(), "", nil)
			return remove(c, obj)
		},
		"emptied and immutable": func(c *restartable, obj *unstructured.Unstructured) bool {
			return patch(c, obj, `{"rules": null, "subjects": null, "aggregationRule": null, "data": null, "immutable": true,
				"metadata": {"labels": null, "annotations": null}, "spec": {"ports": [{"port": 1}]}}`)
		},
		"bound to another role": func(c *restartable, obj *unstructured.Unstructured) bool {
			return obj.Object["roleRef"] != nil && unstructured.SetNestedField(obj.Object, "other", "roleRef", "name") == nil &&
				replace(c, obj, obj.Object)
		},
		"too large to be repaired": func(c *restartable, obj *unstructured.Unstructured) bool {
			if obj.GetName() != "system:node" || obj.GetKind() != "ClusterRole" {
				return false
			}
			for size := 3 << 19; size > 1<<20; size -= 400 {
				if patch(c, obj, `{"rules": [{"verbs": ["get"], "nonResourceURLs": ["/`+strings.Repeat("a", size)+`"]}]}`) {
					return true
				}
			}
			return false
		},
	}
	seeds := int64(2)
	if *thorough {
		seeds = 60
	}
	for seed := range seeds {
		random := randomobject.New(seed)
		mistreatments[fmt.Sprint("edited at random ", seed)] = func(c *restartable, obj *unstructured.Unstructured) bool {
			typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(c.asJSON(obj.Object), nil, nil)
			if err != nil {
				return false
			}
			edited, err := runtime.DefaultUnstructuredConverter.ToUnstructured(random.Edited(typed))
			must(c.t, err)
			_, updated := c.send(http.MethodPut, c.pathOf(obj), runtime.ContentTypeJSON, c.asJSON(edited))
			return updated || replace(c, obj, edited)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(mistreatments)) {
		t.Run(name, func(t *testing.T) {
			unguarded := apiserver.AdmissionConfig{Disable: []string{"NamespaceLifecycle"}}
			onFolder(t, cluster.Options{Nodes: 1, Controllers: []string{"none"}, Admission: unguarded}, func(t *testing.T, c *restartable) {
				c.advance(time.Second)
				accepted := 0
				for _, obj := range c.everything() {
					if mistreatments[name](c, obj) {
						accepted++
					}
				}
				if accepted == 0 {
					t.Error("the API accepted none of it")
				}
				c.opts.Admission, c.opts.Nodes = apiserver.AdmissionConfig{}, 2
				c.restartInTime()
				c.create(`{apiVersion: v1, kind: Namespace, metadata: {name: afterwards}}`)
			})
		})
	}
}

func TestBrokenExtensionsAndQuotasStopNoStart(t *testing.T) {
	onFolder(t, cluster.Options{Nodes: 1}, func(_ *testing.T, c *restartable) {
		const schema = `served: true, schema: {openAPIV3Schema: {type: object}}`
		crd := c.create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: as.example.com},
			spec: {group: example.com, scope: Cluster, names: {plural: as, kind: A}, versions: [{name: v1, storage: true, ` + schema + `}]}}`)[0]
		c.advance(time.Second)
		c.discover()
		c.create(`{apiVersion: example.com/v1, kind: A, metadata: {name: a}}`)
		c.mergePatch(crd, `{"spec": {"versions": [{"name": "v1", "served": true, "schema": {"openAPIV3Schema": {"type": "object"}}},
			{"name": "v2", "storage": true, "served": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
			"conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://hanging.example"}}}}}`)
		c.create(`{apiVersion: v1, kind: Service, metadata: {name: hanging}, spec: {type: ExternalName, externalName: hanging.example}}`)
		const remote = `service: {namespace: default, name: hanging}, insecureSkipTLSVerify: true, groupPriorityMinimum: 1, versionPriority: 1`
		c.create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.remote.example.com},
			spec: {group: remote.example.com, version: v1, ` + remote + `}}`)
		c.mergePatch("/apis/apiregistration.k8s.io/v1/apiservices/v1.apps",
			`{"spec": {"service": {"namespace": "default", "name": "hanging"}}}`)
		for _, namespace := range []string{"default", "kube-system", "kube-node-lease"} {
			quota := c.create(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: ` + namespace + `},
				spec: {hard: {services: 0, configmaps: 0, count/leases.coordination.k8s.io: 0, count/roles.rbac.authorization.k8s.io: 0}}}`)[0]
			c.mergePatch(quota+"/status",
				`{"status": {"hard": `+string(c.asJSON(c.get(quota).Object["spec"].(map[string]any)["hard"]))+`}}`)
		}
		const reader = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/extension-apiserver-authentication-reader"
		c.mustSend(http.MethodDelete, reader, "", nil)
		c.mustSend(http.MethodDelete, crd, "", nil)
		c.opts.Nodes = 2
		c.restartInTime()
		c.get(reader)
		c.get(nodesPath + "/node-2")
		c.list("/apis/apps/v1/deployments")
	})
}

func TestWhatAClusterNeedsComesBack(t *testing.T) {
	opts := cluster.Options{Nodes: 1, Admission: apiserver.AdmissionConfig{Disable: []string{"NamespaceLifecycle"}}}
	onFolder(t, opts, func(t *testing.T, c *restartable) {
		c.advance(time.Second)
		needed := map[string]types.UID{}
		for _, path := range []string{
			"/api/v1/namespaces/default", "/api/v1/namespaces/kube-system",
			"/api/v1/namespaces/kube-public", "/api/v1/namespaces/kube-node-lease",
			"/api/v1/namespaces/default/services/kubernetes", "/api/v1/namespaces/default/serviceaccounts/default",
			"/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
			"/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles/extension-apiserver-authentication-reader",
			"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/node-1", "/apis/networking.k8s.io/v1/servicecidrs/kubernetes",
		} {
			needed[path] = c.get(path).GetUID()
		}
		for _, namespace := range c.names("/api/v1/namespaces") {
			c.mustSend(http.MethodDelete, "/api/v1/namespaces/"+namespace, "", nil)
		}
		c.mustSend(http.MethodDelete, "/apis/networking.k8s.io/v1/servicecidrs/kubernetes", "", nil)
		// Its finalizer would keep it for as long as the Service kubernetes has an address in it.
		c.send(http.MethodPatch, "/apis/networking.k8s.io/v1/servicecidrs/kubernetes", string(types.MergePatchType),
			[]byte(`{"metadata": {"finalizers": null}}`))
		c.advance(15 * time.Second)
		for path, before := range needed {
			if c.get(path).GetUID() == before {
				t.Errorf("%s was never deleted", path)
			}
		}
	})
}
