package store

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

func sizeOf(folder string) (total int64) {
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // or else a compaction has just renamed it
			total += info.Size()
		}
	}
	return total
}

// onSmallDisk reports the free space of a disk that holds only the store. Its capacity can be changed.
func onSmallDisk(t *testing.T, bytes int64) (Options, *atomic.Int64) {
	capacity := &atomic.Int64{}
	capacity.Store(bytes)
	return Options{Path: newPath(t), reserve: 16 << 10, journalSize: 32 << 10, freeSpace: func(folder string) (int64, error) {
		return max(0, capacity.Load()-sizeOf(folder)), nil
	}}, capacity
}

// tryCreate reports whether there was room.
func (f fixture) tryCreate(t *testing.T, name string, size int) bool {
	t.Helper()
	pod := &example.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Spec: example.PodSpec{Hostname: strings.Repeat("x", size)},
	}
	return fitted(t, f.Create(t.Context(), "/pods/ns/"+name, pod, nil, 0))
}

func (f fixture) tryEdit(t *testing.T, name string, edit func(*example.Pod)) bool {
	t.Helper()
	return fitted(t, f.GuaranteedUpdate(t.Context(), "/pods/ns/"+name, &example.Pod{}, false, nil,
		storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) { edit(obj.(*example.Pod)); return obj, nil }), nil))
}

func fitted(t *testing.T, err error) bool {
	t.Helper()
	if status, ok := err.(apierrors.APIStatus); ok && status.Status().Code == http.StatusInsufficientStorage {
		return false
	}
	must(t, err)
	return true
}

func renew(round int) func(*example.Pod) {
	return func(pod *example.Pod) { pod.Spec.Subdomain = fmt.Sprintf("%06d", round) }
}

func TestADiskThatTheStoreHasFilledTakesDeletesAndRenewals(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		synctest.Test(t, func(t *testing.T) {
			const capacity = 256 << 10
			opts, _ := onSmallDisk(t, capacity)
			random, f := rand.New(rand.NewPCG(seed, 0)), open(t, opts)
			f.create(t, "lease", 0)
			var names []string
			for round := range 3 {
				for _, size := range []int{2000 + random.IntN(8000), 100} {
					for name := fmt.Sprint(random.Uint64()); f.tryCreate(t, name, size); name = fmt.Sprint(random.Uint64()) {
						names = append(names, name)
					}
				}
				for i := range 150 {
					if !f.tryEdit(t, "lease", renew(1000*round+i)) || sizeOf(filepath.Dir(opts.Path)) > capacity {
						t.Fatalf("seed %d: renewal %d is refused, or the store has outgrown its disk", seed, i)
					}
				}
				if round == 1 {
					f.store.Close()
					f = open(t, opts)
				}
				random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
				for _, name := range names[:len(names)/2] {
					f.edit(t, name, func(pod *example.Pod) { pod.DeletionTimestamp = new(metav1.Now()) })
					f.remove(t, name)
				}
				names = names[len(names)/2:]
				if !f.tryCreate(t, fmt.Sprint("after-", round), 1000) {
					t.Fatalf("seed %d: a create is refused after half of the objects were deleted", seed)
				}
			}
			want(t, open(t, crashImage(t, opts.Path)).names(t), f.names(t)...)
		})
	}
}

func TestADiskThatAnotherProgramHasFilledTakesDeletes(t *testing.T) {
	for _, restart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			opts, capacity := onSmallDisk(t, 1<<20)
			f := open(t, opts)
			for i := range 50 {
				f.tryCreate(t, fmt.Sprint(i), 2000)
			}
			if synctest.Wait(); restart {
				f.store.Close()
			}
			capacity.Store(0)
			if restart {
				f = open(t, opts)
			}
			if f.tryCreate(t, "more", 10) {
				t.Error("a create is taken")
			}
			for i := 0; f.tryEdit(t, "0", renew(i)); i++ {
				if i > 100 {
					t.Fatal("updates go on without room")
				}
			}
			for i := range 50 {
				f.remove(t, fmt.Sprint(i))
			}
			capacity.Store(1 << 20)
			if !f.tryCreate(t, "more", 10) || len(open(t, crashImage(t, opts.Path)).names(t)) != 1 {
				t.Error("with room again a create is refused, or a delete is lost")
			}
		})
	}
}

func TestSpaceIsGivenBackWithoutFurtherWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, _ := onSmallDisk(t, 1<<30)
		f := open(t, opts)
		for i := range 40 {
			f.tryCreate(t, fmt.Sprint(i), 20_000)
		}
		for i := range 40 {
			f.remove(t, fmt.Sprint(i))
		}
		if advance(10 * time.Second); sizeOf(filepath.Dir(opts.Path)) > 2*opts.reserve {
			t.Errorf("an empty store takes %d bytes", sizeOf(filepath.Dir(opts.Path)))
		}
	})
}

func TestASecretThatIsDeletedOrChangedLeavesTheFiles(t *testing.T) {
	for _, crash := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			opts := Options{Path: newPath(t), reserve: 1024}
			secrets := func(s *Store) *Resource {
				r, err := s.Resource(podConfig(t, "/secrets"))
				must(t, err)
				return r
			}
			put := func(r *Resource, name, text string) {
				must(t, r.GuaranteedUpdate(t.Context(), "/secrets/ns/"+name, &example.Pod{}, true, nil,
					storage.SimpleUpdate(func(runtime.Object) (runtime.Object, error) {
						return &example.Pod{Spec: example.PodSpec{Hostname: text}}, nil
					}), nil))
			}
			f := open(t, opts)
			put(secrets(f.store), "a", "hunter2 in the data file")
			f.store.Close()
			f = open(t, opts)
			r := secrets(f.store)
			put(r, "b", "hunter2 in a journal")
			put(r, "b", "changed")
			must(t, r.Delete(t.Context(), "/secrets/ns/a", &example.Pod{}, nil,
				storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{}))
			if crash {
				opts = crashImage(t, opts.Path)
				open(t, opts).create(t, "any", 0)
			}
			advance(compactionDelay)
			for name, content := range imageOf(t, filepath.Dir(opts.Path)) {
				if bytes.Contains(content, []byte("hunter2")) {
					t.Errorf("%s still holds it (crash: %v)", name, crash)
				}
			}
		})
	}
}

func TestManyUpdatesAtOnceLeaveRoomForCompaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, _ := onSmallDisk(t, 256<<10)
		f, count := open(t, opts), 0
		for f.tryCreate(t, fmt.Sprint(count), 4000) {
			count++
		}
		diskFree := make(chan struct{})
		f.config.PermitCreate = func(runtime.Object) error { <-diskFree; return nil }
		var writers sync.WaitGroup
		writers.Go(func() { f.tryCreate(t, "holds-up-the-commit", 4000) })
		for i := range count {
			synctest.Wait()
			writers.Go(func() { f.tryEdit(t, fmt.Sprint(i), renew(0)) })
		}
		synctest.Wait()
		close(diskFree)
		writers.Wait()
		for i := range 30 {
			if !f.tryEdit(t, "0", renew(i)) {
				t.Fatalf("renewal %d is refused", i)
			}
		}
	})
}
