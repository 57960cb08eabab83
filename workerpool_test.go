//go:build unix

package setpoint_test

import (
	"fmt"
	"log/slog"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/inprocess"
	"github.com/setpoint/setpoint/internal/app/cluster"
	"github.com/setpoint/setpoint/internal/base/workerpool"
)

// BenchmarkWorkerPool shows what package workerpool saves. It creates Pods by the fast path, each on another goroutine
// as a controller does, and reports the CPU time of the whole process for each.
func BenchmarkWorkerPool(b *testing.B) {
	pool := workerpool.New()
	defer pool.Close()
	for _, way := range []struct {
		name  string
		start func(write func())
	}{
		{"goroutine", func(write func()) { go write() }},
		{"GrowStack", func(write func()) { go func() { workerpool.GrowStack(); write() }() }},
		{"pool", pool.Go},
	} {
		b.Run(way.name, func(b *testing.B) {
			c, err := cluster.Start(b.Context(), cluster.Options{
				Controllers: []string{"serviceaccount"}, Log: slog.New(slog.DiscardHandler),
			})
			if err != nil {
				b.Fatal(err)
			}
			defer c.Close()
			fastPath := c.Control().FastPath("replicaset-controller", "benchmark")
			began, done := cpuTime(b), make(chan error)
			for i := 0; b.Loop(); i++ {
				pod := &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("pod-", i)},
					Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
				}
				way.start(func() {
					_, taken, err := fastPath(b.Context(), inprocess.TypedWrite{
						Verb: "create", Resource: corev1.SchemeGroupVersion.WithResource("pods"),
						Namespace: pod.Namespace, Name: pod.Name, Body: pod,
					})
					if err == nil && !taken {
						err = fmt.Errorf("the fast path did not take %s", pod.Name)
					}
					done <- err
				})
				if err := <-done; err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(cpuTime(b)-began)/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
