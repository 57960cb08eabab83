package features

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Config is what a user asks for. The zero value is the default.
type Config struct {
	// Version is as in "1.36". A leading v and a patch number are ignored.
	Version string `json:"version"`
	// Gates is --feature-gates.
	Gates map[string]bool `json:"featureGates,omitempty"`
	// RuntimeConfig is --runtime-config.
	RuntimeConfig map[string]bool `json:"runtimeConfig,omitempty"`
}

// The two gates that stand for all others of their stage.
const (
	allAlpha = "AllAlpha"
	allBeta  = "AllBeta"
)

// New refuses what kube-apiserver of that version refuses.
func New(config Config) (Set, error) {
	column, err := columnOf(cmp.Or(config.Version, Newest))
	if err != nil {
		return Set{}, err
	}
	c := defaultsOf(column)
	c.asked = Config{versions[column], maps.Clone(config.Gates), maps.Clone(config.RuntimeConfig)}
	if err := errors.Join(c.setGates(config.Gates), c.setAPIs(config.RuntimeConfig)); err != nil {
		return Set{}, err
	}
	return Set{c}, nil
}

// Or fills in what c leaves open from the Config of an earlier start. Gates and APIs carry over only within a version,
// since another may not have them.
func (c Config) Or(earlier Config) Config {
	c.Version = cmp.Or(c.Version, earlier.Version)
	if column, err := columnOf(c.Version); err != nil || versions[column] != earlier.Version {
		return c
	}
	if c.Gates == nil {
		c.Gates = earlier.Gates
	}
	if c.RuntimeConfig == nil {
		c.RuntimeConfig = earlier.RuntimeConfig
	}
	return c
}

// MustNew is New for tests, with gates as in "ImageVolume=true".
func MustNew(version string, settings ...string) Set {
	config := Config{Version: version, Gates: map[string]bool{}}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		config.Gates[name] = value != strconv.FormatBool(false)
	}
	set, err := New(config)
	if err != nil {
		panic(err)
	}
	return set
}

func columnOf(version string) (int, error) {
	parts := strings.SplitN(strings.TrimPrefix(strings.TrimSpace(version), "v"), ".", 3)
	column := slices.Index(versions[:], strings.Join(parts[:min(2, len(parts))], "."))
	if column < 0 {
		return 0, fmt.Errorf("cannot be Kubernetes %q: choose a version from %s to %s", version, versions[0], Newest)
	}
	return column, nil
}

func (c *choice) setGates(settings map[string]bool) error {
	for name, letters := range map[string]string{allAlpha: "aA", allBeta: "bB"} {
		on, given := settings[name]
		for feature, row := range gates {
			if given && stage(row[c.column]).is(letters) {
				c.on[feature] = on
			}
		}
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		row, on := gates[Feature(name)], settings[name]
		switch {
		case name == allAlpha || name == allBeta:
		case row == "" || !stage(row[c.column]).exists():
			errs = append(errs, fmt.Errorf("unrecognized feature gate: %s (in Kubernetes %s)", name, versions[c.column]))
		case stage(row[c.column]).locked() && on != c.on[Feature(name)]:
			errs = append(errs, fmt.Errorf("cannot set feature gate %s to %t, feature is locked to %t", name, on, !on))
		default:
			c.on[Feature(name)] = on
		}
	}
	return errors.Join(errs...)
}
