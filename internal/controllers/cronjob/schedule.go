package cronjob

import (
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // so that a time zone is known on a machine without a database of them

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"

	"github.com/setpoint/setpoint/control"
)

// A schedule is the slots at which a CronJob is due. They go by the wall clock of its zone: a time
// that a clock change skips has no slot, and one that it repeats has two.
type schedule struct {
	rule cron.Schedule
	zone *time.Location
}

// scheduleOf returns a warning for what another server, or another zone database, has let through.
func scheduleOf(spec *batchv1.CronJobSpec) (schedule, *control.Event) {
	s := schedule{zone: time.Local}
	var err error
	if spec.TimeZone != nil {
		if s.zone, err = time.LoadLocation(*spec.TimeZone); err != nil {
			return s, new(control.Warning("UnknownTimeZone", fmt.Sprintf("unknown timeZone: %q: %v", *spec.TimeZone, err)))
		}
	}
	text := spec.Schedule
	if strings.Contains(text, "TZ=") { // which older servers allow, and on which the parser panics unless a space follows
		text += " "
	}
	if s.rule, err = cron.ParseStandard(text); err != nil {
		return s, new(control.Warning("UnparseableSchedule", fmt.Sprintf("unparseable schedule: %q : %v", spec.Schedule, err)))
	}
	return s, nil
}

// next returns the first slot after t. There is none for a date that never comes.
func (s schedule) next(t time.Time) (slot time.Time, found bool) {
	calendar, isCalendar := s.rule.(*cron.SpecSchedule)
	if !isCalendar {
		return s.rule.Next(t.In(s.zone)), true
	}
	rule, zone := *calendar, s.zone
	if rule.Location != time.Local { // it is from TZ= in the schedule
		zone = rule.Location
	}
	// The library loses slots where clocks change by or at part of an hour, as in Australia/Lord_Howe. So it is
	// asked about one stretch between clock changes at a time, in a zone that has none.
	for start := t; ; {
		local := start.In(zone)
		rule.Location = time.FixedZone(local.Zone())
		_, end := local.ZoneBounds()
		if !end.IsZero() && !end.After(start) { // package time ends a leap year's last stretch a day early
			end = start.Add(24 * time.Hour)
		}
		if slot = rule.Next(t); slot.IsZero() || end.IsZero() || slot.Before(end) {
			return slot.In(s.zone), !slot.IsZero()
		}
		start, t = end, end.Add(-time.Nanosecond)
	}
}

// latest returns the last slot that is after since and not after now. Slots may be uneven and
// years of them may have been missed, so it bisects.
func (s schedule) latest(since, now time.Time) (slot time.Time, found bool) {
	if slot, found = s.next(since); !found || slot.After(now) {
		return time.Time{}, false
	}
	if every, relative := s.rule.(cron.ConstantDelaySchedule); relative {
		return slot.Add(now.Sub(slot).Truncate(every.Delay)), true
	}
	for end := now; end.Sub(slot) >= time.Second; { // no slot lies in (end, now]
		middle := slot.Add(end.Sub(slot) / 2)
		if later, exists := s.next(middle); exists && !later.After(now) {
			slot = later
		} else {
			end = middle
		}
	}
	return slot, true
}
