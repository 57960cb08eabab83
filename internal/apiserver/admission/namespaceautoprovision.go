package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
)

// namespaceAutoProvision creates the namespace of a new object.
func namespaceAutoProvision(env *Env) plugin {
	return plugin{mutate: func(ctx context.Context, r request) error {
		if r.GetOperation() != admission.Create || r.IsDryRun() || !lacksNamespace(env.Cache, r) {
			return nil
		}
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: r.GetNamespace()}}
		if _, err := env.Client.CoreV1().Namespaces().Create(ctx, ns, metav1.CreateOptions{}); err != nil &&
			!apierrors.IsAlreadyExists(err) {
			return r.forbid("%w", err)
		}
		return nil
	}}
}
