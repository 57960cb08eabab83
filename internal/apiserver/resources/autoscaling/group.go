// Package autoscaling declares the kinds of autoscaling/v2, and how they look in v1.
package autoscaling

import (
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/autoscaling/v2.
var Group = registry.Group{
	Version:     autoscalingv2.SchemeGroupVersion,
	AddToScheme: autoscalingv2.AddToScheme,
	Kinds:       []registry.Declaration{autoscalers},
}

// GroupV1 is served at /apis/autoscaling/v1.
var GroupV1 = registry.Group{
	Version:     autoscalingv1.SchemeGroupVersion,
	AddToScheme: autoscalingv1.AddToScheme,
	Kinds:       []registry.Declaration{autoscalersV1},
}
