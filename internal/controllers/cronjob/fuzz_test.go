package cronjob

import (
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

func FuzzSchedule(f *testing.F) {
	f.Add("30 6-16/4 * * 1-5", "Europe/Berlin")
	f.Add("TZ=", "")
	f.Add("@every 90s", "UTC")
	f.Fuzz(func(t *testing.T, rule, zone string) {
		s, problem := scheduleOf(&batchv1.CronJobSpec{Schedule: rule, TimeZone: &zone})
		if problem != nil {
			return
		}
		now := day(time.June, 1)
		if next, found := s.next(now); found && !next.After(now) {
			t.Errorf("the start after %v is at %v", now, next)
		}
		since := now.AddDate(0, -1, 0)
		if scheduledTime, found := s.latest(since, now); found && (scheduledTime.After(now) || scheduledTime.Before(since)) {
			t.Errorf("the latest start from %v to %v is at %v", since, now, scheduledTime)
		}
	})
}
