package core

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/setpoint/setpoint/internal/api/clusternet"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// serverServiceName names the Service in the default namespace through which Pods find the API.
const serverServiceName = "kubernetes"

var serverServiceKey = []types.NamespacedName{{Namespace: metav1.NamespaceDefault, Name: serverServiceName}}

func serverService(env *registry.Env) *corev1.Service {
	svc := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: serverServiceName,
			Labels: map[string]string{"component": "apiserver", "provider": "kubernetes"},
		},
		Spec: corev1.ServiceSpec{
			ClusterIP: env.Ranges.ServerIP().String(),
			Ports: []corev1.ServicePort{
				{Name: "https", Port: 443, TargetPort: intstr.FromInt32(int32(env.Advertised().Port()))},
			},
		},
	}
	if isServerIPTaken(env) {
		svc.Spec.ClusterIP = ""
	}
	return svc
}

// isServerIPTaken looks at all Services, since any can have got that address under an earlier range.
func isServerIPTaken(env *registry.Env) bool {
	return slices.ContainsFunc(registry.List[*corev1.Service](env.Cache, ""), func(svc *corev1.Service) bool {
		return slices.Contains(clusternet.ClusterIPs(&svc.Spec), env.Ranges.ServerIP())
	})
}

// startServerService leaves a stored Service its address even if the range has changed, since running Pods have that
// address in their environment.
func startServerService(ctx context.Context, s *registry.Storage[*corev1.Service]) error {
	want := serverService(s.Env)
	if _, stored := registry.Get[*corev1.Service](s.Env.Cache, want.Namespace, want.Name); !stored {
		return s.Ensure(ctx, want)
	}
	// The server may listen on another port than last time.
	_, err := s.Edit(request.WithNamespace(ctx, want.Namespace), want.Name, nil, nil, func(svc *corev1.Service) error {
		for i, port := range svc.Spec.Ports {
			if port.Name == want.Spec.Ports[0].Name {
				svc.Spec.Ports[i].TargetPort = want.Spec.Ports[0].TargetPort
			}
		}
		return nil
	})
	return err
}
