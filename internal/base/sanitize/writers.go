package sanitize

import (
	"io"
	"strings"
)

// Completions filters the answer to a shell's completion request, which has one candidate to a line, with an optional
// description after a tab. A candidate with control characters is dropped, because a sanitized one would name no
// object. Each Write must hold whole lines, as cobra's do.
func Completions(to io.Writer) io.Writer {
	return filter{to, func(lines []byte) (kept []byte) {
		for line := range strings.Lines(string(lines)) {
			candidate, description, described := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
			if Line(candidate) != candidate {
				continue
			}
			kept = append(kept, candidate...)
			if described {
				kept = append(kept, "\t"+Line(description)...)
			}
			kept = append(kept, '\n')
		}
		return kept
	}}
}

// JSONWriter applies JSON to each Write, which must hold whole values.
func JSONWriter(to io.Writer) io.Writer { return filter{to, JSON} }

type filter struct {
	to    io.Writer
	clean func([]byte) []byte
}

func (f filter) Write(text []byte) (int, error) {
	if _, err := f.to.Write(f.clean(text)); err != nil {
		return 0, err
	}
	return len(text), nil
}
