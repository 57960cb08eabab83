package traceview

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// A Step is one pass of a controller, or one write from outside.
type Step struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	// Actor is a controller, or a user with a field manager.
	Actor     string `json:"actor"`
	IsOutside bool   `json:"isOutside"`
	// Occasion is such as "woken by 2 and 3", and Causes has those numbers.
	Occasion string  `json:"occasion,omitempty"`
	Causes   []int   `json:"causes,omitempty"`
	Why      string  `json:"why,omitempty"`
	Writes   []Write `json:"writes"`
}

// A Write is such as "updated the status of pod/web".
type Write struct {
	Told   string        `json:"told"`
	Fields []trace.Field `json:"fields,omitempty"`
	// MoreFields counts those that are left out.
	MoreFields int `json:"moreFields,omitempty"`
}

// toldFields is how many fields of a write are worth a person's time.
const toldFields = 3

// remembered bounds the memory of a Teller that follows for long.
const remembered = 50_000

// A Teller numbers the steps of one trace, which may come in parts.
type Teller struct {
	// Namespace goes without saying.
	Namespace string

	last       int
	byRevision map[uint64]int
	byPass     map[uint64]int
	previous   time.Time // of the last step that was printed
}

// Steps gathers changes by their pass. The rest of a pass from an earlier part has the same number again.
func (t *Teller) Steps(changes []trace.Change) (steps []*Step) {
	if t.byRevision == nil || len(t.byRevision) > remembered {
		t.byRevision, t.byPass = map[uint64]int{}, map[uint64]int{}
	}
	open := map[int]*Step{}
	for _, c := range changes {
		number := t.numberOf(c)
		if t.byRevision[c.Revision] = number; open[number] == nil {
			open[number] = t.newStep(number, c)
			steps = append(steps, open[number])
		}
		open[number].Writes = append(open[number].Writes, t.write(c))
	}
	return steps
}

func (t *Teller) numberOf(c trace.Change) int {
	if c.Pass != nil && t.byPass[c.Pass.ID] > 0 {
		return t.byPass[c.Pass.ID]
	}
	if t.last++; c.Pass != nil {
		t.byPass[c.Pass.ID] = t.last
	}
	return t.last
}

func (t *Teller) spell(ref trace.Ref) string {
	return reader.Spell(ref.Kind, ref.Namespace, ref.Name, t.Namespace)
}

func (t *Teller) newStep(number int, c trace.Change) *Step {
	s := &Step{Number: number, Time: c.Time}
	if c.Pass == nil {
		s.Actor, s.IsOutside = fmt.Sprintf("%s, with %s", c.User, cmp.Or(c.Manager, "no field manager")), true
		return s
	}
	s.Actor, s.Why = c.Pass.Controller, c.Pass.Why
	if c.Pass.Subject.Kind == "Node" {
		s.Actor += " for " + c.Pass.Subject.Name
	}
	if !strings.HasPrefix(c.User, "system:") { // anybody can claim to be a controller
		s.Actor += " (as " + c.User + ")"
	}
	for _, revision := range c.Pass.Causes {
		if cause := t.byRevision[revision]; cause > 0 && cause != number {
			s.Causes = append(s.Causes, cause)
		}
	}
	slices.Sort(s.Causes)
	s.Causes = slices.Compact(s.Causes)
	s.Occasion = occasion(c.Pass.Trigger, s.Causes)
	return s
}

func occasion(trigger trace.Trigger, causes []int) string {
	numbers := make([]string, len(causes))
	for i, cause := range causes {
		numbers[i] = strconv.Itoa(cause)
	}
	switch listed := cmp.Or(strings.Join(numbers, ", "), "a change that is not shown"); trigger {
	case trace.Timer:
		return "woken by a timer"
	case trace.Resync:
		return "at its start or resync"
	case trace.Read:
		return "acting on " + listed
	default:
		return "woken by " + listed
	}
}

func (t *Teller) write(c trace.Change) Write {
	w := Write{Told: c.Verb + " " + t.spell(c.Object), Fields: c.Fields[:min(len(c.Fields), toldFields)]}
	if dull := slices.IndexFunc(w.Fields, trace.Field.IsBookkeeping); dull > 0 {
		w.Fields = w.Fields[:dull]
	}
	switch {
	case c.Verb != trace.Updated:
	case slices.ContainsFunc(c.Fields, func(f trace.Field) bool { return f.Path == "metadata.deletionTimestamp" && f.From == "" }):
		return Write{Told: "began to delete " + t.spell(c.Object)}
	case c.Subresource == "binding":
		w.Told, w.Fields = "bound "+t.spell(c.Object), w.Fields[:min(len(w.Fields), 1)]
		return w
	case c.Subresource == "scale":
		w.Told = "scaled " + t.spell(c.Object)
	case c.Subresource != "":
		w.Told = fmt.Sprintf("updated the %s of %s", c.Subresource, t.spell(c.Object))
	}
	w.MoreFields = len(c.Fields) + c.MoreFields - len(w.Fields)
	return w
}
