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
	clientrest "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/setpoint/setpoint/internal/testkit/faults"
)

const (
	referenceCluster = "conformance/reference-cluster"
	// patience bounds every wait for a control plane.
	patience = 15 * time.Minute
)

// A plane is a running control plane, and the client that drives it.
type plane struct {
	*kubernetes.Clientset
	metadata metadata.Interface
	config   *clientrest.Config
	writes   atomic.Int64 // that this client has asked for

	folder    string
	processes []process
	startedIn time.Duration
	stop      func()
}

func (p *plane) connect(kubeconfig string) (err error) {
	if p.config, err = clientcmd.BuildConfigFromFlags("", kubeconfig); err != nil {
		return err
	}
	p.config.QPS, p.config.ContentType, p.config.WarningHandler = -1, runtime.ContentTypeProtobuf, clientrest.NoWarnings{}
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
type starter func(ctx context.Context, folder string) (*plane, error)

// with runs a measure on a new control plane.
func (b *bench) with(ctx context.Context, start starter, measure func(context.Context, *plane) error) error {
	folder, err := os.MkdirTemp(b.folder, "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	p, err := start(ctx, folder)
	if err != nil {
		return err
	}
	defer func() { p.stop() }() // a measure may restart it
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return measure(ctx, p)
}

var readyAfter = regexp.MustCompile(`ready after (\d+) ms`)

// upstream starts etcd, the API server and the given parts, with their rate limits lifted.
func (b *bench) upstream(parts ...string) starter {
	return func(ctx context.Context, folder string) (*plane, error) {
		p := &plane{folder: folder, stop: func() { _ = exec.Command(referenceCluster, "down", folder).Run() }}
		up := exec.CommandContext(ctx, referenceCluster, append([]string{"up", folder}, parts...)...)
		up.Env = append(os.Environ(), "TUNED=1", "ETCD="+b.etcd)
		said, err := up.CombinedOutput()
		if ready := readyAfter.FindSubmatch(said); ready != nil && err == nil {
			p.startedIn, _ = time.ParseDuration(string(ready[1]) + "ms")
			err = p.connect(filepath.Join(folder, "kubeconfig"))
		} else {
			err = fmt.Errorf("upstream did not start: %s", said)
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
	return func(ctx context.Context, folder string) (*plane, error) {
		kubeconfig, began := filepath.Join(folder, "data", "kubeconfig"), time.Now()
		up, stop, err := b.launch(folder, append([]string{"up", "--data-dir", filepath.Dir(kubeconfig), "--nodes", strconv.Itoa(simulatedNodes)}, flags...)...)
		if err != nil {
			return nil, err
		}
		p := &plane{folder: folder, processes: []process{up}, stop: stop}
		err = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, patience, true, func(context.Context) (bool, error) {
			if up.hasEnded() {
				said, _ := os.ReadFile(filepath.Join(folder, "up.log"))
				return false, fmt.Errorf("setpoint did not start: %s", said)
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
		if p.startedIn = time.Since(began); err != nil {
			stop()
		}
		return p, err
	}
}

// A process is known by its id. What it has used comes from /proc, and is 0 once it is gone.
type process int

func (p process) stat() []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p))
	return strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
}

func (p process) hasEnded() bool {
	stat := p.stat()
	return len(stat) == 0 || stat[0] == "Z"
}

// cpu is in seconds.
func (p process) cpu() (seconds float64) {
	const user, system, ticksPerSecond = 11, 12, 100
	if stat := p.stat(); len(stat) > system {
		for _, field := range stat[user : system+1] {
			ticks, _ := strconv.ParseFloat(field, 64)
			seconds += ticks / ticksPerSecond
		}
	}
	return seconds
}

// memory is a line of the process's status, in MiB.
func (p process) memory(line string) float64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	_, value, _ := strings.Cut(string(text), line+":")
	var kib float64
	_, _ = fmt.Sscan(value, &kib)
	return kib / 1024
}

func (p process) resident() float64 { return p.memory("VmRSS") }

func (p process) anonymous() float64 { return p.memory("RssAnon") }

func (p process) peak() float64 { return p.memory("VmHWM") }

func (p *plane) total(of func(process) float64) (sum float64) {
	for _, member := range p.processes {
		sum += of(member)
	}
	return sum
}

// metric sums the samples of a metric whose lines are wanted.
func (p *plane) metric(ctx context.Context, name string, wanted func(line string) bool) (sum float64, err error) {
	text, err := p.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, name+"{") && wanted(line) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum, err
}

// profile records Setpoint's use of the processor, if profiles are wanted, and afterwards its heap.
func (b *bench) profile(ctx context.Context, p *plane, name string, length time.Duration) (finish func()) {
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

// separately returns a client with connections of its own.
func (p *plane) separately() (*kubernetes.Clientset, error) {
	config := clientrest.CopyConfig(p.config)
	config.Dial = (&net.Dialer{}).DialContext // which keeps client-go from sharing a transport
	return kubernetes.NewForConfig(config)
}
