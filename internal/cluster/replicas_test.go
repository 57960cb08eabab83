//go:build unix

package cluster_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"

	"github.com/setpoint/setpoint/internal/cluster"
	"github.com/setpoint/setpoint/internal/clustertest"
	"github.com/setpoint/setpoint/internal/election"
	"github.com/setpoint/setpoint/internal/etcdtest"
	"github.com/setpoint/setpoint/internal/registry"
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
		Etcd: etcdtest.Start(t, 1).Config, Nodes: 2, Election: new(election.DefaultTiming()),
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
func together(t *testing.T, clients [3]kubernetes.Interface, count int, request func(kubernetes.Interface, string) error, isRefusal func(error) bool) int {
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
			must(clients[(i+1)%3].CoreV1().ServiceAccounts(name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "robot"}}, none))
			token := must(clients[(i+2)%3].CoreV1().ServiceAccounts(name).CreateToken(ctx, "robot", &authenticationv1.TokenRequest{}, none)).Status.Token
			asRobot := kubernetes.NewForConfigOrDie(replicas[i%3].WithToken(token))
			if got := must(asRobot.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, none)).Status.UserInfo.Username; got != "system:serviceaccount:"+name+":robot" {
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
		second.Create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: child, ownerReferences: [{apiVersion: setpoint-keys.dev/v1, kind: Key, name: owner, uid: ` + string(owner.GetUID()) + `}]}}`)
		second.Delete(owner)
		clustertest.AwaitGone[*corev1.ConfigMap](second, "child")
	})

	t.Run("no node port is given out twice", func(t *testing.T) {
		made := together(t, clients, nodePorts+6, func(c kubernetes.Interface, name string) error {
			_, err := c.CoreV1().Services("default").Create(ctx, &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort, Ports: []corev1.ServicePort{{Port: 80}}},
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
