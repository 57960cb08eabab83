// Package gctuning tunes the Go runtime for the setpoint command, unless GOGC or GOMAXPROCS is set.
//
// It tunes the garbage collector in its init function. It imports nothing of Kubernetes, so that it is initialised
// before those libraries, whose own initialisation would otherwise trigger several collections.
package gctuning

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
)

const (
	// minHeadroom is how much may be allocated between two collections of a small heap.
	minHeadroom = 48 << 20
	// Up to largeHeap the heap may double between collections. Above it the headroom stays at that size, but is never
	// less than minPercent of the live heap.
	largeHeap  = 1 << 30
	minPercent = 40
	// minHeap is the heap size at which the runtime first collects with GOGC=100.
	minHeap = 4 << 20
)

// lowMemory is global because the garbage collector is.
var lowMemory atomic.Bool

// PreferLowMemory has the collector keep the heap small, from the next collection on. It is for the node agent, which
// allocates little and should leave the memory to the Pods.
func PreferLowMemory() { lowMemory.Store(true) }

func init() {
	if os.Getenv("GOGC") == "" {
		adjust(struct{}{})
	}
}

// adjust sets the GC percentage for the size of the live heap, and arranges to be called again after the next
// collection.
func adjust(struct{}) {
	if lowMemory.Load() {
		debug.SetGCPercent(minPercent)
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(percentFor(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), adjust, struct{}{})
}

func percentFor(live uint64) int {
	headroom := min(max(live, minHeadroom), largeHeap)
	return max(int(100*headroom/max(live, minHeap)), minPercent)
}

// AddProcessor raises GOMAXPROCS by one, for a process that syncs a disk all the time. A goroutine keeps its P during
// a short system call, so on a small machine a large share of the CPU would otherwise stand idle.
func AddProcessor() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
}
