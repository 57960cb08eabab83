package trace

import (
	"slices"
	"strings"
)

const bookkeepingRank = 3

// IsBookkeeping reports whether the field only changes along with others.
func (f Field) IsBookkeeping() bool { return f.Rank() == bookkeepingRank }

// Rank orders fields for display. It is lowest for those that a person looks for first.
func (f Field) Rank() int {
	path := f.Path
	endsIn := func(ends ...string) bool {
		return slices.ContainsFunc(ends, func(end string) bool { return strings.HasSuffix(path, end) })
	}
	switch {
	case endsIn("Time", "At", "-time", "observedGeneration", "].type",
		"].name", "last-applied-configuration", "ID", "].message", "-replicas"):
		return bookkeepingRank
	case strings.HasPrefix(path, "spec.") ||
		endsIn("deletionTimestamp", "status.phase", "waiting.reason", "conditions[Ready].status", "readyReplicas"):
		return 0
	case strings.Count(path, ".") == 1 && !strings.Contains(path, "[") || strings.HasPrefix(path, "metadata."):
		return 1
	}
	return 2
}
