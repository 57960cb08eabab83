// Package bubble tells whether a goroutine runs in a [testing/synctest] bubble, and makes Kubernetes' libraries safe to
// use in one. The standard library has no call for the first, so it reads the header of a stack trace.
package bubble

import (
	"regexp"
	"runtime"
)

// An ID names a bubble, as stack traces do.
type ID string

var header = regexp.MustCompile(`^goroutine \d+ .*, synctest bubble (\d+)`)

// Current returns the caller's bubble, or "" outside any.
func Current() ID {
	buffer := make([]byte, 256)
	if match := header.FindSubmatch(buffer[:runtime.Stack(buffer, false)]); match != nil {
		return ID(match[1])
	}
	return ""
}
