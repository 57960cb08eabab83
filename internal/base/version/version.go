// Package version reports the version of Setpoint, and the Kubernetes version that it implements.
package version

import (
	"runtime"
	"runtime/debug"
	"strings"

	"k8s.io/apimachinery/pkg/version"
)

const module = "github.com/setpoint/setpoint"

// The Kubernetes release that the k8s.io modules in go.mod belong to. A test keeps the two in step.
const (
	kubernetesMinor = "37"
	kubernetesPatch = "2"
)

// Kubernetes is what /version answers. The suffix is build metadata, which version ranges ignore.
func Kubernetes() version.Info {
	return version.Info{
		Major:      "1",
		Minor:      kubernetesMinor,
		GitVersion: "v1." + kubernetesMinor + "." + kubernetesPatch + "+setpoint",
		GoVersion:  runtime.Version(),
		Compiler:   runtime.Compiler,
		Platform:   runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// IsSetpoint reports whether an answer to /version is that of Setpoint's own API server.
func IsSetpoint(server *version.Info) bool { return strings.HasSuffix(server.GitVersion, "+setpoint") }

// Setpoint is the version of this module as the Go toolchain recorded it.
func Setpoint() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
