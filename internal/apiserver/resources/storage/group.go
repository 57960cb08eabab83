// Package storage declares the kinds of storage.k8s.io/v1.
package storage

import (
	storagev1 "k8s.io/api/storage/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/storage.k8s.io/v1.
var Group = registry.Group{
	Version:     storagev1.SchemeGroupVersion,
	AddToScheme: storagev1.AddToScheme,
	Kinds:       []registry.Declaration{classes, attributesClasses, drivers, nodes, capacities, attachments},
}
