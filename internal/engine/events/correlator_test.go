package events

import (
	"fmt"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/engine/object"
)

// A emitter reports events about one object, on a clock of its own.
type emitter struct {
	correlator
	about  object.Ref
	now    time.Time
	serial int64
}

func newEmitter() *emitter { return &emitter{about: object.Ref{Name: "a"}, now: time.Unix(1e9, 0)} }

func (t *emitter) emit(reason, message string) (series eventSeries, shown string, wanted bool) {
	t.serial++
	return t.correlate(&pendingEvent{Event{About: t.about, Type: "Normal", Reason: reason, Message: message}, t.now, t.serial})
}

func TestARepeatedEventIsCounted(t *testing.T) {
	events := newEmitter()
	first, _, _ := events.emit("Pulled", "nginx")
	events.now = events.now.Add(time.Minute)
	other, _, _ := events.emit("Pulled", "redis")
	again, _, _ := events.emit("Pulled", "nginx")
	if again.serial != first.serial || again.count != 2 || !again.first.Equal(first.first) || !again.last.Equal(events.now) {
		t.Errorf("the repeat of %+v is %+v", first, again)
	}
	if other.serial == first.serial || other.count != 1 {
		t.Errorf("another message is in the series %+v", other)
	}
	events.about.UID = "a namesake"
	if namesake, _, _ := events.emit("Pulled", "nginx"); namesake.count != 1 {
		t.Errorf("another object's event is in the series %+v", namesake)
	}
}

func TestTheTenthSimilarEventIsCombinedUntilAPause(t *testing.T) {
	events := newEmitter()
	for i := 1; i <= 12; i++ {
		message := fmt.Sprint("Pod ", i)
		want, count := message, 1
		if i >= 10 {
			want, count = combined+message, i-9
		}
		if series, shown, _ := events.emit("Created", message); shown != want || int(series.count) != count {
			t.Errorf("got %q %d times, want %q %d times", shown, series.count, want, count)
		}
	}
	if _, shown, _ := events.emit("Deleted", "Pod 1"); shown != "Pod 1" {
		t.Errorf("another reason is shown as %q", shown)
	}
	events.now = events.now.Add(similarWindow + time.Second)
	if _, shown, _ := events.emit("Created", "Pod 13"); shown != "Pod 13" {
		t.Errorf("after a pause it is shown as %q", shown)
	}
}

func TestAFloodOfEventsIsRateLimitedAndStillCounted(t *testing.T) {
	events, written := newEmitter(), 0
	for range 100 {
		if _, _, wanted := events.emit("BackOff", "again"); wanted {
			written++
		}
	}
	if written != eventBurst {
		t.Errorf("%d are written at once, want %d", written, eventBurst)
	}
	events.now = events.now.Add(eventRefill)
	series, _, first := events.emit("BackOff", "again")
	if _, _, second := events.emit("BackOff", "again"); !first || second || series.count != 101 {
		t.Errorf("after one refill: written %t and %t, with the count %d", first, second, series.count)
	}
}

func TestTheCorrelatorForgetsOnlyWhatIsOld(t *testing.T) {
	events := newEmitter()
	countFor := func(name string) int32 {
		events.about.Name = name
		series, _, _ := events.emit("Seen", "")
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
