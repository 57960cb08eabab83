package tracerecorder

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// A fight is fightWrites changes of one field within fightWindow, by two writers in alternation, of whom one
	// always puts back the same value.
	fightWrites = 6
	fightWindow = 15 * time.Minute
	// A loop is loopWrites changes of one object by one writer within loopWindow.
	loopWrites = 50
	loopWindow = 30 * time.Second

	// comparedWrites bounds the work of one check.
	comparedWrites = 4 * fightWrites
	recheckAfter   = 10 * time.Second
	// minAlarmDuration is the least time for which an alarm holds.
	minAlarmDuration = time.Minute

	maxCounted        = 10_000
	maxQueuedSuspects = 64
)

// An Alarm reports a fight or a write loop. It names writers and fields, and never values.
type Alarm struct {
	Reason, Message string
	About           corev1.ObjectReference
	Resource        schema.GroupResource
	// Until is when the alarm ends, unless the alarm is raised again.
	Until time.Time
}

// An objectPart is the status of an object, or the rest of it. The two are counted apart, because it is normal for
// them to have different writers.
type objectPart struct {
	uid    types.UID
	status bool
}

func (e *entry) objectPart() objectPart { return objectPart{e.uid, e.Subresource == "status"} }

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

// isBySystemComponent reports whether the writer is one of Kubernetes' own parts.
func (e *entry) isBySystemComponent() bool {
	for _, prefix := range []string{"system:apiserver", "system:kube-", "system:node:", "system:serviceaccount:kube-system:"} {
		if strings.HasPrefix(e.User, prefix) {
			return true
		}
	}
	return false
}

// writeCounts is the little that is counted inside the commit, to tell which objects are worth a check. A switch is a
// write by another writer than the last.
type writeCounts struct {
	last                        writer
	writes                      int
	switches, checkedAtSwitches int
	lastChecked                 time.Time
}

type suspect struct {
	objectPart
	mayLoop bool
}

// count updates the counts of an entry's object, and queues it for Watch if they suggest a fight or a loop. The caller
// holds mu.
func (r *Recorder) count(e *entry) {
	switch {
	case !e.New.exists():
		delete(r.counts, objectPart{e.uid, false})
		delete(r.counts, objectPart{e.uid, true})
		return
	case !e.Old.exists() || e.Subresource == "binding":
		return
	case e.objectPart().status && !e.Source.Custom && (e.pass != nil || e.isBySystemComponent()): // most writes are these
		return
	}
	t := r.counts[e.objectPart()]
	if t == nil {
		if len(r.counts) >= maxCounted {
			clear(r.counts)
		}
		t = &writeCounts{}
		r.counts[e.objectPart()] = t
	}
	t.writes++
	s, mayFight := suspect{e.objectPart(), t.writes%loopWrites == 0}, false
	if by := e.writer(); by != t.last {
		t.last, t.switches = by, t.switches+1
		// Writers of different fields alternate too, so the checks get further and further apart.
		mayFight = t.switches >= fightWrites &&
			(t.switches-fightWrites >= 2*(t.checkedAtSwitches-fightWrites) || e.time.Sub(t.lastChecked) >= recheckAfter)
	}
	if mayFight {
		t.checkedAtSwitches, t.lastChecked = t.switches, e.time
	}
	if mayFight || s.mayLoop {
		select {
		case r.suspects <- s:
		default: // if it goes on, it comes up again
		}
	}
}

// Watch raises alarms until the context ends. One that goes on is raised again every few seconds at most.
func (r *Recorder) Watch(ctx context.Context, raise func(Alarm)) {
	raised := map[objectPart]time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-r.suspects:
			if time.Since(raised[s.objectPart]) < recheckAfter {
				continue
			}
			if alarm, found := r.check(s); found {
				if len(raised) >= maxCounted {
					clear(raised)
				}
				raised[s.objectPart] = time.Now()
				raise(alarm)
			}
		}
	}
}

func (r *Recorder) check(s suspect) (alarm Alarm, found bool) {
	all, _, _ := r.snapshot()
	own := slices.DeleteFunc(slices.Clone(all), func(e *entry) bool {
		return e.objectPart() != s.objectPart || time.Since(e.time) > fightWindow
	})
	if len(own) == 0 {
		return alarm, false
	}
	alarm, found = findFight(own[max(len(own)-comparedWrites, 0):])
	if !found && s.mayLoop {
		alarm, found = findLoop(own, all)
	}
	last := own[len(own)-1]
	alarm.Resource = last.Source.Resource
	alarm.About = corev1.ObjectReference{
		APIVersion: last.APIVersion, Kind: last.Kind, Namespace: last.namespace, Name: last.name, UID: last.uid,
	}
	return alarm, found
}
