//go:build !linux

package gctuning

import "runtime/debug"

// ShedStart lets go of the garbage that the start has left.
func ShedStart() { debug.FreeOSMemory() }
