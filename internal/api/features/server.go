package features

import (
	utilversion "k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
)

// OfServer returns the Set for a client of any API server: the nearest version, with those of the settings that it
// takes. No server tells its gates, and one command line has to last through an upgrade.
func OfServer(server *apiversion.Info, settings map[string]bool) Set {
	release, column := server.GitVersion, len(versions)-1
	if server.EmulationMinor != "" { // it then has the API of that release
		release = server.EmulationMajor + "." + server.EmulationMinor
	}
	if theirs, err := utilversion.ParseGeneric(release); err == nil {
		for column > 0 && theirs.LessThan(utilversion.MustParseGeneric(versions[column])) {
			column--
		}
	}
	c := defaultsOf(column)
	_ = c.setGates(settings) // which has set all that it does not report
	return Set{c}
}
