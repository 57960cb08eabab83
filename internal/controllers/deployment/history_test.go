package deployment

import (
	"strings"
	"testing"
)

func TestHistoryDropsItsOldestEntries(t *testing.T) {
	history := ""
	for revision := 1000; revision < 2000; revision++ {
		history = extendHistory(history, revision)
	}
	if len(history) > maxHistoryLength || !strings.HasPrefix(history, "1600,") || !strings.HasSuffix(history, ",1999") {
		t.Errorf("the history is %q", history)
	}
}
