//go:build unix

package envtest

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// AfterParent calls f when the process that started this one has ended. Envtest puts its programs in
// groups of their own, so nothing else would end them after a test that panics or is killed.
//
// Linux can send a signal instead, but does so when the parent's thread ends, which in Go is at any time.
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

// adoptedBy notices a parent that ended before this program could look: a child has its parent's
// session, unless it leads one.
func adoptedBy(parent int) bool {
	own, _ := unix.Getsid(0)
	parents, err := unix.Getsid(parent)
	return err == nil && parents != own && own != os.Getpid()
}
