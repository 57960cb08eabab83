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

// A Step is the writes of one reconcile, or one write by a client that is not one of Setpoint's controllers.
type Step struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	// Revision is that of the first write. Unlike the number, it is the same in every fetch.
	Revision uint64 `json:"revision"`
	// OmittedBefore counts the changes that were not fetched between the previous step and this.
	OmittedBefore int `json:"omittedBefore,omitempty"`
	// Actor is a controller, or a user with a field manager.
	Actor      string `json:"actor"`
	IsOutside  bool   `json:"isOutside"`
	IsByPerson bool   `json:"isByPerson"`
	// Occasion says what triggered the step, as in "woken by 2 and 3". Causes holds the numbers of those steps.
	Occasion string  `json:"occasion,omitempty"`
	Causes   []int   `json:"causes,omitempty"`
	Why      string  `json:"why,omitempty"`
	Writes   []Write `json:"writes"`
}

// A Write is one change of a step. Text describes it, as in "updated the status of pod/web".
type Write struct {
	Text   string        `json:"text"`
	Fields []trace.Field `json:"fields,omitempty"`
	// MoreFields counts those that are left out.
	MoreFields int `json:"moreFields,omitempty"`
}

// maxFields is how many changed fields of a write are shown.
const maxFields = 3

// maxRevisions bounds the memory of a Teller that follows a trace for a long time.
const maxRevisions = 50_000

// A Formatter turns the changes of one trace into numbered steps. The changes may come in several batches. It is not
// safe for concurrent use.
type Formatter struct {
	// Namespace is left out of the names of the objects that are in it.
	Namespace string

	last        int
	byRevision  map[uint64]int
	byReconcile map[uint64]int
	previous    time.Time // of the last step that was printed
}

// Steps groups changes by the reconcile that made them. A reconcile that began in an earlier batch keeps its number.
func (fm *Formatter) Steps(changes []trace.Change) (steps []*Step) {
	if fm.byRevision == nil || len(fm.byRevision) > maxRevisions {
		fm.byRevision, fm.byReconcile = map[uint64]int{}, map[uint64]int{}
	}
	open := map[int]*Step{}
	for _, c := range changes {
		number := fm.numberOf(c)
		fm.byRevision[c.Revision] = number
		if open[number] == nil {
			open[number] = fm.newStep(number, c)
			steps = append(steps, open[number])
		}
		open[number].Writes = append(open[number].Writes, fm.write(c))
	}
	return steps
}

func (fm *Formatter) numberOf(c trace.Change) int {
	if c.Pass != nil && fm.byReconcile[c.Pass.ID] > 0 {
		return fm.byReconcile[c.Pass.ID]
	}
	fm.last++
	if c.Pass != nil {
		fm.byReconcile[c.Pass.ID] = fm.last
	}
	return fm.last
}

func (fm *Formatter) spell(ref trace.Ref) string {
	return reader.Spell(ref.Kind, ref.Namespace, ref.Name, fm.Namespace)
}

func (fm *Formatter) newStep(number int, c trace.Change) *Step {
	s := &Step{Number: number, Time: c.Time, Revision: c.Revision, OmittedBefore: c.OmittedBefore, IsByPerson: c.IsByPerson()}
	if c.Pass == nil {
		s.Actor, s.IsOutside = fmt.Sprintf("%s, with %s", c.User, cmp.Or(c.Manager, "no field manager")), true
		return s
	}
	s.Actor, s.Why = c.Pass.Controller, c.Pass.Why
	if c.Pass.Subject.Kind == "Node" {
		s.Actor += " for " + c.Pass.Subject.Name
	}
	// Any client can claim to be a controller, so an ordinary user's name is shown too.
	if !strings.HasPrefix(c.User, "system:") {
		s.Actor += " (as " + c.User + ")"
	}
	for _, revision := range c.Pass.Causes {
		if cause := fm.byRevision[revision]; cause > 0 && cause != number {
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

func (fm *Formatter) write(c trace.Change) Write {
	w := Write{Text: c.Verb + " " + fm.spell(c.Object), Fields: c.Fields[:min(len(c.Fields), maxFields)]}
	if bookkeeping := slices.IndexFunc(w.Fields, trace.Field.IsBookkeeping); bookkeeping > 0 {
		w.Fields = w.Fields[:bookkeeping]
	}
	switch {
	case c.Verb != trace.Updated:
	case slices.ContainsFunc(c.Fields, func(f trace.Field) bool {
		return f.Path == "metadata.deletionTimestamp" && f.From == ""
	}):
		return Write{Text: "began to delete " + fm.spell(c.Object)}
	case c.Subresource == "binding":
		w.Text, w.Fields = "bound "+fm.spell(c.Object), w.Fields[:min(len(w.Fields), 1)]
		return w
	case c.Subresource == "scale":
		w.Text = "scaled " + fm.spell(c.Object)
	case c.Subresource != "":
		w.Text = fmt.Sprintf("updated the %s of %s", c.Subresource, fm.spell(c.Object))
	}
	w.MoreFields = len(c.Fields) + c.MoreFields - len(w.Fields)
	return w
}
