//go:build unix

package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var (
	kills     = flag.Int("kills", 6, "how many times a cluster under load is killed")
	smallDisk = flag.String("small-disk", "",
		"a folder on a file system of at most 100 MB, which a test may fill (default: a limit on the size of files)")
	seedFlag = flag.Uint64("seed", 0, "the seed of random moments and requests (default: a new one)")
)

// seeded returns a function that gives each caller a random source of its own, derived from -seed.
func seeded(t *testing.T) func() *rand.Rand {
	seed := cmp.Or(*seedFlag, rand.Uint64())
	t.Logf("-seed %d", seed)
	var streams atomic.Uint64
	return func() *rand.Rand { return rand.New(rand.NewPCG(seed, streams.Add(1))) }
}

const writers = 8

func TestKillLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	folder, acked, random := t.TempDir(), newWriteLog(t), seeded(t)()
	startTime := 300 * time.Millisecond

	for round := range *kills {
		early := startCluster(t, folder)
		<-time.After(time.Duration(random.Int64N(int64(startTime)))) // Kill it at a random moment of its start.
		early.kill()

		began := time.Now()
		cluster := startCluster(t, folder)
		accounts := connect(t, cluster, folder)
		startTime = time.Since(began)
		acked.audit(accounts)

		acknowledged := make(chan struct{})
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() { _ = acked.write(ctx, accounts, fmt.Sprintf("r%d-w%d", round, writer), acknowledged) })
		}
		for range 1 + random.IntN(100) {
			select {
			case <-acknowledged:
			case <-ctx.Done():
			}
		}
		cluster.kill()
		if ctx.Err() != nil {
			t.Error(cluster.errorf("stopped taking writes"))
		}
		cancel()
		writing.Wait()
	}
	acked.audit(connect(t, startCluster(t, folder), folder))
	t.Logf("%d acknowledged writes outlived %d kills under load, and as many during a start", len(acked.revisions), *kills)

	entries, err := os.ReadDir(filepath.Join(folder, "data"))
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	want := []string{
		"ca.pem", "front-proxy-ca.pem", "kubeconfig", "lock", "port", "service-account.key", "settings", "store.db",
		"store.db-journal-a", "store.db-journal-b",
	}
	if !slices.Equal(names, want) {
		t.Errorf("the folder holds %v, want %v", names, want)
	}
}

func TestAFullDiskLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	dependOnBinary(t)
	folder, err := os.MkdirTemp(cmp.Or(*smallDisk, t.TempDir()), "")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	acked, random := newWriteLog(t), seeded(t)()
	acked.padding = strings.Repeat("x", 8000)
	for round := range 1 + *kills/10 {
		cluster := startOnFullDisk(t, folder, 200_000+random.Int64N(500_000))
		accounts := connect(t, cluster, folder)
		acked.audit(accounts)
		var writing sync.WaitGroup
		for writer := range writers {
			writing.Go(func() {
				for try := range 5 { // A small write may still succeed after a refusal.
					err := acked.write(t.Context(), accounts, fmt.Sprintf("r%d-w%d-t%d", round, writer, try), nil)
					if !isDiskFull(err) {
						t.Errorf("got %v, want that the disk is full", err)
					}
				}
			})
		}
		writing.Wait()
		acked.audit(accounts) // Reads still work.
		cluster.kill()
		must(t, os.RemoveAll(filepath.Join(folder, "ballast")))
	}
	acked.audit(connect(t, startCluster(t, folder), folder))
	t.Logf("%d acknowledged writes outlived %d full disks", len(acked.revisions), 1+*kills/10)
}

// startOnFullDisk starts a cluster whose files can grow by only the given number of bytes.
func startOnFullDisk(t *testing.T, folder string, room int64) *process {
	var size int64
	files, _ := filepath.Glob(filepath.Join(folder, "data", "store.db*"))
	for _, file := range files {
		if stored, err := os.Stat(file); err == nil {
			size = max(size, stored.Size())
		}
	}
	const started = 1<<20 + 300<<10 // more than a new cluster takes, with its reserve
	if *smallDisk == "" {
		return launch(t, folder, "sh", "-c",
			fmt.Sprintf("ulimit -f %d; exec setpoint up --data-dir data", (max(size, started)+room)/512))
	}
	ballast := filepath.Join(folder, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 100<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling %s: got %v, want that there is no space", *smallDisk, err)
	}
	filled, err := os.Stat(ballast)
	must(t, err)
	must(t, os.Truncate(ballast, filled.Size()-room-max(0, 3*started-size)))
	return startCluster(t, folder)
}

func isDiskFull(err error) bool { return apierrors.ReasonForError(err) == "InsufficientStorage" }
