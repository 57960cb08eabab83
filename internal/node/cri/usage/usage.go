// Package usage measures the CPU, memory and disk usage of the machine and its containers, for the kubelet's stats
// summary.
package usage

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsv1 "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

// Interval is the time between two samples.
const Interval = 10 * time.Second

// A Meter keeps the latest stats summary. Only one goroutine may call Sample. Any may call Summary, and must not change
// the result.
type Meter struct {
	Runtime     cri.ContainerStatsManager
	Node, Owner string

	// last has the CPU time of each container by its ID, and the machine's under "".
	last    map[string]reading
	summary atomic.Pointer[statsv1.Summary]
}

type reading struct {
	at          time.Time
	nanoseconds uint64
}

// Summary returns the latest summary, or nil before the first sample. The rate of CPU usage takes two samples, so a new
// container has none.
func (m *Meter) Summary() *statsv1.Summary { return m.summary.Load() }

// Sample measures the usage, and replaces the summary.
func (m *Meter) Sample(ctx context.Context) error {
	containers, err := m.Runtime.ListContainerStats(ctx,
		&runtimeapi.ContainerStatsFilter{LabelSelector: map[string]string{translate.OwnerLabel: m.Owner}})
	if err != nil {
		return err
	}
	busy, err := busyTime()
	if err != nil {
		return err
	}
	total, available, err := Memory()
	if err != nil {
		return err
	}
	now, last := time.Now(), m.last
	m.last = map[string]reading{}
	cpu := func(id string, cur reading) *statsv1.CPUStats {
		m.last[id] = cur
		stats := &statsv1.CPUStats{Time: metav1.NewTime(cur.at), UsageCoreNanoSeconds: &cur.nanoseconds}
		if old, sampled := last[id]; sampled && cur.at.After(old.at) && cur.nanoseconds >= old.nanoseconds {
			stats.UsageNanoCores = new(uint64(float64(cur.nanoseconds-old.nanoseconds) / cur.at.Sub(old.at).Seconds()))
		}
		return stats
	}
	summary := &statsv1.Summary{Node: statsv1.NodeStats{
		NodeName: m.Node, CPU: cpu("", reading{now, uint64(busy)}),
		Memory: &statsv1.MemoryStats{
			Time: metav1.NewTime(now), AvailableBytes: &available, WorkingSetBytes: new(total - available),
		},
	}}
	index := map[string]int{}
	for _, c := range containers {
		if c.GetCpu().GetUsageCoreNanoSeconds() == nil { // it has exited
			continue
		}
		labels := c.Attributes.Labels
		uid := labels[translate.UIDLabel]
		if _, listed := index[uid]; !listed {
			index[uid] = len(summary.Pods)
			summary.Pods = append(summary.Pods, statsv1.PodStats{
				PodRef: statsv1.PodReference{
					UID: uid, Name: labels[translate.NameLabel], Namespace: labels[translate.NamespaceLabel],
				},
			})
		}
		pod := &summary.Pods[index[uid]]
		pod.Containers = append(pod.Containers, statsv1.ContainerStats{
			Name: labels[translate.ContainerLabel],
			CPU:  cpu(c.Attributes.Id, reading{time.Unix(0, c.Cpu.Timestamp), c.Cpu.UsageCoreNanoSeconds.Value}),
			Memory: &statsv1.MemoryStats{
				Time: metav1.NewTime(now), WorkingSetBytes: new(c.GetMemory().GetWorkingSetBytes().GetValue()),
			},
			Rootfs: &statsv1.FsStats{
				Time: metav1.NewTime(now), UsedBytes: new(c.GetWritableLayer().GetUsedBytes().GetValue()),
			},
		})
	}
	m.summary.Store(summary)
	return nil
}

func busyTime() (time.Duration, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	t := stat.CPUTotal
	return time.Duration((t.User + t.Nice + t.System + t.IRQ + t.SoftIRQ) * float64(time.Second)), err
}

// Memory returns the machine's total and available memory, in bytes.
func Memory() (total, available uint64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return 0, 0, fmt.Errorf("cannot read the machine's memory from /proc/meminfo: %w", err)
	}
	return *info.MemTotalBytes, *info.MemAvailableBytes, nil
}
