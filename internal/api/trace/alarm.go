package trace

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// The reasons of an Alarm.
const (
	Fight = "FieldFight"
	Loop  = "WriteLoop"
)

const (
	// A fight is so many changes of one field within the window, by two writers in turn, of whom one always puts back the same value.
	fightTurns  = 6
	fightWindow = 15 * time.Minute
	// A loop is so many changes of one object by one writer within the window.
	loopWrites = 50
	loopWindow = 30 * time.Second

	// comparedWrites bounds the work of one look.
	comparedWrites = 4 * fightTurns
	lookAgainAfter = 10 * time.Second
	// shortestAlarm is how long it takes, at least, to tell that the trouble is over.
	shortestAlarm = time.Minute

	mostLanes       = 10_000
	waitingSuspects = 64
)

// An Alarm names writers and fields, and no values.
type Alarm struct {
	Reason, Message string
	About           corev1.ObjectReference
	Resource        schema.GroupResource
	// Until is when the trouble is over, unless the alarm is raised again.
	Until time.Time
}

// A lane is the status of an object, or the rest of it. The two have different writers by right.
type lane struct {
	uid    types.UID
	status bool
}

func (e *entry) lane() lane { return lane{e.uid, e.Subresource == "status"} }

type writer struct{ user, manager, controller string }

func (e *entry) writer() writer {
	w := writer{user: e.User, manager: e.manager}
	if e.pass != nil {
		w.controller = e.pass.Controller
	} else if strings.HasPrefix(w.manager, "kubectl-") { // each of its commands has a name, and a rollback is no fight
		w.manager = "kubectl"
	}
	return w
}

func (w writer) String() string {
	if w.controller != "" {
		return "the " + w.controller + " controller"
	}
	return fmt.Sprintf("%s (as %s)", cmp.Or(w.manager, "a client without a name"), w.user)
}

// isOfCluster reports whether the writer is one of Kubernetes' own parts.
func (e *entry) isOfCluster() bool {
	for _, prefix := range []string{"system:apiserver", "system:kube-", "system:node:", "system:serviceaccount:kube-system:"} {
		if strings.HasPrefix(e.User, prefix) {
			return true
		}
	}
	return false
}

// traffic is the little that is counted inside the commit, to tell which lanes are worth a look.
type traffic struct {
	last            writer
	writes          int
	turns, lookedAt int
	lookedWhen      time.Time
}

type suspect struct {
	lane
	mayLoop bool
}

func (r *Record) count(e *entry) {
	switch {
	case !e.New.exists():
		delete(r.lanes, lane{e.uid, false})
		delete(r.lanes, lane{e.uid, true})
		return
	case !e.Old.exists() || e.Subresource == "binding":
		return
	case e.lane().status && !e.Source.Custom && (e.pass != nil || e.isOfCluster()): // most writes are these
		return
	}
	t := r.lanes[e.lane()]
	if t == nil {
		if len(r.lanes) >= mostLanes {
			clear(r.lanes)
		}
		t = &traffic{}
		r.lanes[e.lane()] = t
	}
	t.writes++
	s, mayFight := suspect{e.lane(), t.writes%loopWrites == 0}, false
	if by := e.writer(); by != t.last {
		t.last, t.turns = by, t.turns+1
		// Writers of different fields take turns too, so the looks get further apart.
		mayFight = t.turns >= fightTurns && (t.turns-fightTurns >= 2*(t.lookedAt-fightTurns) || e.time.Sub(t.lookedWhen) >= lookAgainAfter)
	}
	if mayFight {
		t.lookedAt, t.lookedWhen = t.turns, e.time
	}
	if mayFight || s.mayLoop {
		select {
		case r.suspects <- s:
		default: // if it goes on, it comes up again
		}
	}
}

// Watch raises alarms until the context ends. One that goes on is raised again every few seconds at most.
func (r *Record) Watch(ctx context.Context, raise func(Alarm)) {
	raised := map[lane]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-r.suspects:
			if time.Since(raised[s.lane]) < lookAgainAfter {
				continue
			}
			if alarm, found := r.look(s); found {
				if len(raised) >= mostLanes {
					clear(raised)
				}
				raised[s.lane] = time.Now()
				raise(alarm)
			}
		}
	}
}

func (r *Record) look(s suspect) (alarm Alarm, found bool) {
	all, _, _ := r.snapshot()
	own := slices.DeleteFunc(slices.Clone(all), func(e *entry) bool { return e.lane() != s.lane || time.Since(e.time) > fightWindow })
	if len(own) == 0 {
		return alarm, false
	}
	if alarm, found = findFight(own[max(len(own)-comparedWrites, 0):]); !found && s.mayLoop {
		alarm, found = findLoop(own, all)
	}
	last := own[len(own)-1]
	alarm.Resource = last.Source.Resource
	alarm.About = corev1.ObjectReference{APIVersion: last.APIVersion, Kind: last.Kind, Namespace: last.namespace, Name: last.name, UID: last.uid}
	return alarm, found
}

// A turn is one writer's change of a field.
type turn struct {
	by    writer
	value string
	time  time.Time
}

func findFight(changes []*entry) (alarm Alarm, found bool) {
	if !slices.ContainsFunc(changes, func(e *entry) bool { return e.writer() != changes[0].writer() }) {
		return alarm, false
	}
	var paths []string
	turns := map[string][]turn{}
	for _, e := range changes {
		for _, field := range e.differences() {
			earlier := turns[field.Path]
			if len(earlier) == 0 {
				paths = append(paths, field.Path)
			} else if earlier[len(earlier)-1].by == e.writer() {
				earlier = earlier[:len(earlier)-1]
			}
			turns[field.Path] = append(earlier, turn{e.writer(), field.To, e.time})
		}
	}
	for _, path := range paths {
		last := turns[path][max(len(turns[path])-fightTurns, 0):]
		if len(last) < fightTurns || !isFight(last) {
			continue
		}
		took := last[fightTurns-1].time.Sub(last[0].time)
		if alarm.Until = last[fightTurns-1].time.Add(max(took, shortestAlarm)); time.Now().Before(alarm.Until) {
			writers := slices.Sorted(slices.Values([]string{last[0].by.String(), last[1].by.String()}))
			alarm.Reason, alarm.Message = Fight, fmt.Sprintf("%s and %s fight over %s", writers[0], writers[1], path)
			return alarm, true
		}
	}
	return alarm, false
}

func isFight(turns []turn) bool {
	insists := [2]bool{true, true}
	for i, t := range turns {
		if t.by != turns[i%2].by {
			return false
		}
		insists[i%2] = insists[i%2] && t.value == turns[i%2].value
	}
	return insists[0] || insists[1]
}

func findLoop(own, all []*entry) (alarm Alarm, found bool) {
	byWriter, revisions := map[writer][]*entry{}, map[uint64]bool{}
	for _, e := range own {
		if revisions[e.Revision] = true; time.Since(e.time) <= loopWindow {
			byWriter[e.writer()] = append(byWriter[e.writer()], e)
		}
	}
	for by, changes := range byWriter {
		if len(changes) < loopWrites || hasGrounds(changes, revisions, all) {
			continue
		}
		if paths := alwaysChanged(changes[len(changes)-fightTurns:]); len(paths) > 0 {
			told := strings.Join(paths[:min(len(paths), 3)], ", ")
			return Alarm{
				Reason: Loop, Until: time.Now().Add(shortestAlarm),
				Message: fmt.Sprintf("%s loops: it has changed %s %d times or more within %v", by, told, loopWrites, loopWindow),
			}, true
		}
	}
	return alarm, false
}

// hasGrounds reports whether one writer's many changes follow other changes: a pass says what woke it,
// and a status rightly counts children.
func hasGrounds(changes []*entry, ownRevisions map[uint64]bool, all []*entry) bool {
	last := changes[len(changes)-1]
	if last.pass != nil {
		return slices.ContainsFunc(changes[len(changes)-loopWrites/2:], func(e *entry) bool {
			return slices.ContainsFunc(e.pass.Causes, func(revision uint64) bool { return !ownRevisions[revision] })
		})
	}
	if last.isOfCluster() {
		return true
	}
	childChanges := 0
	for _, e := range all {
		if e.sequence > changes[0].sequence && e.writer() != last.writer() && slices.ContainsFunc(e.owners, func(o metav1.OwnerReference) bool { return o.UID == last.uid }) {
			childChanges++
		}
	}
	return last.lane().status && childChanges >= len(changes)/4
}

func alwaysChanged(changes []*entry) (paths []string) {
	times := map[string]int{}
	for _, e := range changes {
		for _, field := range e.differences() {
			if times[field.Path]++; times[field.Path] == len(changes) {
				paths = append(paths, field.Path)
			}
		}
	}
	return paths
}
