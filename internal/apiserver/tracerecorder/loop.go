package tracerecorder

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/setpoint/setpoint/internal/api/trace"
)

func findLoop(own, all []*entry) (alarm Alarm, found bool) {
	byWriter, revisions := map[writer][]*entry{}, map[uint64]bool{}
	for _, e := range own {
		revisions[e.Revision] = true
		if time.Since(e.time) <= loopWindow {
			byWriter[e.writer()] = append(byWriter[e.writer()], e)
		}
	}
	for by, changes := range byWriter {
		if len(changes) < loopWrites || hasOutsideCauses(changes, revisions, all) {
			continue
		}
		if paths := alwaysChanged(changes[len(changes)-fightWrites:]); len(paths) > 0 {
			listed := strings.Join(paths[:min(len(paths), 3)], ", ")
			return Alarm{
				Reason: trace.Loop, Until: time.Now().Add(minAlarmDuration),
				Message: fmt.Sprintf("%s loops: it has changed %s %d times or more within %v",
					by, listed, loopWrites, loopWindow),
			}, true
		}
	}
	return alarm, false
}

// hasOutsideCauses reports whether one writer's many changes are explained by changes of other objects. A reconcile
// names its causes, and a status may rightly change whenever a child does.
func hasOutsideCauses(changes []*entry, ownRevisions map[uint64]bool, all []*entry) bool {
	last := changes[len(changes)-1]
	if last.pass != nil {
		return slices.ContainsFunc(changes[len(changes)-loopWrites/2:], func(e *entry) bool {
			return slices.ContainsFunc(e.pass.Causes, func(revision uint64) bool { return !ownRevisions[revision] })
		})
	}
	if last.isBySystemComponent() {
		return true
	}
	childChanges := 0
	for _, e := range all {
		if e.sequence > changes[0].sequence && e.writer() != last.writer() &&
			slices.ContainsFunc(e.owners, func(o metav1.OwnerReference) bool { return o.UID == last.uid }) {
			childChanges++
		}
	}
	return last.objectPart().status && childChanges >= len(changes)/4
}

func alwaysChanged(changes []*entry) (paths []string) {
	times := map[string]int{}
	for _, e := range changes {
		for _, field := range e.differences() {
			times[field.Path]++
			if times[field.Path] == len(changes) {
				paths = append(paths, field.Path)
			}
		}
	}
	return paths
}
