// Package apps declares the kinds of apps/v1.
package apps

import (
	appsv1 "k8s.io/api/apps/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/apps/v1.
var Group = registry.Group{
	Version:     appsv1.SchemeGroupVersion,
	AddToScheme: appsv1.AddToScheme,
	Kinds:       []registry.Declaration{controllerRevisions, daemonSets, deployments, replicaSets, statefulSets},
}
