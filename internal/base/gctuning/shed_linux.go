package gctuning

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"syscall"
)

// ShedStart lets go of the memory that only the start has needed: garbage, and the pages of the program that were read to
// initialise every package in it, of which a node uses few. The kernel maps again those that are still in use.
func ShedStart() {
	debug.FreeOSMemory()
	program, _ := os.Executable() // without either, nothing matches
	mappings, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	for line := range strings.Lines(string(mappings)) {
		var access string
		if strings.HasSuffix(line, " "+program+"\n") {
			if _, err := fmt.Sscanf(line, "%x-%x %s", &start, &end, &access); err != nil || strings.Contains(access, "w") {
				start, end = 0, 0
			}
		} else if changed, is := strings.CutPrefix(line, "Anonymous:"); is {
			// A page that was written, by the loader or a debugger, would be lost.
			if end > start && strings.TrimSpace(changed) == "0 kB" {
				_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, end-start, syscall.MADV_DONTNEED)
			}
			start, end = 0, 0
		}
	}
}
