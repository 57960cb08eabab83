package apiserver_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"path"
	"reflect"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/randomobject"
)

const (
	podSpec  = `containers: [{name: a, image: a, resources: {limits: {cpu: 1000m}}}], automountServiceAccountToken: false`
	template = `selector: {matchLabels: {a: a}}, template: {metadata: {labels: {a: a}}, spec: {` + podSpec + `}}`
)

// fastPathKinds has a valid object of each kind that the fast path takes.
var fastPathKinds = []string{
	`apiVersion: v1, kind: Pod, spec: {` + podSpec + `}`,
	`apiVersion: v1, kind: Event, reason: Tested`,
	`apiVersion: v1, kind: Node`,
	`apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 10.0.0.1}], ports: [{port: 80}]}]`,
	`apiVersion: apps/v1, kind: ReplicaSet, spec: {` + template + `}`,
	`apiVersion: apps/v1, kind: Deployment, spec: {` + template + `}`,
	`apiVersion: apps/v1, kind: DaemonSet, spec: {` + template + `}`,
	`apiVersion: apps/v1, kind: StatefulSet, spec: {` + template + `}`,
	`apiVersion: batch/v1, kind: Job, spec: {manualSelector: true, ` +
		strings.Replace(template, "containers:", "restartPolicy: Never, containers:", 1) + `}`,
	`apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {holderIdentity: a}`,
	`apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, endpoints: [{addresses: [10.0.0.1]}]`,
	`apiVersion: policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 1, selector: {matchLabels: {b: b}}}`,
}

// A twin is one of three objects that get the same writes: by the library's handler, by the fast path where
// that takes them, and in requests that are offered to the fast path.
type twin struct {
	c        *clustertest.Cluster
	resource schema.GroupVersionResource
	sample   control.Object
	name     string
	way      string
}

func (tw twin) request(client rest.Interface, method string) *rest.Request {
	root := map[bool]string{true: "/api", false: "/apis"}[tw.resource.Group == ""]
	return client.Verb(method).AbsPath(path.Join(root, tw.resource.GroupVersion().String())).
		NamespaceIfScoped("default", tw.sample.GetNamespace() != "").Resource(tw.resource.Resource)
}

func (tw twin) get(t *testing.T) control.Object {
	obj, err := tw.request(
		tw.c.Client.CoreV1().RESTClient(), "GET").Name(tw.name).SetHeader("Accept", runtime.ContentTypeProtobuf).Do(t.Context()).Get()
	if apierrors.IsNotFound(err) {
		return nil
	}
	must(t, err)
	return obj.(control.Object)
}

// write sends patch where the fast path gets w.Edit.
func (tw twin) write(t *testing.T, component, manager string, w inprocess.TypedWrite, patch string) (taken bool, err error) {
	w.Resource, w.Namespace, w.Name = tw.resource, tw.sample.GetNamespace(), tw.name
	if tw.way == "short" {
		var before runtime.Object
		if w.Body != nil {
			before = w.Body.DeepCopyObject()
		}
		_, taken, err = tw.c.Control().FastPath(component, manager)(t.Context(), w)
		if !reflect.DeepEqual(before, w.Body) {
			t.Fatalf("the body has been changed:\n%s", diff.Diff(before, w.Body))
		}
		if taken {
			return true, err
		}
	}
	config := tw.c.Control().Writer("", component)
	config.UserAgent, config.WarningHandler = manager, rest.NoWarnings{}
	request := tw.request(kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient(),
		map[string]string{"create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}[w.Verb])
	if w.Verb != "create" || w.Subresource != "" {
		request.Name(w.Name)
	}
	if w.Subresource != "" {
		request.SubResource(w.Subresource)
	}
	if tw.way == "usual" {
		request.Param("pretty", "false") // any option keeps it from the fast path
	}
	switch request.SetHeader("Accept", runtime.ContentTypeProtobuf); w.Verb {
	case "patch":
		request.SetHeader("Content-Type", string(types.MergePatchType)).Body([]byte(patch))
	default:
		if w.Verb == "delete" {
			w.Body = &w.Deletion
		}
		protobuf, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeProtobuf)
		body, err := runtime.Encode(scheme.Codecs.EncoderForVersion(protobuf.Serializer, tw.resource.GroupVersion()),
			w.Body.DeepCopyObject())
		must(t, err)
		request.SetHeader("Content-Type", runtime.ContentTypeProtobuf).Body(body)
	}
	return false, request.Do(t.Context()).Error()
}

// randomWrite is the same for both twins, given the same seed.
func (tw twin) randomWrite(seed int64, current control.Object) (w inprocess.TypedWrite, patch string) {
	random := randomobject.New(seed)
	edited := func(obj control.Object) control.Object {
		next := random.Edited(obj).(control.Object)
		next.SetName(tw.name)
		next.SetNamespace(obj.GetNamespace())
		if random.Intn(2) == 0 {
			likelyEdit(random, next)
		}
		randomobject.DropZeroTimes(next) // they would not survive the JSON of a later patch
		return next
	}
	_, isPod := tw.sample.(*corev1.Pod)
	switch dice := random.Intn(20); {
	case current == nil || dice == 0:
		return inprocess.TypedWrite{Verb: "create", Body: edited(tw.sample)}, ""
	case dice <= 2:
		policies := []*metav1.DeletionPropagation{
			nil, nil, new(metav1.DeletePropagationBackground), new(metav1.DeletePropagationForeground),
		}
		return inprocess.TypedWrite{Verb: "delete", Deletion: metav1.DeleteOptions{
			GracePeriodSeconds: []*int64{nil, new(int64(0)), new(int64(9))}[random.Intn(3)],
			PropagationPolicy:  policies[random.Intn(len(policies))],
			Preconditions:      &metav1.Preconditions{UID: new([]types.UID{current.GetUID(), current.GetUID(), "other"}[random.Intn(3)])},
		}}, ""
	case dice <= 5:
		finalizers, text := []string{"example.com/a"}, `["example.com/a"]`
		if random.Intn(3) > 0 {
			finalizers, text = nil, "null"
		}
		return inprocess.TypedWrite{
			Verb: "patch", Edit: func(obj runtime.Object) { obj.(control.Object).SetFinalizers(finalizers) },
		}, `{"metadata":{"finalizers":` + text + `}}`
	case dice <= 8 && isPod:
		binding := &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: tw.name, UID: current.GetUID()}, Target: corev1.ObjectReference{Name: "node"},
		}
		return inprocess.TypedWrite{Verb: "create", Subresource: "binding", Body: binding}, ""
	case dice <= 14 && reflect.ValueOf(current).Elem().FieldByName("Status").IsValid():
		return inprocess.TypedWrite{Verb: "update", Subresource: "status", Body: edited(current)}, ""
	}
	return inprocess.TypedWrite{Verb: "update", Body: edited(current)}, ""
}

// likelyEdit does what controllers and policies do, which random edits seldom hit on.
func likelyEdit(random randomobject.Source, obj control.Object) {
	n := random.Int31n(4)
	switch obj := obj.(type) {
	case *corev1.Pod:
		obj.Status.Phase, obj.Status.PodIP = []corev1.PodPhase{corev1.PodRunning, corev1.PodSucceeded}[n/3], fmt.Sprint("10.0.0.", n)
	case *appsv1.ReplicaSet:
		obj.Spec.Replicas, obj.Status.Replicas = &n, n
	case *coordinationv1.Lease:
		obj.Spec.RenewTime = new(metav1.NowMicro())
	}
	switch random.Intn(12) {
	case 0, 1, 2:
		obj.SetLabels(map[string]string{"do": []string{"deny", "mutate", "nothing"}[n%3]})
	case 3:
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: "a", UID: "a"}
		obj.SetOwnerReferences([]metav1.OwnerReference{owner, owner}[:1+n%2])
	case 4:
		obj.SetResourceVersion("1")
	}
}

func withoutIdentity(obj control.Object) control.Object {
	if obj != nil {
		obj = obj.DeepCopyObject().(control.Object)
		obj.SetName("")
		obj.SetUID("")
		obj.SetResourceVersion("")
	}
	return obj
}

func TestTheFastPathGivesTheHandlersResults(t *testing.T) {
	clustertest.RunWith(t, clustertest.Embedded, clustertest.Options{Controllers: []string{"none"}},
		func(t *testing.T, c *clustertest.Cluster) {
			const match = `matchConstraints: {resourceRules: [{apiGroups: ["*"], apiVersions: [v1], resources: ["*", "*/status"], operations: [CREATE, UPDATE%s]}]}`
			c.Create(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}`)
			c.Create(`{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [{type: Container, default: {memory: 1Gi}}]}}`)
			c.Create(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: a}, roleRef: {kind: ClusterRole, name: cluster-admin, apiGroup: ` + rbacv1.GroupName + `},
			subjects: [{kind: ServiceAccount, namespace: kube-system, name: mighty}]}`)
			c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {` + fmt.Sprintf(match, ", DELETE") + `,
			validations: [{expression: "(object != null ? object.metadata.?labels.?do.orValue('') != 'deny' : oldObject.metadata.?labels.?do.orValue('') != 'nothing') && 'system:authenticated' in request.userInfo.groups"}]}}`)
			c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p, validationActions: [Deny]}}`)
			c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicy, metadata: {name: p}, spec: {` + fmt.Sprintf(match, "") + `, reinvocationPolicy: Never,
			matchConditions: [{name: sometimes, expression: "object.metadata.?labels.?do.orValue('') == 'mutate'"}],
			mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/metadata/labels/by', value: request.operation + request.options.kind}]"}}]}}`)
			c.Create(`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingAdmissionPolicyBinding, metadata: {name: p}, spec: {policyName: p}}`)

			random := rand.New(rand.NewPCG(1, 2))
			for _, text := range fastPathKinds {
				decoded, kind, err := scheme.Codecs.UniversalDeserializer().Decode([]byte("---\n{"+text+"}"), nil, nil)
				must(t, err)
				sample := decoded.(control.Object)
				if sample.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{}); kind.Kind != "Node" {
					sample.SetNamespace("default")
				}
				resource, _ := meta.UnsafeGuessKindToResource(*kind)
				var made, refused int
				for step := range map[bool]int{true: 600, false: 150}[kind.Kind == "Pod"] {
					c.Advance(time.Duration(random.IntN(int(time.Second))))
					seed, manager, component := random.Int64(), []string{"a", "a", "b"}[random.IntN(3)],
						cmp.Or(map[int]string{0: "stranger"}[random.IntN(30)], "mighty")
					var (
						ends      [3]control.Object
						errs      [3]error
						revisions [3]uint64
						w         inprocess.TypedWrite
					)
					for i, way := range []string{"usual", "short", "offer"} {
						tw, before := twin{c, resource, sample, fmt.Sprint(way, "-", step/25), way}, c.Revision()
						var patch string
						var taken bool
						w, patch = tw.randomWrite(seed, tw.get(t))
						if taken, errs[i] = tw.write(t, component, manager, w, patch); taken && errs[i] == nil {
							made++
						} else if taken {
							refused++
						}
						ends[i], revisions[i] = withoutIdentity(tw.get(t)), c.Revision()-before
					}
					for i := 1; i < len(ends); i++ {
						if (errs[0] == nil) != (errs[i] == nil) || apierrors.ReasonForError(errs[0]) != apierrors.ReasonForError(errs[i]) ||
							revisions[0] != revisions[i] || !reflect.DeepEqual(ends[0], ends[i]) {
							t.Fatalf("%s %s %s, step %d, twin %d: the errors are %v, the revisions taken %v, and the objects differ by:\n%s",
								w.Verb, kind.Kind, w.Subresource, step, i, errs, revisions, diff.Diff(ends[0], ends[i]))
						}
					}
				}
				if made < 30 || refused < 5 {
					t.Errorf("%s: the fast path made only %d writes, and refused %d", kind.Kind, made, refused)
				}
			}
		})
}
