//go:build unix

package e2e

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/setpoint/setpoint/internal/testonly/etcdtest"
)

var faultRounds = flag.Int("rounds", 1, "how many times three replicas suffer each fault")

type replica struct {
	folder string
	flags  []string
	*process
	client kubernetes.Interface
}

func (r *replica) start(t *testing.T) { r.process = startCluster(t, r.folder, r.flags...) }

func (r *replica) leads(ctx context.Context) bool {
	metrics, _ := r.client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	return strings.Contains(string(metrics), `leader_election_master_status{name="kube-controller-manager"} 1`)
}

// until polls a condition, with a time-out for each try, and fails the test if it never holds.
func until(t *testing.T, what string, holds func(context.Context) bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * patience); time.Now().Before(deadline); <-time.After(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		done := holds(ctx)
		cancel()
		if done {
			return
		}
	}
	t.Fatalf("it never happened that %s", what)
}

func setpoint(t *testing.T, folder string, args ...string) {
	t.Helper()
	cmd := exec.Command(filepath.Join(binFolder, "setpoint"), args...)
	cmd.Dir, cmd.Env = folder, isolatedEnv(folder)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", args, err, output)
	}
}

// A cluster moves from one data folder to three replicas on etcd, and then loses each of its parts in turn.
func TestThreeReplicasOutliveTheirParts(t *testing.T) {
	dependOnBinary(t)
	members := etcdtest.Start(t, 3)
	origin := t.TempDir()
	single := startCluster(t, origin)
	must(t, single.await(readyMessage))
	setpoint(t, origin, "kubectl", "--kubeconfig", "data/kubeconfig", "create", "deployment", "web", "--image", "web")
	setpoint(t, origin, "kubectl", "--kubeconfig", "data/kubeconfig", "rollout", "status", "deployment", "web")
	pods := podsOf(t, clientOf(t, single, origin))
	setpoint(t, origin, "backup", "--kubeconfig", "data/kubeconfig", "backup.tar.gz")
	single.kill()
	setpoint(t, origin, append([]string{"restore", "backup.tar.gz"}, members.Flags()...)...)

	replicas := make([]*replica, 3)
	for i := range replicas {
		replicas[i] = &replica{
			folder: t.TempDir(),
			flags: append(members.Flags(), "--nodes=3", "--leader-elect-lease-duration=4s",
				"--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=500ms"),
		}
		replicas[i].start(t)
	}
	var servers []coreclient.ConfigMapInterface
	for _, r := range replicas {
		r.client = clientOf(t, r.process, r.folder)
		servers = append(servers, r.client.CoreV1().ConfigMaps(metav1.NamespaceDefault))
	}
	h := record(t, servers...)

	// converges scales up through a replica, and checks that all earlier Pods remain and exactly two are added.
	converges := func(through *replica) {
		want := len(pods) + 2
		deployments := through.client.AppsV1().Deployments(metav1.NamespaceDefault)
		until(t, "the Deployment was scaled", func(ctx context.Context) bool {
			_, err := deployments.Patch(ctx, "web", types.MergePatchType,
				fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, want), metav1.PatchOptions{})
			return err == nil
		})
		until(t, "its Pods were available", func(ctx context.Context) bool {
			d, err := deployments.Get(ctx, "web", metav1.GetOptions{})
			return err == nil && isAvailable(d, want)
		})
		h.await(20)
		now := podsOf(t, through.client)
		if len(now) != want || slices.ContainsFunc(pods, func(uid types.UID) bool { return !slices.Contains(now, uid) }) {
			t.Fatalf("the Pods were %v, and are %v", pods, now)
		}
		pods = now
	}
	leaderAndOther := func() (leader, other *replica) {
		until(t, "just one replica led", func(ctx context.Context) bool {
			leaders := slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return !r.leads(ctx) })
			if len(leaders) == 1 {
				leader, other = leaders[0], replicas[(slices.Index(replicas, leaders[0])+1)%len(replicas)]
			}
			return leader != nil
		})
		return leader, other
	}

	converges(replicas[0])
	for range *faultRounds {
		leader, other := leaderAndOther()
		t.Log("the leader is killed")
		leader.kill()
		converges(other)
		leader.start(t)
		must(t, leader.await(readyMessage))

		leader, other = leaderAndOther()
		t.Log("the leader is frozen")
		must(t, leader.cmd.Process.Signal(syscall.SIGSTOP))
		converges(other)
		must(t, leader.cmd.Process.Signal(syscall.SIGCONT))
		converges(leader)

		t.Log("etcd's leader is killed")
		member := members.Leader()
		member.Kill()
		for _, r := range replicas {
			converges(r)
		}
		member.Start()

		t.Log("etcd's leader is frozen")
		thaw := members.Leader().Freeze()
		for _, r := range replicas {
			converges(r)
		}
		thaw()
	}
	converges(replicas[0])
	h.check()
}

func TestAReplicaLogsInAndLeavesAnotherClusterAlone(t *testing.T) {
	dependOnBinary(t)
	members := etcdtest.Start(t, 1, "--bcrypt-cost", "4")
	ctx, admin := t.Context(), members.Admin()
	done := func(_ any, err error) {
		t.Helper()
		must(t, err)
	}
	done(admin.Put(ctx, "/registry/ranges/servicenodeports", "upstream's"))
	done(admin.UserAdd(ctx, "root", "hunter2"))
	done(admin.UserGrantRole(ctx, "root", "root"))
	done(admin.AuthEnable(ctx))
	folder := t.TempDir()
	up := slices.Concat([]string{"SETPOINT_ETCD_PASSWORD=hunter2", "setpoint", "up", "--data-dir", "data"},
		members.Flags(), []string{"--etcd-user", "root", "--log-level", "debug"})

	refused := launch(t, folder, up...)
	code, err := refused.exitCode(patience)
	must(t, err)
	if code != 1 || !strings.Contains(refused.stderr.String(), "holds a cluster that is not Setpoint's") {
		t.Errorf("on upstream's prefix: got the exit code %d and %s", code, &refused.stderr)
	}
	own := launch(t, folder, append(up, "--etcd-prefix", "/setpoint")...)
	must(t, own.await(readyMessage))
	if output := fmt.Sprint(&refused.stderr, &own.stdout, &own.stderr); strings.Contains(output, "hunter2") {
		t.Errorf("the password was printed:\n%s", output)
	}
}

func isAvailable(d *appsv1.Deployment, replicas int) bool {
	return d.Status.ObservedGeneration == d.Generation && int(d.Status.AvailableReplicas) == replicas &&
		int(d.Status.Replicas) == replicas
}

func podsOf(t *testing.T, client kubernetes.Interface) (uids []types.UID) {
	until(t, "the Pods were listed", func(ctx context.Context) bool {
		list, err := client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
		if err == nil {
			for _, pod := range list.Items {
				uids = append(uids, pod.UID)
			}
		}
		return err == nil
	})
	return uids
}
