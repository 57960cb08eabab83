package sanitize_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/setpoint/setpoint/internal/base/sanitize"
)

func TestWritersRemoveControlCharacters(t *testing.T) {
	for _, control := range []string{"\x1b[2J", "\a", "\r", "\b", "\x7f", "\u009b2J", "\x9b2J", "\u202e", "\u2028"} {
		var completions, log strings.Builder
		fmt.Fprintf(sanitize.Completions(&completions), "a%[1]s\nb\tc%[1]sd\né\n:4\n", control)
		if want := "b\tc" + sanitize.Line(control) + "d\né\n:4\n"; completions.String() != want ||
			strings.Contains(want, control) {
			t.Errorf("completions: got %q, want %q", completions.String(), want)
		}
		slog.New(slog.NewJSONHandler(sanitize.JSONWriter(&log), nil)).Info("A message", "name", control)
		if strings.Contains(log.String(), control) || !strings.Contains(log.String(), `"name":"`) {
			t.Errorf("log: got %q", log.String())
		}
	}
}
