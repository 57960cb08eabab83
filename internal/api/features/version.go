package features

import (
	"strconv"
	"strings"

	utilversion "k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"

	"github.com/setpoint/setpoint/internal/base/version"
)

// patches has, for each of the older versions, the release that was compared or whose published API is followed.
var patches = map[string]string{"1.31": "4", "1.32": "3", "1.33": "4", "1.34": "3", "1.35": "0", "1.36": "0"}

// GitVersion is what the server and its nodes report, as in "v1.34.3+setpoint".
func (s Set) GitVersion() string {
	patch, older := patches[s.Version()]
	if !older {
		return version.Kubernetes().GitVersion
	}
	return "v" + s.Version() + "." + patch + "+setpoint"
}

// Compatibility is the version whose CEL libraries new expressions may use. It is the one before the Set's, to which
// upstream can be rolled back.
func (s Set) Compatibility() *utilversion.Version {
	return utilversion.MajorMinor(1, uint(s.Minor()-1))
}

// Minor is the second number of the version, for libraries that ask for it.
func (s Set) Minor() int {
	minor, _ := strconv.Atoi(strings.TrimPrefix(s.Version(), "1."))
	return minor
}

// Info is what /version answers.
func (s Set) Info() apiversion.Info {
	info := version.Kubernetes()
	info.Minor, info.GitVersion = strconv.Itoa(s.Minor()), s.GitVersion()
	if s.Enabled(EmulationVersionInfo) {
		info.EmulationMajor, info.EmulationMinor = info.Major, info.Minor
		info.MinCompatibilityMajor, info.MinCompatibilityMinor = info.Major, strconv.Itoa(s.Minor()-1)
	}
	return info
}
