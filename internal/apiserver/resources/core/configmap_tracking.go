package core

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/legacytoken"
	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

var tokenTrackingKey = []types.NamespacedName{{Namespace: metav1.NamespaceSystem, Name: legacytoken.TrackingConfigMap}}

// startTokenTracking notes the day from which the use of legacy tokens is recorded. A token without a record counts as
// unused only from then on.
func startTokenTracking(ctx context.Context, s *registry.Storage[*corev1.ConfigMap]) error {
	return s.Ensure(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: legacytoken.TrackingConfigMap},
		Data:       map[string]string{legacytoken.SinceKey: legacytoken.Day(time.Now())},
	})
}
