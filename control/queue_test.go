package control

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func named(name string) taskID { return taskID{key: objectKey{name: name}} }

func drain(q *queue) string {
	var order []string
	for q.fresh.Len()+q.backlog.Len() > 0 {
		t, _ := q.next()
		order = append(order, t.id.key.name)
		q.done(t, outcome{})
	}
	return strings.Join(order, " ")
}

func TestFreshChangesGoBeforeTheBacklogAndOnlyOnce(t *testing.T) {
	q := newQueue()
	for _, name := range []string{"a", "b", "c"} {
		q.add(named(name), true)
	}
	for _, name := range []string{"d", "c", "d"} {
		q.add(named(name), false)
	}
	if got, want := drain(q), "d c a b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRunningTaskWaitsForItsWorkerItsFenceAndItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue()
		q.add(named("a"), false)
		running, _ := q.next()
		q.add(named("a"), false)
		wantIdle := func(while string) {
			t.Helper()
			if drain(q) != "" {
				t.Errorf("the task ran while %s", while)
			}
		}
		wantIdle("it was running")
		release := q.hold(running)
		rested := time.Now().Add(time.Second)
		q.done(running, outcome{notBefore: rested})
		wantIdle("it was fenced")
		release()
		wantIdle("it was resting")
		if q.next(); !time.Now().Equal(rested) {
			t.Errorf("the task ran at %v, want %v", time.Now(), rested)
		}
	})
}
