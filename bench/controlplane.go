//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/testkit/faults"
)

const (
	referenceCluster = "conformance/reference-cluster"
	// timeout bounds every wait for a control plane.
	timeout = 15 * time.Minute
)

// A controlPlane is a running control plane, and the client that drives it.
type controlPlane struct {
	*kubernetes.Clientset
	metadata metadata.Interface
	config   *rest.Config
	writes   atomic.Int64 // how many writes this client has requested

	folder    string
	processes []process
	startedIn time.Duration
	stop      func()
}

func (p *controlPlane) connect(kubeconfig string) (err error) {
	if p.config, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
		return err
	}
	p.config.QPS, p.config.ContentType, p.config.WarningHandler = -1, runtime.ContentTypeProtobuf, rest.NoWarnings{}
	p.config.DisableCompression = true
	p.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return faults.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet {
				p.writes.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	if p.Clientset, err = kubernetes.NewForConfig(p.config); err != nil {
		return err
	}
	p.metadata, err = metadata.NewForConfig(p.config)
	return err
}

// A starter starts a control plane in a folder.
type starter func(ctx context.Context, folder string) (*controlPlane, error)

// with starts a new control plane, runs a measurement on it, and stops it.
func (b *bench) with(ctx context.Context, start starter, measure func(context.Context, *controlPlane) error) error {
	folder, err := os.MkdirTemp(b.folder, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	p, err := start(ctx, folder)
	if err != nil {
		return err
	}
	defer func() { p.stop() }() // A measurement may restart it, which replaces stop.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return measure(ctx, p)
}

var readyAfter = regexp.MustCompile(`ready after (\d+) ms`)

// upstream starts etcd, the API server and the given parts, with their rate limits lifted.
func (b *bench) upstream(parts ...string) starter {
	return func(ctx context.Context, folder string) (*controlPlane, error) {
		p := &controlPlane{folder: folder, stop: func() { _ = exec.Command(referenceCluster, "down", folder).Run() }}
		up := exec.CommandContext(ctx, referenceCluster, append([]string{"up", folder}, parts...)...)
		up.Env = append(os.Environ(), "TUNED=1", "ETCD="+b.etcd)
		output, err := up.CombinedOutput()
		if ready := readyAfter.FindSubmatch(output); ready != nil && err == nil {
			p.startedIn, _ = time.ParseDuration(string(ready[1]) + "ms")
			err = p.connect(filepath.Join(folder, "kubeconfig"))
		} else {
			err = fmt.Errorf("upstream did not start: %s", output)
		}
		for _, name := range append([]string{"etcd", "apiserver"}, parts...) {
			pid, readErr := os.ReadFile(filepath.Join(folder, name+".pid"))
			number, _ := strconv.Atoi(string(bytes.TrimSpace(pid)))
			p.processes, err = append(p.processes, process(number)), errors.Join(err, readErr)
		}
		if err != nil {
			p.stop()
		}
		return p, err
	}
}

// launch starts one of Setpoint's commands, with its output in the folder.
func (b *bench) launch(folder string, args ...string) (_ process, stop func(), err error) {
	cmd := exec.Command(b.setpoint, args...)
	log, err := os.Create(filepath.Join(folder, args[0]+".log"))
	if err != nil {
		return 0, nil, err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	return process(cmd.Process.Pid), func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		_ = cmd.Wait()
	}, nil
}

// up starts Setpoint as its users do: on disk, with all controllers and checks.
func (b *bench) up(simulatedNodes int, flags ...string) starter {
	return func(ctx context.Context, folder string) (*controlPlane, error) {
		kubeconfig, began := filepath.Join(folder, "data", "kubeconfig"), time.Now()
		up, stop, err := b.launch(folder, append([]string{
			"up", "--data-dir", filepath.Dir(kubeconfig), "--nodes", strconv.Itoa(simulatedNodes),
			"--pod-pace", "none", // the control plane is measured, and upstream's Pods take no time here either
		}, flags...)...)
		if err != nil {
			return nil, err
		}
		p := &controlPlane{folder: folder, processes: []process{up}, stop: stop}
		err = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, timeout, true, func(context.Context) (bool, error) {
			if up.hasEnded() {
				output, _ := os.ReadFile(filepath.Join(folder, "up.log"))
				return false, fmt.Errorf("setpoint did not start: %s", output)
			}
			_, err := os.Stat(kubeconfig)
			return err == nil, nil
		})
		if err == nil {
			err = p.connect(kubeconfig)
		}
		if err == nil {
			err = p.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		}
		p.startedIn = time.Since(began)
		if err != nil {
			stop()
		}
		return p, err
	}
}

func (p process) anonymous() float64 { return p.memory("RssAnon") }

func (p process) peak() float64 { return p.memory("VmHWM") }

// metric sums those samples of a metric for whose lines wanted is true.
func (p *controlPlane) metric(ctx context.Context, name string, wanted func(line string) bool) (sum float64, err error) {
	text, err := p.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, name+"{") && wanted(line) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum, err
}

// profile records a CPU profile of Setpoint if -profiles is set. finish waits for that, and then records a heap
// profile.
func (b *bench) profile(ctx context.Context, p *controlPlane, name string, length time.Duration) (finish func()) {
	if b.profiles == "" {
		return func() {}
	}
	fetch := func(kind string, seconds time.Duration) {
		request := p.RESTClient().Get().AbsPath("/debug/pprof", kind)
		if seconds > 0 {
			request.Param("seconds", fmt.Sprint(int(seconds.Seconds())))
		}
		data, err := request.DoRaw(ctx)
		if err == nil {
			err = os.WriteFile(filepath.Join(b.profiles, name+"."+kind), data, 0o644)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "bench: no profile:", err)
		}
	}
	recorded := make(chan struct{})
	go func() { defer close(recorded); fetch("profile", length) }()
	return func() { <-recorded; fetch("heap", 0) }
}

// newClient returns a client with connections of its own.
func (p *controlPlane) newClient() (*kubernetes.Clientset, error) {
	config := rest.CopyConfig(p.config)
	config.Dial = (&net.Dialer{}).DialContext // A custom dialer keeps client-go from sharing a transport.
	return kubernetes.NewForConfig(config)
}
