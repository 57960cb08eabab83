package store

import (
	"runtime"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// shareMemory makes an object share its unchanged parts with its previous version or, if it is new, with the object
// whose key is nearest. It reports whether the object is identical to its previous version.
func (r *Resource) shareMemory(key string, obj apiruntime.Object, old *record) (unchanged bool) {
	if old == nil {
		objectwalk.Share(obj, r.nearestRecord(key).objectOrNil(), &r.table.common)
		return false
	}
	obj.(metav1.Object).SetResourceVersion(old.object.(metav1.Object).GetResourceVersion())
	return objectwalk.Share(obj, old.object, &r.table.common)
}

// nearestRecord returns the record whose key has the longest common prefix with the given one. Objects that were made
// from one template have names that begin alike, and so have most to share.
func (r *Resource) nearestRecord(key string) (nearest *record) {
	longest := -1
	consider := func(other *record) bool {
		common := 0
		for common < min(len(key), len(other.key)) && key[common] == other.key[common] {
			common++
		}
		if common > longest {
			nearest, longest = other, common
		}
		return false
	}
	r.store.mu.RLock()
	defer r.store.mu.RUnlock()
	pivot := &record{key: key}
	r.table.records.DescendLessOrEqual(pivot, consider)
	r.table.records.AscendGreaterOrEqual(pivot, consider)
	return nearest
}

// decodeSaved decodes the loaded records of a table in place, which is safe because no reader has seen them yet.
func (r *Resource) decodeSaved(saved []*record) {
	var decoding sync.WaitGroup
	for part := range slices.Chunk(saved, max(1000, len(saved)/runtime.GOMAXPROCS(0)+1)) {
		decoding.Go(func() {
			var previous *record
			for _, rec := range part {
				r.complete(rec, previous)
				previous = rec
			}
		})
	}
	decoding.Wait()
}

// complete decodes a record that is not published yet, and leaves it without an object if that fails. The object
// shares what it can with that of like, which may be nil.
func (r *Resource) complete(rec, like *record) {
	obj, err := r.decodeStored(rec)
	if err != nil {
		return
	}
	rec.object = obj
	if r.config.ShareMemory {
		// This also has each quantity cache its string, which would be a data race once the object is shared.
		objectwalk.Share(obj, like.objectOrNil(), &r.table.common)
		r.dropEncoding(rec)
	}
}

// dropEncoding frees a record's encoded bytes, unless the mirror needs them to compare the record with etcd's.
func (r *Resource) dropEncoding(rec *record) {
	if r.config.ShareMemory && !r.store.IsShared() {
		rec.droppedBytes, rec.data = len(rec.data), nil
	}
}

// reencode returns the bytes that dropEncoding has freed.
func (r *Resource) reencode(rec *record) ([]byte, error) {
	obj := objectwalk.ShallowCopy(rec.object)
	obj.(metav1.Object).SetResourceVersion("")
	return apiruntime.Encode(r.config.Codec, obj)
}
