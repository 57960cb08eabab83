// Package events declares the kinds of events.k8s.io/v1.
package events

import (
	eventsv1 "k8s.io/api/events/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/events.k8s.io/v1.
var Group = registry.Group{
	Version:     eventsv1.SchemeGroupVersion,
	AddToScheme: eventsv1.AddToScheme,
	Kinds:       []registry.Declaration{events},
}
