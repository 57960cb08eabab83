//go:build linux

package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/base/version"
	"github.com/setpoint/setpoint/internal/node/cri/membership"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/registration"
)

const (
	mostPods = 110
	// lastRegistrationRetry is the longest wait for an API server that is not there yet.
	lastRegistrationRetry = 2 * time.Second
	rivalPatience         = registration.RenewInterval * 3 / 2
)

var errNameTaken = errors.New("its name is taken")

// describe returns the Node as the machine would have it, without conditions.
func (a *Agent) describe(nodeIP netip.Addr, listening *net.TCPAddr) (*corev1.Node, error) {
	memory, _, err := usage.Memory()
	if err != nil {
		return nil, err
	}
	disk, _, err := diskSpace(a.dir.Path)
	if err != nil {
		return nil, err
	}
	resources := func(memory uint64) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI), corev1.ResourcePods: *resource.NewQuantity(mostPods, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(memory), resource.BinarySI), corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk), resource.BinarySI),
		}
	}
	labels := registration.Labels(a.Name(), runtime.GOOS, runtime.GOARCH)
	labels[volumestate.LocalLabel] = "true"
	maps.Copy(labels, a.config.Labels)
	endpoint := listening.String()
	if listening.IP.IsUnspecified() {
		endpoint = net.JoinHostPort(nodeIP.String(), strconv.Itoa(listening.Port))
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: a.Name(), Labels: labels, Annotations: map[string]string{
			registration.EndpointAnnotation: endpoint, volumestate.FolderAnnotation: a.dir.Record.Claims,
		}},
		Status: corev1.NodeStatus{
			Capacity: resources(memory), Allocatable: resources(memory - min(memory, scarceMemory)),
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeIP.String()}, {Type: corev1.NodeHostName, Address: a.Name()}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(listening.Port)}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID: firstLine("/etc/machine-id"), SystemUUID: firstLine("/sys/class/dmi/id/product_uuid"), BootID: firstLine("/proc/sys/kernel/random/boot_id"),
				KernelVersion: firstLine("/proc/sys/kernel/osrelease"), OSImage: distribution(), OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
				ContainerRuntimeVersion: a.runtime.name + "://" + a.runtime.version, KubeletVersion: version.Kubernetes().GitVersion,
			},
		},
	}, nil
}

func diskSpace(path string) (total, free uint64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return stat.Blocks * uint64(stat.Bsize), stat.Bavail * uint64(stat.Bsize), err
}

// firstLine is empty on a machine without the file.
func firstLine(path string) string {
	text, _ := os.ReadFile(path)
	line, _, _ := strings.Cut(string(text), "\n")
	return line
}

func distribution() string {
	text, _ := os.ReadFile("/etc/os-release")
	for line := range strings.Lines(string(text)) {
		if name, found := strings.CutPrefix(line, "PRETTY_NAME="); found {
			return strings.Trim(name, "\"'\n")
		}
	}
	return "Linux"
}

func isFinalRefusal(err error) bool {
	return apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err) || apierrors.IsInvalid(err)
}

// register creates the Node, or takes over the one of its name. It tries again until it meets an error that is final.
func (a *Agent) register(ctx context.Context, self *corev1.Node, isFinal func(error) bool) error {
	for delay, told := 100*time.Millisecond, false; ; delay = min(2*delay, lastRegistrationRetry) {
		switch err := a.tryToRegister(ctx, self); {
		case err == nil:
			return nil
		case errors.Is(err, membership.ErrOtherCluster):
			return err
		case errors.Is(err, errNameTaken) || isFinal(err):
			return fmt.Errorf("cannot register the node: %w", err)
		case !told && ctx.Err() == nil:
			told = true
			a.log.Warn("Waiting for the API server to take the node", "err", err)
		}
		if !bell(nil).await(ctx, delay) {
			return ctx.Err()
		}
	}
}

func (a *Agent) tryToRegister(ctx context.Context, self *corev1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+rivalPatience)
	defer cancel()
	nodes := a.client.CoreV1().Nodes()
	// A watch would wait in silence for rights that it lacks.
	if _, err := a.client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsForbidden(err) {
		return fmt.Errorf("the group system:nodes needs the ClusterRole system:node-proxier: %w", err)
	}
	if _, err := membership.Check(ctx, a.dir, a.client.CoreV1(), a.authorities); err != nil {
		return err
	}
	// A restart makes no write that it does not need, which admission could refuse.
	node, err := nodes.Get(ctx, self.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = nodes.Create(ctx, self, metav1.CreateOptions{})
		return err
	} else if err != nil {
		return err
	}
	if address := registration.Address(node, corev1.NodeInternalIP); node.Labels[registration.SimulatedLabel] == "true" {
		return fmt.Errorf("%w by a simulated node: give another with --node-name", errNameTaken)
	} else if address != a.machine.HostIP && registration.IsReady(node) && a.leaseIsRenewed(ctx) {
		return fmt.Errorf("%w by the machine at %s, which is running: give another with --node-name", errNameTaken, address)
	}
	if includes(node.Labels, self.Labels) && includes(node.Annotations, self.Annotations) {
		return nil
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: self.Labels, Annotations: self.Annotations}})
	if err == nil {
		_, err = nodes.Patch(ctx, self.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func includes(all, some map[string]string) bool {
	return labels.SelectorFromValidatedSet(some).Matches(labels.Set(all))
}

// leaseIsRenewed tells another machine of the same name from this one's last agent, which had another address.
// It watches, since the two clocks may differ.
func (a *Agent) leaseIsRenewed(ctx context.Context) bool {
	version := func() string {
		lease, _ := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, a.Name(), metav1.GetOptions{})
		return lease.ResourceVersion // or none
	}
	first := version()
	for end := time.Now().Add(rivalPatience); time.Now().Before(end) && bell(nil).await(ctx, time.Second); {
		if next := version(); next != first && next != "" {
			return true
		}
	}
	return false
}

// keepLease tells the cluster that the agent is alive.
func (a *Agent) keepLease(ctx context.Context) {
	trouble := complaint{log: a.log, about: "Cannot renew the node's Lease"}
	for delay := time.Duration(0); bell(nil).await(ctx, delay); {
		if delay = registration.RenewInterval; trouble.note(ctx, a.renewLease(ctx)) {
			delay = time.Second
		}
		a.health.leaseFails.Store(trouble.ongoing)
	}
}

func (a *Agent) renewLease(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, found := a.known.nodes.get(a.Name())
	if !found {
		return errNodeDeleted
	}
	leases := a.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = leases.Create(ctx, registration.NewLease(node, time.Now()), metav1.CreateOptions{})
	} else if err == nil {
		registration.Renew(lease, node, time.Now())
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}
