// Package gctuning tunes the Go runtime for Setpoint's own command, unless GOGC or GOMAXPROCS says otherwise.
//
// It does so as it is initialised, and imports nothing of Kubernetes, so that this comes before the
// libraries' own initialisation: they would otherwise be interrupted by several collections.
package gctuning

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

const (
	// leastHeadroom is how much may be allocated between two collections of a small heap.
	leastHeadroom = 48 << 20
	// Above largeHeap the headroom shrinks from as much again as is live, down to leastPercent of it.
	largeHeap    = 1 << 30
	leastPercent = 40
	// smallestHeap is where the runtime first collects, at 100 percent.
	smallestHeap = 4 << 20
)

// frugal is as process-wide as the collector that it is about.
var frugal atomic.Bool

// Frugal is for a process that allocates little and runs beside others, whose memory it should not take.
func Frugal() { frugal.Store(true) }

func init() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
	}
}

// adjust runs again after each collection.
func adjust(struct{}) {
	if frugal.Load() {
		debug.SetGCPercent(leastPercent)
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(percentFor(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percentFor(live uint64) int {
	headroom := min(max(live, leastHeadroom), largeHeap)
	return max(int(100*headroom/max(live, smallestHeap)), leastPercent)
}

// SpareProcessor is for a process that syncs a disk all the time. A goroutine keeps its processor through
// a short system call, so on a small machine much of it would stand idle.
func SpareProcessor() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
}
