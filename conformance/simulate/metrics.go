package main

import (
	"context"
	"fmt"
	"net"
	"net/http/httptest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/setpoint/setpoint/internal/node/metrics"
)

// serveMetrics answers for metrics.k8s.io on loopback, so the API server must run on this machine.
func serveMetrics(ctx context.Context, config *rest.Config) (stop func(), err error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	server := httptest.NewTLSServer(metrics.Handler(metrics.Live(client), nil))
	for path, manifest := range map[string]string{
		"/api/v1/namespaces/kube-system/services/simulated-metrics": `{apiVersion: v1, kind: Service,
			metadata: {name: simulated-metrics}, spec: {type: ExternalName, externalName: localhost}}`,
		"/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io": fmt.Sprintf(
			`{apiVersion: apiregistration.k8s.io/v1, kind: APIService,
			metadata: {name: v1beta1.metrics.k8s.io},
		spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
			insecureSkipTLSVerify: true, service: {namespace: kube-system, name: simulated-metrics, port: %d}}}`,
			server.Listener.Addr().(*net.TCPAddr).Port),
	} {
		apply := client.RESTClient().Patch(types.ApplyYAMLPatchType).AbsPath(path).Body([]byte(manifest)).
			VersionedParams(&metav1.PatchOptions{FieldManager: "simulate"}, metav1.ParameterCodec)
		if err := apply.Do(ctx).Error(); err != nil {
			server.Close()
			return nil, err
		}
	}
	return server.Close, nil
}
