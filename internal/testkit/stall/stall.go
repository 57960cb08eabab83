// Package stall decides from stack dumps why virtual time stands still in a synctest bubble.
//
// Time there moves only while every goroutine is "durably" blocked: on a timer, or on something that only
// the bubble can signal. One that waits for a socket or a mutex stops the clock, and nothing says so.
package stall

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/base/bubble"
)

var header = regexp.MustCompile(`^goroutine \d+ .*?\[([^,\]]+).*, synctest bubble (\d+)`)

// Watch returns "" when done is closed, or an explanation once the bubble has stood still for the timeout. It must be
// called from outside the bubble. A stack dump pauses the process, so none is taken while the value of progress
// changes.
func Watch(b bubble.ID, timeout time.Duration, progress func() uint64, done <-chan struct{}) string {
	// A bubble that is computing gets six times as long, because the machine may just be busy.
	const checks, busyChecks = 4, 6 * 4
	tick := time.NewTicker(timeout / checks)
	defer tick.Stop()
	var last []goroutine
	for seen, still, same := progress(), 0, 0; ; {
		select {
		case <-done:
			return ""
		case <-tick.C:
		}
		if now := progress(); now != seen {
			seen, still, last = now, 0, nil
			continue
		}
		all := goroutinesOf(b)
		same++
		if !slices.Equal(all, last) || slices.ContainsFunc(all, goroutine.isBusy) {
			last, same = all, 1
		}
		still++
		if (same >= checks || still >= busyChecks && seen > 0) && slices.ContainsFunc(all, goroutine.stopsTheClock) {
			return explain(all, time.Duration(still)*timeout/checks)
		}
	}
}

type goroutine struct{ state, stack string }

func goroutinesOf(b bubble.ID) (all []goroutine) {
	buffer := make([]byte, 4<<20)
	size := runtime.Stack(buffer, true)
	for size == len(buffer) {
		buffer = make([]byte, 4*len(buffer))
		size = runtime.Stack(buffer, true)
	}
	for dump := range strings.SplitSeq(string(buffer[:size]), "\n\n") {
		first, stack, _ := strings.Cut(dump, "\n")
		if match := header.FindStringSubmatch(first); match != nil && bubble.ID(match[2]) == b {
			all = append(all, goroutine{match[1], stack})
		}
	}
	return all
}

func (g goroutine) isBusy() bool {
	return strings.HasPrefix(g.state, "runn") || strings.HasPrefix(g.state, "GC ") || g.state == "preempted"
}

func (g goroutine) stopsTheClock() bool { return !strings.Contains(g.state, "(durable)") }

func (g goroutine) awaitsMutex() bool { return strings.Contains(g.state, "Mutex") }

// A frame is a function call in a stack, or the go statement that started the goroutine.
type frame struct{ function, position string }

func (f frame) String() string { return f.function + " (" + f.position + ")" }

func (f frame) packagePath() string {
	name := strings.LastIndex(f.function, "/") + 1
	dot := strings.Index(f.function[name:], ".")
	return f.function[:name+max(dot, 0)]
}

var call = regexp.MustCompile(`(?m)^(?:created by )?(\S+?)(?:\([^()]*\)| in goroutine \d+)\n\t(.+:\d+)`)

// frames lists the calls from the innermost on, without those inside the runtime and the packages that implement
// waiting.
func (g goroutine) frames() (frames []frame) {
	for _, match := range call.FindAllStringSubmatch(g.stack, -1) {
		f := frame{match[1], match[2]}
		path := f.packagePath()
		if !slices.Contains([]string{"runtime", "sync", "time", "syscall"}, path) && !strings.HasPrefix(path, "internal/") {
			frames = append(frames, f)
		}
	}
	return frames
}

func (g goroutine) cause() string {
	switch {
	case g.isBusy():
		return "runs without ever waiting"
	case g.awaitsMutex():
		return "waits for a mutex, which another holds while it waits for time to pass. Release it first, " +
			"or use a channel as the lock"
	case g.state == "IO wait":
		return "waits on a real socket or pipe. Switch off that server or client, give it a net.Pipe, or test in real time"
	case strings.HasPrefix(g.state, "chan ") || g.state == "select":
		return "waits on a channel that was made outside the test's function. Make it inside"
	}
	return fmt.Sprintf("is blocked in the state %q. Test in real time, or raise StuckAfter", g.state)
}

func explain(all []goroutine, timeout time.Duration) string {
	var text strings.Builder
	fmt.Fprintf(&text, "virtual time has stood still for %v of real time.", timeout)
	var printed []string
	add := func(what string, frames []frame) {
		if paragraph := fmt.Sprintf("\n%s:\n%s", what, list(frames)); !slices.Contains(printed, paragraph) {
			printed = append(printed, paragraph)
			text.WriteString(paragraph)
		}
	}
	for _, culprit := range all {
		if !culprit.stopsTheClock() {
			continue
		}
		frames := culprit.frames()
		add("A goroutine "+culprit.cause(), frames)
		if !culprit.awaitsMutex() || len(frames) == 0 {
			continue
		}
		// A dump does not say who holds a mutex, but the holder is likely to be in the package that locks it.
		for _, other := range all {
			theirs := other.frames()
			if !other.stopsTheClock() &&
				slices.ContainsFunc(theirs, func(f frame) bool { return f.packagePath() == frames[0].packagePath() }) {
				add("This one may hold it", theirs)
			}
		}
	}
	return text.String()
}

func list(frames []frame) string {
	const maxFrames = 8
	var lines []string
	for i, f := range frames {
		if i < maxFrames-1 || i == len(frames)-1 {
			lines = append(lines, "    "+f.String())
		}
	}
	return strings.Join(lines, "\n")
}
