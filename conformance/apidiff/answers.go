package main

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
)

// An answer is what is kept of a response. Status is 0 if there was none.
type answer struct {
	Status int      `json:"status"`
	Reason string   `json:"reason,omitempty"`
	Fields []string `json:"fields,omitempty"`
	// Warnings are kept whole for the reader. Only the fields that they name are compared.
	Warnings []string `json:"warnings,omitempty"`
	Object   leaves   `json:"object,omitempty"`
	// Effect is what a write of a sequence did to the stored object.
	Effect effect `json:"effect,omitempty"`
	// Stored is the object after such a write, if it was written and is not the Object of the response.
	Stored  leaves `json:"stored,omitempty"`
	Message string `json:"message,omitempty"` // a hint for the reader, never compared
}

type effect string

const (
	unchanged effect = "unchanged" // the resource version stayed
	written   effect = "written"   // the resource version moved
	absent    effect = "absent"
)

func (a answer) agrees(b answer) bool {
	return a.Status == b.Status && a.Reason == b.Reason && slices.Equal(a.Fields, b.Fields) && a.Effect == b.Effect &&
		maps.Equal(a.Object, b.Object) && maps.Equal(a.Stored, b.Stored) && slices.Equal(a.warned(), b.warned())
}

// afterwards returns the object that a write has stored.
func (a answer) afterwards() leaves {
	if a.Stored != nil {
		return a.Stored
	}
	return a.Object
}

// verdict classifies an answer. A server error counts as failed and not as refused.
func (a answer) verdict() string {
	switch {
	case a.Status == 0 || a.Status == http.StatusInternalServerError || a.Status == http.StatusServiceUnavailable:
		return "failed"
	case a.Status >= http.StatusBadRequest:
		return "refused"
	}
	return "accepted"
}

var (
	fieldInWarning   = regexp.MustCompile(`^(?:unknown|duplicate) field "(.*)"$|^([a-z][^\s:\[]*(?:\[[^\]]*\][^\s:\[]*)*): `)
	isAboutDropField = regexp.MustCompile(`^\S+: .*\bdropped\b`).MatchString
)

// warned lists the fields that the warnings name, with "-" for all that name none.
//
// Setpoint warns of each field that it drops, where upstream is silent. Those warnings are passed over, since the
// object shows whether the field should have been dropped.
func (a answer) warned() (fields []string) {
	for _, text := range a.Warnings {
		switch match := fieldInWarning.FindStringSubmatch(text); {
		case isAboutDropField(text):
		case match == nil:
			fields = append(fields, "-")
		default:
			fields = append(fields, match[1]+match[2])
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

// An expectation is an answer of the reference, and the profiles in which it was given.
type expectation struct {
	Profiles []string `json:"in"`
	// Once says that it was given only once so far, so that it may be chance.
	Once bool `json:"once,omitempty"`
	// Unstable says that the reference gave different answers to the same request. There is then none to compare.
	Unstable bool `json:"unstable,omitempty"`
	answer
}

// counts reports whether this is behaviour to match, which an internal error is not.
func (e *expectation) counts() bool { return e != nil && !e.Unstable && e.verdict() != "failed" }

// expectations are the different answers to one request.
type expectations []*expectation

func (all expectations) of(profile string) *expectation {
	for _, e := range all {
		if slices.Contains(e.Profiles, profile) {
			return e
		}
	}
	return nil
}

func (all expectations) confirmed(profile string) bool {
	e := all.of(profile)
	return e != nil && !e.Once
}

// note adds an answer. A second one that is the same confirms the first, from whichever profile it comes.
func (all *expectations) note(profile string, got answer) {
	earlier := all.of(profile)
	same := slices.IndexFunc(*all, func(e *expectation) bool { return !e.Unstable && e.agrees(got) })
	switch {
	case earlier == nil && same < 0:
		*all = append(*all, &expectation{Profiles: []string{profile}, Once: true, answer: got})
	case earlier == nil:
		(*all)[same].Profiles, (*all)[same].Once = append((*all)[same].Profiles, profile), false
	case earlier.Unstable:
	case earlier.agrees(got):
		earlier.Once = false
	case len(earlier.Profiles) == 1:
		*earlier = expectation{Profiles: earlier.Profiles, Unstable: true}
	default:
		earlier.Profiles = slices.DeleteFunc(earlier.Profiles, func(name string) bool { return name == profile })
		*all = append(*all, &expectation{Profiles: []string{profile}, Unstable: true})
	}
}
