package core

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var serviceAccounts = &registry.Kind[*corev1.ServiceAccount]{
	Resource:            "serviceaccounts",
	ShortNames:          []string{"sa"},
	PrepareCreate:       func(_ context.Context, sa *corev1.ServiceAccount) { keepOnlySecretNames(sa) },
	PrepareUpdate:       func(_ context.Context, sa, _ *corev1.ServiceAccount) { keepOnlySecretNames(sa) },
	Warn:                accountWarnings,
	DeleteReturnsObject: true,
	Routes: func(s *registry.Storage[*corev1.ServiceAccount]) registry.Routes {
		return registry.Routes{"token": tokenRoute{s.Env}}
	},
	Columns: []registry.Column[*corev1.ServiceAccount]{
		registry.Number(
			"Secrets", "How many Secrets the account lists.",
			func(sa *corev1.ServiceAccount) int { return len(sa.Secrets) }).Typed("string").
			While(features.ServiceAccountSecretsColumn),
		registry.Age[*corev1.ServiceAccount](),
	},
}

// keepOnlySecretNames drops the rest of each reference: an account can use only its own namespace's Secrets.
func keepOnlySecretNames(sa *corev1.ServiceAccount) {
	for i, secret := range sa.Secrets {
		sa.Secrets[i] = corev1.ObjectReference{Name: secret.Name}
	}
}

func accountWarnings(sa *corev1.ServiceAccount, set features.Set) []string {
	const key = "kubernetes.io/enforce-mountable-secrets"
	if metav1.HasAnnotation(sa.ObjectMeta, key) && set.Enabled(features.MountableSecretsWarning) {
		return []string{"metadata.annotations[" + key + "]: deprecated; keep Secrets apart by namespace instead"}
	}
	return nil
}
