package envtest

import "os"

// AfterParent calls f when the process that started this one has ended.
func AfterParent(f func()) {
	go func() {
		if parent, err := os.FindProcess(os.Getppid()); err == nil {
			_, _ = parent.Wait() // Windows can wait for any process
		}
		f()
	}()
}
