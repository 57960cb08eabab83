// Package core declares the kinds of the core group, v1.
package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /api/v1.
var Group = registry.Group{
	Version: corev1.SchemeGroupVersion,
	AddToScheme: new(runtime.NewSchemeBuilder(
		corev1.AddToScheme, registerLogOptions, registerStreamOptions, registerTokenDefaults)).AddToScheme,
	Kinds: []registry.Declaration{
		namespaces, // first, since others start with objects in them
		componentStatuses,
		configMaps,
		endpoints,
		events,
		limitRanges,
		nodes,
		persistentVolumeClaims,
		persistentVolumes,
		pods,
		podTemplates,
		replicationControllers,
		resourceQuotas,
		secrets,
		serviceAccounts,
		services,
	},
}
