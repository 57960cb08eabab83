package control

import (
	"fmt"
	"testing"
	"time"
)

// A teller reports events about one object, on a clock of its own.
type teller struct {
	correlator
	about  Ref
	now    time.Time
	serial int64
}

func newTeller() *teller { return &teller{about: Ref{Name: "a"}, now: time.Unix(1e9, 0)} }

func (t *teller) tell(reason, message string) (series eventSeries, shown string, wanted bool) {
	t.serial++
	return t.correlate(&report{Event{About: t.about, Type: "Normal", Reason: reason, Message: message}, t.now, t.serial})
}

func TestARepeatedEventIsCounted(t *testing.T) {
	events := newTeller()
	first, _, _ := events.tell("Pulled", "nginx")
	events.now = events.now.Add(time.Minute)
	other, _, _ := events.tell("Pulled", "redis")
	again, _, _ := events.tell("Pulled", "nginx")
	if again.serial != first.serial || again.count != 2 || !again.first.Equal(first.first) || !again.last.Equal(events.now) {
		t.Errorf("the repeat of %+v is %+v", first, again)
	}
	if other.serial == first.serial || other.count != 1 {
		t.Errorf("another message is in the series %+v", other)
	}
	events.about.UID = "a namesake"
	if namesake, _, _ := events.tell("Pulled", "nginx"); namesake.count != 1 {
		t.Errorf("another object's event is in the series %+v", namesake)
	}
}

func TestTheTenthSimilarEventIsCombinedUntilAPause(t *testing.T) {
	events := newTeller()
	for i := 1; i <= 12; i++ {
		message := fmt.Sprint("Pod ", i)
		want, count := message, 1
		if i >= 10 {
			want, count = combined+message, i-9
		}
		if series, shown, _ := events.tell("Created", message); shown != want || int(series.count) != count {
			t.Errorf("got %q %d times, want %q %d times", shown, series.count, want, count)
		}
	}
	if _, shown, _ := events.tell("Deleted", "Pod 1"); shown != "Pod 1" {
		t.Errorf("another reason is shown as %q", shown)
	}
	events.now = events.now.Add(similarWindow + time.Second)
	if _, shown, _ := events.tell("Created", "Pod 13"); shown != "Pod 13" {
		t.Errorf("after a pause it is shown as %q", shown)
	}
}

func TestAFloodOfEventsIsDampedAndStillCounted(t *testing.T) {
	events, written := newTeller(), 0
	for range 100 {
		if _, _, wanted := events.tell("BackOff", "again"); wanted {
			written++
		}
	}
	if written != eventBurst {
		t.Errorf("%d are written at once, want %d", written, eventBurst)
	}
	events.now = events.now.Add(eventRefill)
	series, _, first := events.tell("BackOff", "again")
	if _, _, second := events.tell("BackOff", "again"); !first || second || series.count != 101 {
		t.Errorf("after one refill: written %t and %t, with the count %d", first, second, series.count)
	}
}

func TestTheCorrelatorForgetsOnlyWhatIsOld(t *testing.T) {
	events := newTeller()
	countFor := func(name string) int32 {
		events.about.Name = name
		series, _, _ := events.tell("Seen", "")
		return series.count
	}
	countFor("idle")
	for i := range 3 * rememberedObjects {
		if countFor(fmt.Sprint(i)); int(countFor("busy")) != i+1 {
			t.Fatalf("an object in use was forgotten after %d others", i)
		}
	}
	if countFor("idle") != 1 || len(events.recent)+len(events.older) > 2*rememberedObjects {
		t.Errorf("it remembers %d objects, or an idle one", len(events.recent)+len(events.older))
	}
}
