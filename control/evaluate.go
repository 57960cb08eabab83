package control

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/engine"
)

// An Input is what [Evaluate] shows to a plan, beside its subject. The zero value is a cluster with nothing else in it.
type Input struct {
	// Objects are all the other objects of the cluster. Each must have the Go type of a kind that the controller reads.
	// Nothing defaults or validates them, so give owners a UID, by which their children are found.
	Objects []Object
	// Now is the time of the reconcile. The default is the zero time.
	Now time.Time
	// Failures is what [View.Failures] returns.
	Failures []Failure
	// Memory is what [Recall] finds.
	Memory Memory
	// Answers are what [Outside.See] finds.
	Answers []Answer
	// Source is for `setpoint why`, which reads a live cluster in place of Objects. Leave it nil.
	Source *engine.Source
}

// A Result is a plan as [Evaluate] returns it.
type Result struct {
	// Writes are in the plan's order. If [Kind.Claim] has found something to adopt or release, they are only those
	// writes, and there are no Status and Events, as in a running controller.
	Writes []Write
	// Status is the plan's, or nil. It lacks the generations and times that the runtime adds, and is there even if the
	// subject has that status already.
	Status  Object
	Events  []Event
	Waiting []Ref
	Why     string
	Memory  Memory
	// RequeueAfter is the time until the earliest future time that the plan has asked about, or 0 if there is none.
	RequeueAfter time.Duration
}

// Evaluate calls a controller's plan once for subject, and returns what it would do. It needs no cluster, and has no
// effect. For a subject that When does not select, the result is empty.
//
// It fails where a reconcile would fail before it reaches the server: at a panic, at a read or a write that Uses does
// not declare, and at an object that [Kind.Ensure] must not take over. For a write, the result is returned beside the
// error. It also fails for what needs a cluster: a [Loop], [AnyKind], and a plan that asks a [Question].
func Evaluate(controller Runner, subject Object, in Input) (Result, error) {
	controllers, err := validated(controller)
	if err != nil {
		return Result{}, err
	}
	c := controllers[0]
	if typed, plans := controller.(interface{ fits(Object) bool }); !plans || !typed.fits(subject) {
		return Result{}, fmt.Errorf("the controller %s has no plan for a %T", c.Name, subject)
	}
	if in.Source == nil {
		if in.Source, err = engine.SourceOf(c, subject, in.Objects); err != nil {
			return Result{}, err
		}
	}
	evaluation := engine.Evaluation{Source: in.Source, Now: in.Now, Failures: in.Failures, Memory: in.Memory.memory}
	for _, answer := range in.Answers {
		evaluation.Answers = append(evaluation.Answers, answer.answer)
	}
	plan, requeueAt, err := engine.Evaluate(c, subject, evaluation)
	result := Result{
		Status: plan.Status, Events: plan.Events, Waiting: plan.Waiting, Why: plan.Why, Memory: Memory{plan.Memory},
	}
	for _, w := range plan.Writes {
		result.Writes = append(result.Writes, writeOf(w))
	}
	if !requeueAt.IsZero() {
		result.RequeueAfter = requeueAt.Sub(in.Now)
	}
	return result, err
}

func (Controller[T]) fits(obj Object) bool {
	_, fits := obj.(T)
	return fits
}

// String returns a line for each part of the result that is set, or "nothing to do". The same result always prints
// alike.
func (r Result) String() string {
	var lines []string
	for _, w := range r.Writes {
		lines = append(lines, w.String())
	}
	if r.Status != nil {
		lines = append(lines, "status: "+engine.DescribeStatus(r.Status))
	}
	for _, event := range r.Events {
		lines = append(lines, fmt.Sprintf("event: %s %s: %s", event.Type, event.Reason, event.Message))
	}
	for _, ref := range r.Waiting {
		lines = append(lines, "waiting for: "+engine.DescribeRef(ref))
	}
	if r.RequeueAfter > 0 {
		lines = append(lines, "requeue after: "+r.RequeueAfter.String())
	}
	if r.Why != "" {
		lines = append(lines, "why: "+r.Why)
	}
	return cmp.Or(strings.Join(lines, "\n"), "nothing to do")
}
