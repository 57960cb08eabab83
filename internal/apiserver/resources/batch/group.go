// Package batch declares the kinds of batch/v1.
package batch

import (
	batchv1 "k8s.io/api/batch/v1"

	"github.com/setpoint/setpoint/internal/apiserver/registry"
)

// Group is served at /apis/batch/v1.
var Group = registry.Group{
	Version:     batchv1.SchemeGroupVersion,
	AddToScheme: batchv1.AddToScheme,
	Kinds:       []registry.Declaration{cronJobs, jobs},
}
