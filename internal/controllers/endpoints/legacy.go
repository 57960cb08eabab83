package endpoints

import (
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

const (
	managedByLabel = "endpoints.kubernetes.io/managed-by"
	legacyManager  = "endpoint-controller"
)

// Legacy keeps the Endpoints of each Service that has a selector. When the selector goes they stay,
// since from then on they are the user's to edit.
var Legacy = control.Controller[*corev1.Service]{
	Identity: control.Identity{Name: "endpoint"},
	For:      kinds.Services,
	Uses:     []control.Access{kinds.Pods.Read(), kinds.Endpoints.Read(control.Create, control.Update)},
	When:     selectsPods,
	Plan:     planLegacy,
}

func planLegacy(v control.View, svc *corev1.Service) (p control.Plan[*corev1.Service]) {
	pods := backends(v, svc)
	explain(&p, svc, pods)
	trigger, memory := triggerTime(v, svc, pods)
	p.Memory = memory
	subsets, truncated := truncate(subsetsOf(svc, pods))
	labels := inheritedLabels(svc)
	labels[managedByLabel] = legacyManager
	fill := func(e *corev1.Endpoints) {
		e.Labels, e.Annotations, e.Subsets = labels, withTrigger(e.Annotations, trigger), subsets
		delete(e.Annotations, corev1.EndpointsOverCapacity)
		if truncated {
			e.Annotations[corev1.EndpointsOverCapacity] = "truncated"
		}
	}

	switch stored, exists := kinds.Endpoints.Get(v, svc.Namespace, svc.Name); {
	case !exists:
		created := &corev1.Endpoints{ObjectMeta: metav1.ObjectMeta{Namespace: svc.Namespace, Name: svc.Name}}
		fill(created)
		p.Add(kinds.Endpoints.Create(created).OnFailure(control.Warning("FailedToCreateEndpoint",
			fmt.Sprintf("Failed to create endpoint for service %s/%s: %s", svc.Namespace, svc.Name, control.Cause))))
	case !maps.Equal(stored.Labels, labels) ||
		metav1.HasAnnotation(stored.ObjectMeta, corev1.EndpointsOverCapacity) != truncated ||
		!sameSubsets(stored.Subsets, subsets):
		p.Add(kinds.Endpoints.Update(stored, fill).OnFailure(control.Warning("FailedToUpdateEndpoint",
			fmt.Sprintf("Failed to update endpoint %s/%s: %s", svc.Namespace, svc.Name, control.Cause))))
	}
	return p
}

// LegacyCleaner deletes the Endpoints of a Service that is gone or has become an ExternalName. Endpoints have no owner
// reference, so the garbage collector cannot do it.
var LegacyCleaner = control.Controller[*corev1.Endpoints]{
	Identity: control.Identity{Name: "endpoint-cleaner", Component: legacyManager},
	For:      kinds.Endpoints,
	Uses:     []control.Access{kinds.Services.Read(), kinds.Endpoints.Read(control.Delete)},
	When:     func(e *corev1.Endpoints) bool { return e.DeletionTimestamp == nil && !isAPIServerEndpoints(e) },
	Plan:     planCleaning,
}

// isAPIServerEndpoints reports whether e is default/kubernetes, which the API server maintains itself.
func isAPIServerEndpoints(e *corev1.Endpoints) bool {
	return e.Namespace == metav1.NamespaceDefault && e.Name == "kubernetes"
}

var serviceTypes = kinds.Services.Only(func(old, cur *corev1.Service) bool { return old.Spec.Type != cur.Spec.Type })

// hadService is remembered for Endpoints whose Service has been seen. A user may create Endpoints before their Service,
// and those must not be deleted as if it were gone.
type hadService struct{}

func planCleaning(v control.View, e *corev1.Endpoints) (p control.Plan[*corev1.Endpoints]) {
	svc, exists := serviceTypes.Get(v, e.Namespace, e.Name)
	_, existed := control.Recall[hadService](v)
	if exists || existed {
		p.Memory = control.Remember(hadService{})
	}
	switch ours := e.Labels[managedByLabel] == legacyManager; {
	case !exists && (ours || existed):
		p.Add(kinds.Endpoints.Delete(e).Provided(control.Gone(control.Ref{
			Resource: kinds.Services.Resource, Namespace: e.Namespace, Name: e.Name,
		})))
		p.Why = "its Service is gone"
	case exists && ours && svc.Spec.Type == corev1.ServiceTypeExternalName:
		p.Add(kinds.Endpoints.Delete(e))
		p.Why = "its Service has become an ExternalName"
	}
	return p
}
