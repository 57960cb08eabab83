// Package probe tries a container's probes and calls its hooks. It decides when each probe is tried, and what the
// results amount to.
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
	// The names by which servers and meshes know a kubelet's requests.
	probeAgent, hookAgent = "kube-probe/1.34", "kube-lifecycle/1.34"
	mostRedirects         = 10
)

// ErrUntried is wrapped by the error of a probe that says nothing about the container, since the node could not try it.
var ErrUntried = errors.New("it could not be tried")

// A Target is one run of a container.
type Target struct {
	Spec  *corev1.Container
	PodIP string
	// Exec runs a command in it, and fails unless that exits with 0. A timeout of 0 is none.
	Exec func(ctx context.Context, command []string, timeout time.Duration) error
}

// Try returns why a probe fails, or nil.
func (t Target) Try(ctx context.Context, probe *corev1.Probe) error {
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
		return t.askHealth(ctx, probe.GRPC)
	}
}

// Call runs a hook to its end, or to the context's. Any answer to an HTTP request counts as success.
func (t Target) Call(ctx context.Context, hook *corev1.LifecycleHandler) error {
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
			return "", fmt.Errorf("%w: the container has no port named %q", ErrUntried, port.StrVal)
		}
		number = t.Spec.Ports[i].ContainerPort
	}
	if host = cmp.Or(host, t.PodIP); host == "" { // which would mean the node
		return "", fmt.Errorf("%w: the Pod has no address", ErrUntried)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(number))), nil
}

// get keeps the answer's body to itself: it would end up in an event, and the spec chooses the host.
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
		// A Pod's certificate is not for its address.
		Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Hostname() != location.Hostname() {
				return http.ErrUseLastResponse
			} else if len(via) >= mostRedirects {
				return fmt.Errorf("stopped after %d redirects", mostRedirects)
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

func (t Target) askHealth(ctx context.Context, action *corev1.GRPCAction) error {
	address := net.JoinHostPort(t.PodIP, strconv.Itoa(int(action.Port)))
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(probeAgent), grpc.WithNoProxy())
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
