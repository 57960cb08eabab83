package explain

import (
	"fmt"
	"slices"
	"time"
)

// A State says whether an object has reached what its spec asks for.
type State string

// The states, from best to worst.
const (
	Settled State = "Settled"
	// Unknown means that nothing shows whether the object is as its spec asks, and nothing is known to be wrong.
	Unknown State = "Unknown"
	// Progressing means that the object has not settled, and nothing is known to block it.
	Progressing State = "Progressing"
	// Stuck means that something is known to block the object, or what it waits for.
	Stuck State = "Stuck"
	// Failed means that the object has ended in failure, or has exceeded its deadline.
	Failed State = "Failed"
)

func (s State) isWorseThan(other State) bool {
	order := []State{Settled, Unknown, Progressing, Stuck, Failed}
	return slices.Index(order, s) > slices.Index(order, other)
}

// A Report is the result of explaining an object or a namespace. Its JSON is described in docs/explain.md: fields may
// be added, but not changed or removed.
type Report struct {
	// State is the worst state among the findings.
	State    State      `json:"state"`
	Findings []*Finding `json:"findings"`
	// Unjudged has the objects of a namespace or a cluster whose state is Unknown. They are not among the findings,
	// because a healthy cluster has some.
	Unjudged []*Finding `json:"unjudged,omitempty"`
	// Unseen lists what could not be read, and why.
	Unseen []string `json:"unseen,omitempty"`

	namespace string
	now       time.Time
	isSurvey  bool
}

// A Finding is the state of one object, with the findings of the objects that it waits for.
type Finding struct {
	Kind      string `json:"kind"`
	Group     string `json:"group,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`

	State   State     `json:"state"`
	Summary string    `json:"summary"`
	Since   time.Time `json:"since,omitzero"`
	// Cause is set if the problem lies in this object, and not only in what it waits for.
	Cause  Cause    `json:"cause,omitempty"`
	Advice string   `json:"advice,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Simulated is set if the object is as it is because simulated Pods run no program.
	Simulated bool `json:"simulated,omitempty"`

	// WaitingFor holds the unsettled objects that this one waits for. Of several similar Pods it holds only one.
	WaitingFor []*Finding `json:"waitingFor,omitempty"`
	// Alike is the number of similar siblings that this finding also stands for.
	Alike int `json:"alike,omitempty"`
	// AlikeNames are the names of those siblings.
	AlikeNames []string `json:"alikeNames,omitempty"`

	version    string
	isDeleting bool
	// isUnreadable is set if nothing that shows the object's state could be read.
	isUnreadable bool
	// isEarly is set if the state is Unknown, and the object is so new that its controller may yet say more.
	isEarly bool
}

func (f *Finding) setSummary(format string, args ...any) { f.Summary = fmt.Sprintf(format, args...) }

func (f *Finding) addNote(format string, args ...any) {
	f.Notes = append(f.Notes, fmt.Sprintf(format, args...))
}

func (f *Finding) escalate(to State) {
	if to.isWorseThan(f.State) {
		f.State = to
	}
}

// cannotTell says why an object cannot be judged, unless it is already known not to be settled.
func (f *Finding) cannotTell(format string, args ...any) {
	if f.State == Settled {
		f.State = Unknown
		f.setSummary(format, args...)
	}
}

// cannotTellSimulated is like cannotTell, where the reason is that simulated Pods run no program.
func (f *Finding) cannotTellSimulated(format string, args ...any) {
	f.Simulated = f.Simulated || f.State == Settled
	f.cannotTell(format, args...)
}

// setCause marks the object as stuck, with a cause of its own.
func (f *Finding) setCause(cause Cause, since time.Time, advice string) {
	f.escalate(Stuck)
	f.Cause, f.Since, f.Advice = cause, since, advice
}

// waitFor adds the unsettled findings to WaitingFor, which it keeps sorted worst first. The object is then at least
// Progressing, and Stuck if one of them is stuck or has failed. What cannot be judged holds nothing up.
func (f *Finding) waitFor(others ...*Finding) {
	for _, other := range others {
		if other == nil || !other.State.isWorseThan(Unknown) {
			continue
		}
		if i := slices.IndexFunc(f.WaitingFor, other.resembles); i < 0 {
			// This is a copy, because findings are shared and Alike is counted for each parent.
			f.WaitingFor = append(f.WaitingFor, new(*other))
		} else if like := f.WaitingFor[i]; like.Name != other.Name {
			like.Alike, like.AlikeNames = like.Alike+1, append(like.AlikeNames, other.Name)
		}
		f.escalate(Progressing)
		if other.State != Progressing {
			f.escalate(Stuck)
		}
		if other.State != Progressing && !other.Since.IsZero() &&
			(f.Since.IsZero() || f.Cause == "" && other.Since.Before(f.Since)) {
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

// resembles reports whether one of two siblings can stand for the other. Apart from an object and itself, that holds
// only for Pods with the same state and causes.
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

// IsFinal reports whether waiting cannot change the result: all that can be judged is settled, something has
// failed, or the only problems are overlapping selectors.
func (r *Report) IsFinal() bool {
	if !r.State.isWorseThan(Unknown) {
		return !slices.ContainsFunc(slices.Concat(r.Findings, r.Unjudged), func(f *Finding) bool { return f.isEarly })
	}
	return slices.ContainsFunc(r.Findings, func(f *Finding) bool { return f.State == Failed }) ||
		!slices.ContainsFunc(r.Findings, func(f *Finding) bool {
			return f.Cause != OverlappingSelectors || len(f.WaitingFor) > 0
		})
}
