package version

import (
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"
)

// IsNewer reports whether a server speaks a later minor release than the types in k8s.io/api, so that its
// objects may have fields that these lack. A version that cannot be read counts as newer.
func IsNewer(server *version.Info) bool {
	release := server.GitVersion
	if server.EmulationMinor != "" { // it then has the API of that release
		release = server.EmulationMajor + "." + server.EmulationMinor
	}
	theirs, err := utilversion.ParseGeneric(release)
	if err != nil {
		return true
	}
	ours := utilversion.MustParseGeneric("1." + kubernetesMinor)
	return utilversion.MajorMinor(theirs.Major(), theirs.Minor()).GreaterThan(ours)
}
