package tracerecorder

import (
	"fmt"
	"slices"
	"time"

	"github.com/setpoint/setpoint/internal/api/trace"
)

// A fieldWrite is one writer's change of a field.
type fieldWrite struct {
	by    writer
	value string
	time  time.Time
}

func findFight(changes []*entry) (alarm Alarm, found bool) {
	if !slices.ContainsFunc(changes, func(e *entry) bool { return e.writer() != changes[0].writer() }) {
		return alarm, false
	}
	var paths []string
	writes := map[string][]fieldWrite{}
	for _, e := range changes {
		for _, field := range e.differences() {
			earlier := writes[field.Path]
			if len(earlier) == 0 {
				paths = append(paths, field.Path)
			} else if earlier[len(earlier)-1].by == e.writer() {
				earlier = earlier[:len(earlier)-1]
			}
			writes[field.Path] = append(earlier, fieldWrite{e.writer(), field.To, e.time})
		}
	}
	for _, path := range paths {
		last := writes[path][max(len(writes[path])-fightWrites, 0):]
		if len(last) < fightWrites || !isFight(last) {
			continue
		}
		took := last[fightWrites-1].time.Sub(last[0].time)
		alarm.Until = last[fightWrites-1].time.Add(max(took, minAlarmDuration))
		if time.Now().Before(alarm.Until) {
			writers := slices.Sorted(slices.Values([]string{last[0].by.String(), last[1].by.String()}))
			alarm.Reason, alarm.Message = trace.Fight, fmt.Sprintf("%s and %s fight over %s", writers[0], writers[1], path)
			return alarm, true
		}
	}
	return alarm, false
}

func isFight(writes []fieldWrite) bool {
	sameValue := [2]bool{true, true}
	for i, t := range writes {
		if t.by != writes[i%2].by {
			return false
		}
		sameValue[i%2] = sameValue[i%2] && t.value == writes[i%2].value
	}
	return sameValue[0] || sameValue[1]
}
