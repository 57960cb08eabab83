// Package probe runs a container's startup, readiness and liveness probes, and calls its lifecycle hooks.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
	"github.com/setpoint/setpoint/internal/node/podstatus"
)

const (
	// These are the kubelet's user agents, by which servers and service meshes recognise probes and hooks.
	probeAgent, hookAgent = "kube-probe/1.34", "kube-lifecycle/1.34"
	maxRedirects          = 10
)

// ErrNotRun is wrapped by the error of a probe that the node could not run. That counts as neither success nor failure.
var ErrNotRun = errors.New("it could not be tried")

// A Target is the container instance that is probed.
type Target struct {
	Spec  *corev1.Container
	PodIP string
	// Exec runs a command in the container, and fails unless that exits with 0. A timeout of 0 means none.
	Exec func(ctx context.Context, command []string, timeout time.Duration) error
}

// Probe runs a probe once, and returns why it failed, or nil.
func (t Target) Probe(ctx context.Context, probe *corev1.Probe) error {
	timeout := time.Duration(probe.TimeoutSeconds) * time.Second
	if probe.Exec != nil {
		return t.Exec(ctx, translate.ProbeCommand(t.Spec, probe.Exec.Command), timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case probe.HTTPGet != nil:
		code, err := t.get(ctx, probe.HTTPGet, probeAgent)
		if err == nil && (code < http.StatusOK || code >= http.StatusBadRequest) {
			err = fmt.Errorf("HTTP probe failed with statuscode: %d", code)
		}
		return err
	case probe.TCPSocket != nil:
		return t.connect(ctx, probe.TCPSocket)
	default:
		return t.checkGRPC(ctx, probe.GRPC)
	}
}

// RunHook runs a lifecycle hook until it ends or the context does. Any response to an HTTP request counts as success.
func (t Target) RunHook(ctx context.Context, hook *corev1.LifecycleHandler) error {
	switch {
	case hook.Exec != nil:
		return t.Exec(ctx, hook.Exec.Command, 0)
	case hook.HTTPGet != nil:
		_, err := t.get(ctx, hook.HTTPGet, hookAgent)
		return err
	case hook.Sleep == nil:
		return nil
	}
	select {
	case <-time.After(podstatus.Seconds(&hook.Sleep.Seconds)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	number := port.IntVal
	if port.Type == intstr.String {
		i := slices.IndexFunc(t.Spec.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal })
		if i < 0 {
			return "", fmt.Errorf("%w: the container has no port named %q", ErrNotRun, port.StrVal)
		}
		number = t.Spec.Ports[i].ContainerPort
	}
	host = cmp.Or(host, t.PodIP)
	if host == "" { // an empty host would mean the node itself
		return "", fmt.Errorf("%w: the Pod has no address", ErrNotRun)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(number))), nil
}

// get returns only the status code. The body would end up in an Event, and the Pod's author chooses the host, so it
// would let them read from any server that the node can reach.
func (t Target) get(ctx context.Context, action *corev1.HTTPGetAction, agent string) (statusCode int, err error) {
	location, err := url.Parse(action.Path)
	if err != nil {
		location = &url.URL{Path: action.Path}
	}
	location.Scheme = strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP)))
	if location.Host, err = t.address(action.Host, action.Port); err != nil {
		return 0, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), nil)
	if err != nil {
		return 0, err
	}
	for _, header := range action.HTTPHeaders {
		req.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": agent, "Accept": "*/*"} {
		if _, given := req.Header[name]; !given {
			req.Header.Set(name, value)
		}
	}
	req.Host = req.Header.Get("Host")
	client := http.Client{
		// As in the kubelet, the certificate is not verified, because it is not issued for the Pod's IP.
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, DisableCompression: true,
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Hostname() != location.Hostname() {
				return http.ErrUseLastResponse
			} else if len(via) >= maxRedirects {
				return fmt.Errorf("stopped after %d redirects", maxRedirects)
			}
			return nil
		},
	}
	response, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func (t Target) connect(ctx context.Context, action *corev1.TCPSocketAction) error {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return err
	}
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (t Target) checkGRPC(ctx context.Context, action *corev1.GRPCAction) error {
	address := net.JoinHostPort(t.PodIP, strconv.Itoa(int(action.Port)))
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUserAgent(probeAgent), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	request := &grpc_health_v1.HealthCheckRequest{}
	if action.Service != nil {
		request.Service = *action.Service
	}
	response, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, request)
	if err == nil && response.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		err = fmt.Errorf("service unhealthy (responded with %q)", response.Status)
	}
	return err
}
