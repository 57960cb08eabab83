package features

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// IgnoreVariable names the environment variable that lets a cluster start with settings that it cannot honour.
const IgnoreVariable = "SETPOINT_IGNORE_FLAGS"

// Ignored is the value of IgnoreVariable: names with commas between them, or * for all.
type Ignored string

// Has reports whether the list has one of the names.
func (list Ignored) Has(names ...string) bool {
	for listed := range strings.SplitSeq(string(list), ",") {
		listed = strings.TrimPrefix(strings.TrimSpace(listed), "--")
		if listed == "*" || slices.Contains(names, listed) {
			return true
		}
	}
	return false
}

// Refusal is the error for settings that cannot be honoured, which the names stand for in IgnoreVariable.
func Refusal(what string, names []string) error {
	return fmt.Errorf("%s, so its answers would differ from Kubernetes'. To start all the same, set %s=%s",
		what, IgnoreVariable, strings.Join(names, ","))
}

// CheckGates refuses the gates that differ from the version's defaults, would change answers, and are not honoured.
func (s Set) CheckGates(ignored Ignored) error {
	var names, settings []string
	for _, feature := range slices.Sorted(maps.Keys(gates)) {
		if on := s.Enabled(feature); s.flips(feature) && !canHonour(feature, on) && !ignored.Has(string(feature), "feature-gates") {
			names, settings = append(names, string(feature)), append(settings, fmt.Sprintf("%s=%t", feature, on))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return Refusal("this server cannot honour the feature gates "+strings.Join(settings, ", "), names)
}

func canHonour(feature Feature, on bool) bool {
	switch {
	case slices.Contains(followed, feature), slices.Contains(harmless, feature):
		return true
	case on:
		return slices.Contains(alwaysOn, feature)
	}
	return slices.Contains(alwaysOff, feature)
}
