package cronjob

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

func parse(t *testing.T, rule, zone string) schedule {
	t.Helper()
	s, warning := scheduleOf(&batchv1.CronJobSpec{Schedule: rule, TimeZone: &zone})
	if warning != nil {
		t.Fatal(warning.Message)
	}
	return s
}

func day(month time.Month, day int) time.Time {
	return time.Date(2026, month, day, 0, 0, 0, 0, time.UTC)
}

func timesBetween(s schedule, from, to time.Time) (times []time.Time) {
	for at, found := s.next(from); found && !at.After(to); at, found = s.next(at) {
		times = append(times, at)
	}
	return times
}

// In 2026, Berlin's clocks skip from 02:00 to 03:00 on 29 March, and go back from 03:00 to 02:00 on 25 October.
func TestClockChanges(t *testing.T) {
	for _, c := range []struct {
		rule     string
		from, to time.Time
		want     string
	}{
		{"30 2 * * *", day(time.March, 28), day(time.March, 31), "28 02:30 CET, 30 02:30 CEST"},
		{
			"30 2 * * *", day(time.October, 24), day(time.October, 27),
			"24 02:30 CEST, 25 02:30 CEST, 25 02:30 CET, 26 02:30 CET",
		},
		{"0 3 * * *", day(time.March, 28), day(time.March, 30), "28 03:00 CET, 29 03:00 CEST"},
		{"0 3 * * *", day(time.October, 24), day(time.October, 26), "24 03:00 CEST, 25 03:00 CET"},
		{"@hourly", day(time.March, 29), day(time.March, 29).Add(2 * time.Hour), "29 03:00 CEST, 29 04:00 CEST"},
		{"@hourly", day(time.October, 25), day(time.October, 25).Add(2 * time.Hour), "25 02:00 CET, 25 03:00 CET"},
	} {
		var got []string
		for _, at := range timesBetween(parse(t, c.rule, "Europe/Berlin"), c.from, c.to) {
			got = append(got, at.Format("2 15:04 MST"))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s: got %q, want %s", c.rule, got, c.want)
		}
	}
}

func TestLatestIsTheLastTimeThatNextReaches(t *testing.T) {
	from, to := day(time.March, 1), day(time.November, 5)
	for _, zone := range []string{"UTC", "Europe/Berlin", "America/Santiago", "Asia/Kathmandu"} {
		for _, rule := range []string{
			"30 6-16/4 * * 1-5", "30 2 * * *", "0 0 * * *", "*/20 1,2 * * 0", "0 0 31 * *", "@every 7h13m",
		} {
			s := parse(t, rule, zone)
			times := timesBetween(s, from, to)
			moments := []time.Time{from, times[0], times[3].Add(-time.Nanosecond), times[3]}
			for now := from; now.Before(to); now = now.Add(61*time.Hour + 7*time.Minute) {
				moments = append(moments, now)
			}
			for _, now := range moments {
				var want time.Time
				if passed, _ := slices.BinarySearchFunc(times, now.Add(1), time.Time.Compare); passed > 0 {
					want = times[passed-1]
				}
				if got, found := s.latest(from, now); !got.Equal(want) || found == want.IsZero() {
					t.Errorf("%s in %s at %v: got %v, want %v", rule, zone, now, got, want)
				}
			}
		}
	}
}

func TestWhatCannotBeReadIsAWarning(t *testing.T) {
	for reason, spec := range map[string]batchv1.CronJobSpec{
		"UnknownTimeZone":     {Schedule: "@daily", TimeZone: new("Mars/Olympus")},
		"UnparseableSchedule": {Schedule: "now and then"},
	} {
		if _, warning := scheduleOf(&spec); warning == nil || warning.Reason != reason {
			t.Errorf("got %v, want %s", warning, reason)
		}
	}
}

// On 5 April 2026, Chatham's clocks go back from 03:45 to 02:45.
func TestNoScheduledTimePrecedesItsCronJob(t *testing.T) {
	s, created := parse(t, "0 3 * * *", "Pacific/Chatham"), day(time.April, 4).Add(14*time.Hour)
	if at, due := s.latest(created, created.Add(time.Second)); due {
		t.Errorf("%v is due for a CronJob from %v", at, created.In(s.zone))
	}
	if at, _ := s.next(created); !at.After(created) {
		t.Errorf("the next scheduled time is %v, which has passed", at)
	}
}

func TestScheduledTimesAreTheMinutesThatTheWallClockShows(t *testing.T) {
	leapYearsEnd := time.Date(2040, time.December, 29, 0, 0, 0, 0, time.UTC)
	for _, zone := range []string{"Australia/Lord_Howe", "Pacific/Chatham", "America/Santiago", "Europe/Berlin"} {
		for _, from := range []time.Time{
			day(time.April, 2), day(time.September, 4), day(time.September, 24), day(time.October, 1), leapYearsEnd,
		} {
			for hour := range 5 {
				s, to := parse(t, fmt.Sprintf("15 %d * * *", hour), zone), from.Add(5*24*time.Hour)
				var want []time.Time
				for at := from.Add(15 * time.Minute); !at.After(to); at = at.Add(15 * time.Minute) {
					if local := at.In(s.zone); local.Hour() == hour && local.Minute() == 15 {
						want = append(want, local)
					}
				}
				if got := timesBetween(s, from, to); !slices.EqualFunc(got, want, time.Time.Equal) {
					t.Errorf("at %d:15 in %s: got %v, want %v", hour, zone, got, want)
				}
			}
		}
	}
}
