package probe_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/setpoint/setpoint/internal/node/cri/lifecycle"
	"github.com/setpoint/setpoint/internal/node/cri/probe"
)

func parse(t *testing.T, fields string) *corev1.Probe {
	t.Helper()
	p := &corev1.Probe{PeriodSeconds: 10, TimeoutSeconds: 30, SuccessThreshold: 1, FailureThreshold: 3}
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestProbeTimingAndThresholds(t *testing.T) {
	const never = time.Hour
	for name, test := range map[string]struct {
		spec corev1.Container
		// The container answers from up to down, and fails with the error otherwise.
		up, down time.Duration
		err      error
		want     string
	}{
		"ready as soon as it is up": {
			corev1.Container{ReadinessProbe: parse(t, "")}, 100 * time.Millisecond, never, nil, "125ms ready",
		},
		"not before its delay": {
			corev1.Container{ReadinessProbe: parse(t, "initialDelaySeconds: 4")}, 0, never, nil, "4s ready",
		},
		"after enough successes": {
			corev1.Container{ReadinessProbe: parse(t, "successThreshold: 3")}, 0, never, nil, "20s ready",
		},
		"and unready again":        {corev1.Container{ReadinessProbe: parse(t, "")}, 0, 15 * time.Second, nil, "0s ready, 40s unready"},
		"dead after its threshold": {corev1.Container{LivenessProbe: parse(t, "")}, never, never, nil, "30s killed"},
		"not for the node's fault": {corev1.Container{LivenessProbe: parse(t, "")}, never, never, probe.ErrNotRun, ""},
		"given all its time to start": {corev1.Container{
			StartupProbe: parse(t, "failureThreshold: 6"), LivenessProbe: parse(t, "failureThreshold: 1"),
		},
			never, never, nil, "1m0s killed"},
		"started, and only then ready": {
			corev1.Container{StartupProbe: parse(t, "initialDelaySeconds: 25"), ReadinessProbe: parse(t, "")}, 0,
			never, nil, "25s unready, 25s ready",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, got := time.Now(), []string{}
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				(&probe.Worker{
					Spec: &test.spec, StartedAt: began, OnFailure: func(string) {},
					Probe: func(context.Context, *corev1.Probe) error {
						if age := time.Since(began); age < test.up || age >= test.down {
							return errors.Join(errors.New("no"), test.err)
						}
						return nil
					},
					OnChange: func(h lifecycle.Health) {
						state := map[bool]string{true: "ready", false: "unready"}[h.Ready]
						if h.KillReason != "" {
							state = "killed"
						}
						got = append(got, fmt.Sprint(time.Since(began), " ", state))
					},
				}).Run(ctx)
				if got := strings.Join(got, ", "); got != test.want {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestProbesOverTheNetwork(t *testing.T) {
	router := http.NewServeMux()
	router.HandleFunc("/{$}", func(w http.ResponseWriter, req *http.Request) {
		if req.Host != "shop" || req.URL.RawQuery != "a=b" || !strings.HasPrefix(req.UserAgent(), "kube-probe/") {
			http.Error(w, "a secret", http.StatusTeapot)
		}
	})
	router.Handle("/here", http.RedirectHandler("/missing", http.StatusFound))
	router.Handle("/away", http.RedirectHandler("http://localhost:1/", http.StatusFound))
	web := httptest.NewTLSServer(router)
	defer web.Close()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	rpc, states := grpc.NewServer(), health.NewServer()
	states.SetServingStatus("sick", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	grpc_health_v1.RegisterHealthServer(rpc, states)
	go func() { _ = rpc.Serve(listener) }()
	defer rpc.Stop()

	port := func(l net.Listener) int32 { return int32(l.Addr().(*net.TCPAddr).Port) }
	target := probe.Target{
		PodIP: "127.0.0.1",
		Spec:  &corev1.Container{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: port(web.Listener)}}},
	}
	for fields, want := range map[string]string{
		`httpGet: {scheme: HTTPS, port: web, path: "/?a=b", httpHeaders: [{name: Host, value: shop}]}`: "<nil>",
		"httpGet: {scheme: HTTPS, port: web}":                          "HTTP probe failed with statuscode: 418",
		"httpGet: {scheme: HTTPS, port: web, path: here}":              "HTTP probe failed with statuscode: 404",
		"httpGet: {scheme: HTTPS, port: web, path: /away}":             "<nil>",
		"tcpSocket: {port: web}":                                       "<nil>",
		"tcpSocket: {port: other}":                                     `it could not be tried: the container has no port named "other"`,
		fmt.Sprintf("grpc: {port: %d}", port(listener)):                "<nil>",
		fmt.Sprintf("grpc: {port: %d, service: sick}", port(listener)): `service unhealthy (responded with "NOT_SERVING")`,
	} {
		if got := fmt.Sprint(target.Probe(t.Context(), parse(t, fields))); got != want {
			t.Errorf("%s: got %s, want %s", fields, got, want)
		}
	}
}
