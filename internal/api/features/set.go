package features

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// A Set is the features of one cluster. It never changes, and its zero value is the newest version with its defaults.
type Set struct{ chosen *choice }

type choice struct {
	asked  Config
	column int // of the table
	on     map[Feature]bool
	// apis are the settings of --runtime-config.
	apis map[string]bool
}

var defaultChoice = sync.OnceValue(func() *choice { return defaultsOf(len(versions) - 1) })

func defaultsOf(column int) *choice {
	c := &choice{asked: Config{Version: versions[column]}, column: column, on: map[Feature]bool{}}
	for _, table := range []map[Feature]history{gates, changes} {
		for feature, row := range table {
			if stage(row[column]).on() {
				c.on[feature] = true
			}
		}
	}
	return c
}

func (s Set) get() *choice {
	if s.chosen == nil {
		return defaultChoice()
	}
	return s.chosen
}

// Enabled reports whether a feature is on.
func (s Set) Enabled(feature Feature) bool { return s.get().on[feature] }

// With returns a Set in which the feature is on too.
func (s Set) With(feature Feature) Set {
	if s.Enabled(feature) {
		return s
	}
	wider := *s.get()
	wider.on = maps.Clone(wider.on)
	wider.on[feature] = true
	return Set{&wider}
}

// Version is the version of Kubernetes, as in "1.36". It is for showing, and for libraries that ask for it.
func (s Set) Version() string { return versions[s.get().column] }

// Config returns what New made the Set from, with the version in its plain form. Its maps must not be changed.
func (s Set) Config() Config { return s.get().asked }

// flips reports whether a gate differs from the version's default.
func (s Set) flips(gate Feature) bool {
	return s.Enabled(gate) != stage(gates[gate][s.get().column]).on()
}

// String names the version and the settings that differ from its defaults. Sets with the same text behave alike.
func (s Set) String() string {
	var settings []string
	for gate := range gates {
		if s.flips(gate) {
			settings = append(settings, fmt.Sprintf("%s=%t", gate, s.Enabled(gate)))
		}
	}
	for key, on := range s.get().apis {
		settings = append(settings, fmt.Sprintf("%s=%t", key, on))
	}
	if len(settings) == 0 {
		return s.Version()
	}
	slices.Sort(settings)
	return s.Version() + " with " + strings.Join(settings, ",")
}

type contextKey struct{}

// NewContext returns a context that carries a Set.
func NewContext(ctx context.Context, set Set) context.Context {
	return context.WithValue(ctx, contextKey{}, set)
}

// From returns the Set of a context, or the default.
func From(ctx context.Context) Set {
	set, _ := ctx.Value(contextKey{}).(Set)
	return set
}
