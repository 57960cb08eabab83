package datadir

import (
	"errors"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// A cluster holds the lock file exclusively for as long as it runs. A probe shares it for an instant.

// maxProbeWait bounds the wait for a probe whose process was suspended in that instant.
const maxProbeWait = 10 * time.Second

// Ready reports whether a cluster runs in the folder and has written its kubeconfig. It changes nothing.
func Ready(folder string) bool {
	return folder != "" && Exists(Kubeconfig.In(folder)) && inUse(folder)
}

func inUse(folder string) bool {
	probe := flock.New(lockFile.In(folder), flock.SetFlag(os.O_RDONLY))
	shared, err := probe.TryRLock()
	_ = probe.Close()
	return err == nil && !shared
}

// acquire returns nil if a cluster has the folder. It waits for probes to pass.
func acquire(folder string) (*flock.Flock, error) {
	lock := flock.New(lockFile.In(folder), flock.SetPermissions(0o600))
	for start := time.Now(); time.Since(start) < maxProbeWait; {
		before, _ := os.Stat(lock.Path())
		locked, err := lock.TryLock()
		if err != nil || !locked && inUse(folder) {
			return nil, err
		}
		if !locked {
			time.Sleep(time.Millisecond) // a blocking lock would also wait for a cluster
			continue
		}
		// A failed start removes the file that it created, and a lock on a removed file guards nothing.
		if after, _ := os.Stat(lock.Path()); os.SameFile(before, after) {
			return lock, nil
		}
		if err := lock.Unlock(); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("another program keeps a shared lock on " + lock.Path())
}
