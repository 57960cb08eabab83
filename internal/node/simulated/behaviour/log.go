package behaviour

import (
	"strings"
	"time"
)

// A Line is printed some time after a container's start.
type Line struct {
	After time.Duration
	// Text has no line break.
	Text string
}

// Lines returns what each run prints, in order. A line that begins like "+5s " comes so long after the
// start, and the lines below it no earlier.
func (b Container) Lines() (lines []Line) {
	var after time.Duration
	for text := range strings.Lines(b.Logs) {
		text = strings.TrimSuffix(text, "\n")
		if word, rest, _ := strings.Cut(text, " "); strings.HasPrefix(word, "+") {
			if delay, err := time.ParseDuration(word); err == nil {
				after, text = max(after, delay), rest
			}
		}
		lines = append(lines, Line{after, text})
	}
	return lines
}
