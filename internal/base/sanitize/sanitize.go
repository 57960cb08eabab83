// Package sanitize keeps what objects say from steering a terminal.
package sanitize

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line replaces whatever could move the cursor, start a new line or turn the direction of writing.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case steers(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func steers(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// JSON escapes the characters of that sort that an encoder leaves as they are. The values stay the same.
func JSON(encoded []byte) (escaped []byte) {
	for _, r := range string(encoded) {
		if r > '~' && steers(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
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
