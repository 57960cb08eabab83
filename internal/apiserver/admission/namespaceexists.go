package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// namespaceExists refuses every write in a namespace that does not exist.
func namespaceExists(env *Env) plugin {
	return plugin{validate: func(_ context.Context, r request) error {
		if lacksNamespace(env.Cache, r) {
			return apierrors.NewNotFound(namespacesResource, r.GetNamespace())
		}
		return nil
	}}
}

func lacksNamespace(cache registry.Cache, r request) bool {
	_, found := registry.Get[*corev1.Namespace](cache, "", r.GetNamespace())
	return !found && needsNamespace(r)
}
