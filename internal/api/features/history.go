// Package features is the one table of what differs between the versions of Kubernetes that Setpoint can be. Other
// packages ask a [Set] whether a [Feature] is on, and never compare a version.
//
//	gates.go    upstream's feature gates, whose constants are in names.go
//	changes.go  what upstream changed without a gate
//	apis.go     which resources are served in which group versions
//	fields.go   when each field came
//	supported.go  which gates Setpoint honours
package features

import "strings"

// A Feature is a behaviour that depends on the version, and perhaps on a gate of that name.
type Feature string

// versions are the columns of the table.
var versions = [...]string{"1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"}

// Newest is the default version, which is that of the libraries.
const Newest = "1.37"

// Versions lists the versions that a cluster can be, from the oldest on.
func Versions() []string { return append([]string(nil), versions[:]...) }

// A history is a row of the table, with one stage for each of versions.
type history string

// A stage is a letter that says what a feature is in one version. A capital is on by default, and a small letter off.
//
//	a A  alpha
//	b B  beta
//	g G  generally available
//	d D  deprecated
//	l L  locked to its default
//	- +  off or on, and the version has no such gate
type stage byte

func (s stage) on() bool { return s == '+' || 'A' <= s && s <= 'Z' }

func (s stage) is(letters string) bool { return strings.IndexByte(letters, byte(s)) >= 0 }

func (s stage) exists() bool { return !s.is("-+") }

func (s stage) locked() bool { return s.is("lL") }
