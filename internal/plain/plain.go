// Package plain keeps what objects say from steering a terminal.
package plain

import (
	"strings"
	"unicode"
)

// Line replaces whatever could move the cursor, start a new line or turn the direction of writing.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Cut shortens a text to so many characters, and marks where it has.
func Cut(text string, most int) string {
	for at := range text {
		if most--; most < 0 {
			return text[:at] + "…"
		}
	}
	return text
}
