package traceview

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/base/sanitize"
)

// maxWrites is how many writes of a step are printed.
const maxWrites = 8

// Text formats changes for a terminal. A write by an outside client begins a new paragraph.
func (fm *Formatter) Text(changes []trace.Change) string {
	var text strings.Builder
	line := func(format string, args ...any) { text.WriteString(sanitize.Line(fmt.Sprintf(format, args...)) + "\n") }
	for _, s := range fm.Steps(changes) {
		at := s.Time.Local()
		if at.YearDay() != fm.previous.YearDay() &&
			(!fm.previous.IsZero() || at.Format(time.DateOnly) != time.Now().Format(time.DateOnly)) {
			line("%s", at.Format(time.DateOnly))
		} else if s.IsOutside && !fm.previous.IsZero() {
			line("")
		}
		fm.previous = at
		heading := s.Actor
		if s.Occasion != "" {
			heading += ", " + s.Occasion
		}
		if s.Why != "" {
			heading += ": " + s.Why
		}
		line("%s %3d  %s", at.Format("15:04:05.000"), s.Number, heading)
		const indent = "                    "
		for i, w := range s.Writes {
			if i == maxWrites {
				line("%sand %d more", indent, len(s.Writes)-i)
				break
			}
			line("%s%s", indent, w)
		}
	}
	return text.String()
}

func (w Write) String() string {
	var fields []string
	for _, f := range w.Fields {
		if f.From == "" {
			fields = append(fields, f.Path+" = "+f.To)
		} else {
			fields = append(fields, fmt.Sprintf("%s %s → %s", f.Path, f.From, cmp.Or(f.To, "unset")))
		}
	}
	if w.MoreFields > 0 {
		fields = append(fields, fmt.Sprintf("and %d more", w.MoreFields))
	}
	if len(fields) == 0 {
		return w.Text
	}
	return w.Text + ": " + strings.Join(fields, ", ")
}
