package queue

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func drain(q *Queue[string, struct{}]) string {
	var order []string
	for q.fresh.Len()+q.backlog.Len() > 0 {
		t, _ := q.Next()
		order = append(order, t.Key)
		q.Done(t, Outcome{})
	}
	return strings.Join(order, " ")
}

func TestFreshChangesGoBeforeTheBacklogAndOnlyOnce(t *testing.T) {
	q := New[string, struct{}]("test", nil)
	for _, name := range []string{"a", "b", "c"} {
		q.Add(name, true)
	}
	for _, name := range []string{"d", "c", "d"} {
		q.Add(name, false)
	}
	if got, want := drain(q), "d c a b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRunningTaskWaitsForItsWorkerItsHoldAndItsRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New[string, struct{}]("test", nil)
		q.Add("a", false)
		running, _ := q.Next()
		q.Add("a", false)
		wantIdle := func(while string) {
			t.Helper()
			if drain(q) != "" {
				t.Errorf("the task ran while %s", while)
			}
		}
		wantIdle("it was running")
		release := q.Hold(running)
		rested := time.Now().Add(time.Second)
		q.Done(running, Outcome{NotBefore: rested})
		wantIdle("it was held")
		release()
		wantIdle("it was resting")
		q.Next()
		if !time.Now().Equal(rested) {
			t.Errorf("the task ran at %v, want %v", time.Now(), rested)
		}
	})
}
