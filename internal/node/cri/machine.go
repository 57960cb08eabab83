//go:build linux

package cri

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/volumestate"
	"github.com/setpoint/setpoint/internal/base/version"
	"github.com/setpoint/setpoint/internal/node/cri/usage"
	"github.com/setpoint/setpoint/internal/node/registration"
)

// initialNode returns the Node that describes this machine, without conditions.
func (a *Agent) initialNode(nodeIP netip.Addr, listening *net.TCPAddr) (*corev1.Node, error) {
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
			corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourcePods:             *resource.NewQuantity(maxPods, resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(int64(memory), resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk), resource.BinarySI),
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
			Capacity: resources(memory), Allocatable: resources(memory - min(memory, memoryPressureBytes)),
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: nodeIP.String()},
				{Type: corev1.NodeHostName, Address: a.Name()},
			},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(listening.Port)}},
			NodeInfo: corev1.NodeSystemInfo{
				MachineID:               firstLine("/etc/machine-id"),
				SystemUUID:              firstLine("/sys/class/dmi/id/product_uuid"),
				BootID:                  firstLine("/proc/sys/kernel/random/boot_id"),
				KernelVersion:           firstLine("/proc/sys/kernel/osrelease"),
				OSImage:                 distribution(),
				OperatingSystem:         runtime.GOOS,
				Architecture:            runtime.GOARCH,
				ContainerRuntimeVersion: a.runtime.name + "://" + a.runtime.version,
				KubeletVersion:          version.Kubernetes().GitVersion,
			},
		},
	}, nil
}

func diskSpace(path string) (total, free uint64, err error) {
	var stat unix.Statfs_t
	err = unix.Statfs(path, &stat)
	return stat.Blocks * uint64(stat.Bsize), stat.Bavail * uint64(stat.Bsize), err
}

// firstLine returns the first line of a file, or "" if it cannot be read.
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

func freePIDs() (int, error) {
	limit, err := strconv.Atoi(firstLine("/proc/sys/kernel/pid_max"))
	_, after, _ := strings.Cut(firstLine("/proc/loadavg"), "/") // "… RUNNING/ALL LAST"
	var used int
	_, scanErr := fmt.Sscan(after, &used)
	return limit - used, errors.Join(err, scanErr)
}
