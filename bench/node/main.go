//go:build linux

// Node compares setpoint node with upstream's kubelet and kube-proxy, in turn on one containerd and for one control
// plane, inside namespaces. It needs what package machinetest needs. docs/performance.md has the method.
//
//	go run ./bench/node -upstream FOLDER -setpoint PROGRAM
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/setpoint/setpoint/internal/api/podstate"
	"github.com/setpoint/setpoint/internal/node/registration"
	"github.com/setpoint/setpoint/internal/testonly/machinetest"
)

var (
	upstream = flag.String("upstream", "", "`folder` with kubelet and kube-proxy")
	setpoint = flag.String("setpoint", "", "Setpoint's `program`")
	runs     = flag.Int("runs", 21, "how many Pods to start, one at a time")
	rest     = flag.Duration("rest", time.Minute, "how long each side idles with two Pods before its memory is read")
	cached   = flag.Bool("cached", false, "leave the programs in the page cache as they are")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := compare(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "node:", err)
		os.Exit(1)
	}
}

// A bench is a machine with a control plane that has no node.
type bench struct {
	*machinetest.Machine
	client    kubernetes.Interface
	authority []byte
}

func compare(ctx context.Context) (err error) {
	if *upstream == "" || *setpoint == "" || *runs < 1 {
		return errors.New("give -upstream and -setpoint, and at least one run")
	}
	program, programErr := filepath.Abs(*setpoint)
	folder, folderErr := filepath.Abs(*upstream)
	if err := errors.Join(programErr, folderErr); err != nil {
		return err
	}
	if !*cached {
		if err := uncache(program, filepath.Join(folder, "kubelet"), filepath.Join(folder, "kube-proxy")); err != nil {
			return err
		}
	}
	b := &bench{}
	if b.Machine, err = machinetest.New("bench", "10.200.0.1", folder); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := b.startControlPlane(ctx, program); err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "NODE\tPOD START\tRANGE\tMEMORY\tWITHOUT MAPPED FILES\tIDLE CPU")

	agent, err := b.start(program, "node", "--kubeconfig", "join.yaml", "--node-name", "ours", "--cgroup-root", b.Cgroup)
	if err != nil {
		return err
	}
	row, err := b.measure(ctx, "ours", agent)
	if err := errors.Join(err, interrupt(agent)); err != nil {
		return err
	}
	fmt.Fprintln(table, "setpoint node\t"+row)
	if _, err := b.Shell(`"$1" node reset; "$1" kubectl delete node ours`, program); err != nil {
		return err
	}
	programs, err := b.startUpstream(ctx)
	if err != nil {
		return err
	}
	row, err = b.measure(ctx, b.Name, programs...)
	if err == nil {
		fmt.Fprintln(table, "kubelet and kube-proxy\t"+row)
	}
	return err
}

// uncache drops programs from the page cache, so that both sides read theirs from disk, as after a boot. A file that
// was just written is cached in folios of up to 2 MiB, each of which counts as resident once one byte of it is used.
func uncache(programs ...string) error {
	for _, program := range programs {
		file, err := os.Open(program)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) start(args ...string) (*exec.Cmd, error) {
	cmd := b.Command(args...)
	return cmd, cmd.Start() // it ends with the machine
}

func interrupt(cmd *exec.Cmd) error {
	pid, err := machinetest.ProgramOf(cmd)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Kill(pid, syscall.SIGINT), cmd.Wait())
}

func poll(ctx context.Context, what string, holds func() bool) error {
	condition := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, condition); err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

func (b *bench) startControlPlane(ctx context.Context, program string) error {
	if _, err := b.start(program, "up", "--nodes", "0", "--listen", b.IP+":6443"); err != nil {
		return err
	}
	if err := poll(ctx, "the control plane", func() bool {
		_, err := b.Shell(`"$1" token >join.yaml`, program)
		return err == nil
	}); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(b.Dir, ".local/state/setpoint/kubeconfig"))
	if err != nil {
		return err
	}
	config.Dial, config.QPS, b.authority = b.Dial, -1, config.CAData
	b.client, err = kubernetes.NewForConfig(config)
	return err
}

func (b *bench) awaitNode(ctx context.Context, name string, wanted func(*corev1.Node) bool) error {
	return poll(ctx, "the node "+name, func() bool {
		node, err := b.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		return err == nil && wanted(node)
	})
}

func (b *bench) startUpstream(ctx context.Context) ([]*exec.Cmd, error) {
	args, err := b.Kubelet(b.authority)
	if err != nil {
		return nil, err
	}
	kubelet, err := b.start(args...)
	if err != nil {
		return nil, err
	}
	var podRange string
	if err := b.awaitNode(ctx, b.Name, func(node *corev1.Node) bool {
		podRange = node.Spec.PodCIDR
		return podRange != ""
	}); err != nil {
		return nil, err
	}
	if args, err = b.KubeProxy(podRange); err != nil {
		return nil, err
	}
	proxy, err := b.start(args...)
	return []*exec.Cmd{kubelet, proxy}, err
}

// measure returns a row of the table. The first two Pods stay, and pull the image.
func (b *bench) measure(ctx context.Context, node string, programs ...*exec.Cmd) (string, error) {
	if err := b.awaitNode(ctx, node, func(node *corev1.Node) bool {
		return registration.IsReady(node) && len(node.Spec.Taints) == 0
	}); err != nil {
		return "", err
	}
	var starts []time.Duration
	for i := -2; i < *runs; i++ {
		took, err := b.startPod(ctx, fmt.Sprintf("%s-%d", node, i+2), i >= 0)
		if err != nil {
			return "", err
		} else if i >= 0 {
			starts = append(starts, took.Round(time.Millisecond))
		}
	}
	before, err := usageOf(programs)
	if err != nil {
		return "", err
	}
	select {
	case <-time.After(*rest):
	case <-ctx.Done():
	}
	after, err := usageOf(programs)
	slices.Sort(starts)
	row := fmt.Sprintf("%s\t%s to %s\t%d MiB\t%d MiB\t%.2f%% of a core",
		starts[len(starts)/2], starts[0], starts[len(starts)-1],
		after.resident>>20, after.anonymous>>20, 100*(after.cpuSeconds-before.cpuSeconds)/rest.Seconds())
	return row, errors.Join(err, ctx.Err())
}

// startPod returns the time from sending the create to seeing the Pod ready. With thenDelete it also deletes the Pod,
// and waits until it is gone.
func (b *bench) startPod(ctx context.Context, name string, thenDelete bool) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	pods := b.client.CoreV1().Pods(metav1.NamespaceDefault)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: machinetest.Image}}},
	}
	changes, err := pods.Watch(ctx, metav1.SingleObject(pod.ObjectMeta))
	if err != nil {
		return 0, err
	}
	began := time.Now()
	if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); err != nil {
		return 0, err
	}
	var took time.Duration
	_, err = watchtools.UntilWithoutRetry(ctx, changes, func(change watch.Event) (bool, error) {
		if pod, isPod := change.Object.(*corev1.Pod); took > 0 || !isPod || !podstate.Ready(pod) {
			return change.Type == watch.Deleted, nil
		}
		took = time.Since(began)
		if !thenDelete {
			return true, nil
		}
		return false, pods.Delete(ctx, name, metav1.DeleteOptions{})
	})
	return took, err
}

type usage struct {
	resident, anonymous uint64
	// cpuSeconds includes the time of children that have exited, such as nft.
	cpuSeconds float64
}

func usageOf(programs []*exec.Cmd) (total usage, _ error) {
	const ticksPerSecond = 100
	for _, cmd := range programs {
		pid, err := machinetest.ProgramOf(cmd)
		if err != nil {
			return total, fmt.Errorf("%s has ended: %w", cmd, err)
		}
		process, err := procfs.NewProc(pid)
		status, statusErr := process.NewStatus()
		stat, statErr := process.Stat()
		if err := errors.Join(err, statusErr, statErr); err != nil {
			return total, err
		}
		total.resident, total.anonymous = total.resident+status.VmRSS, total.anonymous+status.RssAnon
		total.cpuSeconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
	}
	return total, nil
}
