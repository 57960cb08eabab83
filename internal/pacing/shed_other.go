//go:build !linux

package pacing

import "runtime/debug"

// ShedStart lets go of the garbage that the start has left.
func ShedStart() { debug.FreeOSMemory() }
