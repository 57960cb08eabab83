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

// A schedule is the times at which a CronJob is due. They follow the wall clock of its time zone: a time that a clock
// change skips is never due, and one that it repeats is due twice.
type schedule struct {
	rule cron.Schedule
	zone *time.Location
}

// scheduleOf parses the schedule and the time zone. It returns a warning event if they are invalid, which can happen if
// another API server, or one with another zone database, validated them.
func scheduleOf(spec *batchv1.CronJobSpec) (schedule, *control.Event) {
	s := schedule{zone: time.Local}
	var err error
	if spec.TimeZone != nil {
		s.zone, err = time.LoadLocation(*spec.TimeZone)
		if err != nil {
			return s, new(control.Warning("UnknownTimeZone", fmt.Sprintf("unknown timeZone: %q: %v", *spec.TimeZone, err)))
		}
	}
	text := spec.Schedule
	if strings.Contains(text, "TZ=") { // which older servers allow, and on which the parser panics unless a space follows
		text += " "
	}
	s.rule, err = cron.ParseStandard(text)
	if err != nil {
		return s, new(control.Warning("UnparseableSchedule",
			fmt.Sprintf("unparseable schedule: %q : %v", spec.Schedule, err)))
	}
	return s, nil
}

// next returns the first scheduled time after t. There is none for a date such as 31 February.
func (s schedule) next(t time.Time) (scheduledTime time.Time, found bool) {
	calendar, isCalendar := s.rule.(*cron.SpecSchedule)
	if !isCalendar {
		return s.rule.Next(t.In(s.zone)), true
	}
	rule, zone := *calendar, s.zone
	if rule.Location != time.Local { // it is from TZ= in the schedule
		zone = rule.Location
	}
	// The cron library skips times where clocks change by or at part of an hour, as in Australia/Lord_Howe. So it is
	// asked about one interval between clock changes at a time, in a fixed zone.
	for start := t; ; {
		local := start.In(zone)
		rule.Location = time.FixedZone(local.Zone())
		_, end := local.ZoneBounds()
		if !end.IsZero() && !end.After(start) { // package time ends a leap year's last stretch a day early
			end = start.Add(24 * time.Hour)
		}
		scheduledTime = rule.Next(t)
		if scheduledTime.IsZero() || end.IsZero() || scheduledTime.Before(end) {
			return scheduledTime.In(s.zone), !scheduledTime.IsZero()
		}
		start, t = end, end.Add(-time.Nanosecond)
	}
}

// latest returns the last scheduled time that is after since and not after now. The intervals may be uneven and years
// of them may have been missed, so it uses a binary search.
func (s schedule) latest(since, now time.Time) (scheduledTime time.Time, found bool) {
	scheduledTime, found = s.next(since)
	if !found || scheduledTime.After(now) {
		return time.Time{}, false
	}
	if every, relative := s.rule.(cron.ConstantDelaySchedule); relative {
		return scheduledTime.Add(now.Sub(scheduledTime).Truncate(every.Delay)), true
	}
	for end := now; end.Sub(scheduledTime) >= time.Second; { // nothing is scheduled in (end, now]
		middle := scheduledTime.Add(end.Sub(scheduledTime) / 2)
		if later, exists := s.next(middle); exists && !later.After(now) {
			scheduledTime = later
		} else {
			end = middle
		}
	}
	return scheduledTime, true
}
