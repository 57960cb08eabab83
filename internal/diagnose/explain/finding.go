package explain

import (
	"fmt"
	"slices"
	"time"
)

// A State is how an object stands.
type State string

// The states, from best to worst.
const (
	Settled State = "Settled"
	// Progressing has nothing in its way that is known.
	Progressing State = "Progressing"
	Stuck       State = "Stuck"
	// Failed has ended badly, or has run out of time.
	Failed State = "Failed"
)

func (s State) isWorseThan(other State) bool {
	order := []State{Settled, Progressing, Stuck, Failed}
	return slices.Index(order, s) > slices.Index(order, other)
}

// A Report is an answer. Its JSON is described in docs/explain.md, and may only grow.
type Report struct {
	// State is the worst of the findings'.
	State    State      `json:"state"`
	Findings []*Finding `json:"findings"`
	// Unseen is what could not be read, and why.
	Unseen []string `json:"unseen,omitempty"`

	namespace string
	now       time.Time
	isSurvey  bool
}

// A Finding is how one object stands.
type Finding struct {
	Kind      string `json:"kind"`
	Group     string `json:"group,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`

	State   State     `json:"state"`
	Summary string    `json:"summary"`
	Since   time.Time `json:"since,omitzero"`
	// Cause is set if the trouble lies here, and not only in what the object waits for.
	Cause  Cause    `json:"cause,omitempty"`
	Advice string   `json:"advice,omitempty"`
	Notes  []string `json:"notes,omitempty"`

	// WaitingFor has one of each sort, and nothing that is settled.
	WaitingFor []*Finding `json:"waitingFor,omitempty"`
	// Alike counts the siblings that this one stands for.
	Alike int `json:"alike,omitempty"`

	version   string
	isLeaving bool
	// isUntold is set if nothing that could be read says how it stands.
	isUntold bool
}

func (f *Finding) say(format string, args ...any) { f.Summary = fmt.Sprintf(format, args...) }

func (f *Finding) note(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

func (f *Finding) worsen(to State) {
	if to.isWorseThan(f.State) {
		f.State = to
	}
}

// blame marks the object as stuck by a cause of its own.
func (f *Finding) blame(cause Cause, since time.Time, advice string) {
	f.worsen(Stuck)
	f.Cause, f.Since, f.Advice = cause, since, advice
}

// waitFor adds what is unsettled, worst first, and takes on its state.
func (f *Finding) waitFor(others ...*Finding) {
	for _, other := range others {
		if other == nil || other.State == Settled {
			continue
		}
		if i := slices.IndexFunc(f.WaitingFor, other.resembles); i < 0 {
			f.WaitingFor = append(f.WaitingFor, new(*other)) // a copy, since Alike is the parent's count
		} else if f.WaitingFor[i].Name != other.Name {
			f.WaitingFor[i].Alike++
		}
		if f.worsen(Progressing); other.State != Progressing {
			f.worsen(Stuck)
		}
		if other.State != Progressing && !other.Since.IsZero() && (f.Since.IsZero() || f.Cause == "" && other.Since.Before(f.Since)) {
			f.Since = other.Since
		}
	}
	slices.SortStableFunc(f.WaitingFor, func(a, b *Finding) int { return worstFirst(a.State, b.State) })
}

func worstFirst(a, b State) int {
	switch {
	case a.isWorseThan(b):
		return -1
	case b.isWorseThan(a):
		return 1
	}
	return 0
}

// resembles reports whether two siblings tell the same story. Only Pods are so many, and so alike, that one stands for all.
func (f *Finding) resembles(other *Finding) bool {
	if f.Kind != other.Kind || f.Group != other.Group || f.Namespace != other.Namespace {
		return false
	}
	return f.Name == other.Name || f.Kind == "Pod" && f.State == other.State && slices.Equal(f.causes(), other.causes())
}

// Culprits returns the findings that have a cause, the deepest first.
func (f *Finding) Culprits() (culprits []*Finding) {
	for _, awaited := range f.WaitingFor {
		culprits = append(culprits, awaited.Culprits()...)
	}
	if f.Cause != "" {
		culprits = append(culprits, f)
	}
	return culprits
}

func (f *Finding) causes() (causes []Cause) {
	for _, culprit := range f.Culprits() {
		causes = append(causes, culprit.Cause)
	}
	return causes
}

// IsFinal reports whether waiting is of no use.
func (r *Report) IsFinal() bool {
	return r.State == Settled || slices.ContainsFunc(r.Findings, func(f *Finding) bool { return f.State == Failed }) ||
		!slices.ContainsFunc(r.Findings, func(f *Finding) bool { return f.Cause != OverlappingSelectors || len(f.WaitingFor) > 0 })
}
