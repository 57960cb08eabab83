//go:build unix

package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/engine/leaderelection"
	"github.com/setpoint/setpoint/internal/testonly/clustertest"
	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const nodePorts = 12

// startReplicas starts three at once on a new etcd.
func startReplicas(t *testing.T) (replicas [3]*cluster.Cluster, clients [3]kubernetes.Interface) {
	opts := cluster.Options{
		Etcd: etcdtest.Start(t, 1).Config, Nodes: 2, Election: new(leaderelection.DefaultTiming()),
		Ranges: registry.ServiceRanges{NodePorts: utilnet.PortRange{Base: 30000, Size: nodePorts}},
	}
	var starting sync.WaitGroup
	for i := range replicas {
		starting.Go(func() {
			replicas[i] = must(cluster.Start(t.Context(), opts))
			clients[i] = kubernetes.NewForConfigOrDie(replicas[i].Config())
			t.Cleanup(func() { _ = replicas[i].Close() })
		})
	}
	starting.Wait()
	return replicas, clients
}

// together makes many requests at once, spread over the replicas, and returns how many succeeded.
func together(
	t *testing.T, clients [3]kubernetes.Interface, count int, request func(kubernetes.Interface, string) error, isRefusal func(error) bool,
) int {
	var succeeded atomic.Int64
	var asking sync.WaitGroup
	for i := range count {
		asking.Go(func() {
			if err := request(clients[i%len(clients)], fmt.Sprint("n", i)); err == nil {
				succeeded.Add(1)
			} else if !isRefusal(err) {
				t.Error(err)
			}
		})
	}
	asking.Wait()
	return int(succeeded.Load())
}

func TestReplicasActAsOneServer(t *testing.T) {
	replicas, clients := startReplicas(t)
	ctx, none := t.Context(), metav1.CreateOptions{}

	t.Run("what one has answered, the others know", func(t *testing.T) {
		for i := range 20 {
			name := fmt.Sprint("fresh-", i)
			must(clients[i%3].CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, none))
			must(clients[(i+1)%3].CoreV1().ServiceAccounts(name).Create(ctx,
				&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}, none))
			token := must(
				clients[(i+2)%3].CoreV1().ServiceAccounts(name).CreateToken(ctx,
					"robot", &authenticationv1.TokenRequest{}, none)).Status.Token
			asRobot := kubernetes.NewForConfigOrDie(replicas[i%3].WithToken(token))
			if got := must(
				asRobot.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{},
					none)).Status.UserInfo.Username; got != "system:serviceaccount:"+name+":robot" {
				t.Fatalf("the token is %s's", got)
			}
		}
	})

	t.Run("a custom kind is served by all, and collected", func(t *testing.T) {
		first, second := clustertest.Visit(t, replicas[0].Config()), clustertest.Visit(t, replicas[1].Config())
		first.Create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: keys.setpoint-keys.dev},
			spec: {group: setpoint-keys.dev, scope: Namespaced, names: {plural: keys, kind: Key}, versions: [{name: v1, served: true, storage: true,
			schema: {openAPIV3Schema: {type: object}}}]}}`)
		second.AwaitServed("setpoint-keys.dev/v1")
		owner := second.Create(`{apiVersion: setpoint-keys.dev/v1, kind: Key, metadata: {name: owner}}`)
		second.Create(
			`{apiVersion: v1, kind: ConfigMap, metadata: {name: child, ownerReferences: [{apiVersion: setpoint-keys.dev/v1, kind: Key, name: owner, uid: ` + string(owner.GetUID()) + `}]}}`)
		second.Delete(owner)
		clustertest.AwaitGone[*corev1.ConfigMap](second, "child")
	})

	t.Run("no node port is given out twice", func(t *testing.T) {
		made := together(t, clients, nodePorts+6, func(c kubernetes.Interface, name string) error {
			_, err := c.CoreV1().Services("default").Create(ctx, &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{
					Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}},
				},
			}, none)
			return err
		}, apierrors.IsForbidden)
		holders := map[int32]string{}
		for _, svc := range must(clients[0].CoreV1().Services("default").List(ctx, metav1.ListOptions{})).Items {
			if port := svc.Spec.Ports[0].NodePort; port != 0 {
				holders[port] = svc.Name
			}
		}
		if len(holders) != made || made < nodePorts/2 {
			t.Errorf("%d Services were made, and they hold %v", made, holders)
		}
	})

	t.Run("a quota is not overdrawn", func(t *testing.T) {
		const limit = 5
		c := clustertest.Visit(t, replicas[0].Config())
		c.Create(fmt.Sprintf(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {secrets: %d}}}`, limit))
		clustertest.Await(c, "few", func(q *corev1.ResourceQuota) bool { return len(q.Status.Used) > 0 })
		made := together(t, clients, 30, func(client kubernetes.Interface, name string) error {
			_, err := client.CoreV1().Secrets(c.Namespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, none)
			return err
		}, apierrors.IsForbidden)
		if made != limit {
			t.Errorf("%d Secrets were made under a quota of %d", made, limit)
		}
	})
}

// Every object of a cluster is replaced by junk, so this covers whatever a start reads or creates.
func TestValuesThatDoNotDecodeStopNoStartAndCanBeDeleted(t *testing.T) {
	members := etcdtest.Start(t, 1)
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	ctx, admin := t.Context(), members.Admin()
	opts := cluster.Options{Etcd: members.Config, Nodes: 1, Election: new(leaderelection.DefaultTiming())}
	first := must(cluster.Start(ctx, opts))
	must(kubernetes.NewForConfigOrDie(first.Config()).RESTClient().Post().AbsPath(definitions).
		SetHeader("Content-Type", "application/yaml").Body([]byte(`
metadata: {name: widgets.example.com}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
spec: {group: example.com, scope: Namespaced, names: {plural: widgets, kind: Widget},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}`)).DoRaw(ctx))
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	for _, kv := range must(admin.Get(ctx, "/registry/", clientv3.WithPrefix(), clientv3.WithKeysOnly())).Kvs {
		if key := string(kv.Key); !strings.HasPrefix(key, "/registry/setpoint-") && !strings.HasSuffix(key, "/widgets.example.com") {
			must(admin.Put(ctx, key, "junk"))
		}
	}
	collections := map[string]string{ // by the start of their keys
		"pods/a/":                "/api/v1/namespaces/a/pods",
		"events/a/":              "/api/v1/namespaces/a/events",
		"services/specs/a/":      "/api/v1/namespaces/a/services",
		"deployments/a/":         "/apis/apps/v1/namespaces/a/deployments",
		"example.com/widgets/a/": "/apis/example.com/v1/namespaces/a/widgets",
		"namespaces/":            "/api/v1/namespaces",
		"minions/":               "/api/v1/nodes",
		"apiextensions.k8s.io/customresourcedefinitions/": definitions,
	}
	for prefix := range collections {
		must(admin.Put(ctx, "/registry/"+prefix+"bad", "junk"))
	}

	second := must(cluster.Start(ctx, opts))
	t.Cleanup(func() { _ = second.Close() })
	config := second.Config()
	config.WarningHandler = rest.NoWarnings{}
	clients := kubernetes.NewForConfigOrDie(config)
	client := clients.CoreV1().RESTClient()
	must(client.Get().AbsPath("/readyz").DoRaw(ctx))
	served := func(ctx context.Context) (bool, error) {
		return client.Get().AbsPath("/apis/example.com/v1").Do(ctx).Error() == nil, nil
	}
	if err := wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, served); err != nil {
		t.Fatal(err)
	}
	for prefix, path := range collections {
		list := client.Get().AbsPath(path).Do(ctx)
		if list.Error() != nil || !strings.Contains(fmt.Sprint(list.Warnings()), "leaves out") {
			t.Errorf("listing %s: got %v and the warnings %v", path, list.Error(), list.Warnings())
		}
		if err := client.Get().AbsPath(path, "bad").Do(ctx).Error(); !strings.Contains(fmt.Sprint(err), "can only be deleted") {
			t.Errorf("getting %s/bad: %v", path, err)
		}
		for _, dryRun := range [][]string{{metav1.DryRunAll}, nil} {
			err := client.Delete().AbsPath(path, "bad").Body(&metav1.DeleteOptions{DryRun: dryRun}).Do(ctx).Error()
			if left := must(admin.Get(ctx, "/registry/"+prefix+"bad")).Count; err != nil || int(left) != len(dryRun) {
				t.Errorf("deleting %s/bad with dry run %v: got %v, and %d are left", path, dryRun, err, left)
			}
		}
	}
	must(admin.Put(ctx, "/registry/configmaps/a/bad", "junk"))
	if err := clients.CoreV1().ConfigMaps("a").Delete(ctx, "bad", metav1.DeleteOptions{}); err != nil { // in protobuf
		t.Error(err)
	}
}
