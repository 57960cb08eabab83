// Package sanitize makes untrusted text, such as the fields of API objects, safe to print on a terminal.
package sanitize

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line replaces the characters that could move the cursor, start a new line or change the direction of writing.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case isControl(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// JSON escapes the control characters that a JSON encoder leaves as they are. The decoded values stay the same.
func JSON(encoded []byte) (escaped []byte) {
	for _, r := range string(encoded) {
		if r > '~' && isControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}

// Truncate shortens a text to limit characters, and appends an ellipsis if it has removed any.
func Truncate(text string, limit int) string {
	for at := range text {
		limit--
		if limit < 0 {
			return text[:at] + "…"
		}
	}
	return text
}
