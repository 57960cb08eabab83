//go:build unix

package envtest

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// AfterParent calls f when the process that started this one has ended. Envtest starts its programs in process groups
// of their own, so nothing else would end them after a test panics or is killed.
//
// It polls. Linux could send a signal instead, but does so when the parent's thread ends, which in Go can be at any
// time.
func AfterParent(f func()) {
	parent := os.Getppid()
	if adoptedBy(parent) {
		f()
		return
	}
	go func() {
		for poll := time.Tick(200 * time.Millisecond); os.Getppid() == parent; {
			<-poll
		}
		f()
	}()
}

// adoptedBy reports whether the original parent ended before this process could check. A child is in its parent's
// session unless it leads one, so a parent in another session has adopted it.
func adoptedBy(parent int) bool {
	own, _ := unix.Getsid(0)
	parents, err := unix.Getsid(parent)
	return err == nil && parents != own && own != os.Getpid()
}
