//go:build unix

// Failover times how long no controller works after the leader gets a signal, for kube-controller-manager and
// for setpoint controllers, on the same API server and with the same Lease settings. docs/performance.md has the method.
//
//	go run ./bench/failover -kubeconfig FILE -upstream FOLDER -setpoint PROGRAM
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	kubeconfig = flag.String("kubeconfig", "", "`file` that names a cluster without controllers, made for this")
	upstream   = flag.String("upstream", "", "`folder` with kube-controller-manager")
	setpoint   = flag.String("setpoint", "", "Setpoint's `program`")
	runs       = flag.Int("runs", 5, "how often to take each measure")
)

// warmUp is the time that a standby gets to start. A random part of a retry period is added, so that signals fall
// anywhere between two renewals of the Lease.
const warmUp, retryPeriod = 4 * time.Second, 2 * time.Second

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := compare(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "failover:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context) error {
	if *kubeconfig == "" || *upstream == "" || *setpoint == "" || *runs < 1 {
		return errors.New("give -kubeconfig, -upstream and -setpoint, and at least one run")
	}
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "PROGRAM\tSIGNAL\tRUNS\tMEDIAN\tRANGE")
	for _, program := range [][]string{
		{filepath.Join(*upstream, "kube-controller-manager"), "--flex-volume-plugin-dir", os.TempDir()},
		{*setpoint, "controllers"},
	} {
		for _, end := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			times, err := pair{client, append(program, "--kubeconfig", *kubeconfig, "--secure-port", "0")}.measure(ctx, end)
			if err != nil {
				return err
			}
			slices.Sort(times)
			_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%v\t%v to %v\n", filepath.Base(program[0]), end, len(times),
				times[len(times)/2], times[0], times[len(times)-1])
		}
	}
	return table.Flush()
}

// A pair is a leader and its standby.
type pair struct {
	client  kubernetes.Interface
	command []string
}

func (p pair) measure(ctx context.Context, end syscall.Signal) (times []time.Duration, err error) {
	err = p.client.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(ctx, "kube-controller-manager",
		metav1.DeleteOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, err
	}
	var started []*exec.Cmd
	defer func() {
		for _, cmd := range started {
			_ = cmd.Process.Kill() // most have ended
			_ = cmd.Wait()
		}
	}()
	start := func() error {
		cmd := exec.Command(p.command[0], p.command[1:]...)
		if err := cmd.Start(); err != nil {
			return err
		}
		started = append(started, cmd)
		return nil
	}
	if err := start(); err != nil {
		return nil, err
	}
	if err := p.awaitWork(ctx); err != nil {
		return nil, err
	}
	for run := range *runs {
		if err := start(); err != nil {
			return nil, err
		}
		<-time.After(warmUp + rand.N(retryPeriod))
		leader, signalled := started[run], time.Now()
		if err := leader.Process.Signal(end); err != nil {
			return nil, err
		}
		_ = leader.Wait() // After this, only the new leader can do the work.
		if err := p.awaitWork(ctx); err != nil {
			return nil, err
		}
		times = append(times, time.Since(signalled).Round(time.Millisecond))
	}
	return times, nil
}

// awaitWork creates a Deployment, and returns once its Pod exists.
func (p pair) awaitWork(ctx context.Context) error {
	name := "probe-" + utilrand.String(8)
	labels := map[string]string{"app": name}
	_, err := p.client.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		pods, err := p.client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx,
			metav1.ListOptions{LabelSelector: "app=" + name, ResourceVersion: "0"})
		return err == nil && len(pods.Items) > 0, err
	})
}
