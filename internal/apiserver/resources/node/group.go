// Package node declares the kinds of node.k8s.io/v1.
package node

import (
	nodev1 "k8s.io/api/node/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/node.k8s.io/v1.
var Group = registry.Group{
	Version:     nodev1.SchemeGroupVersion,
	AddToScheme: nodev1.AddToScheme,
	Kinds:       []registry.Declaration{runtimeClasses},
}
