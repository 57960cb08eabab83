package store

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// settle has an object share what it can with its last version, or a new one with its neighbour. It reports
// whether nothing has changed.
func (r *Resource) settle(key string, obj apiruntime.Object, old *record) (unchanged bool) {
	if old == nil {
		objectwalk.Share(obj, r.neighbour(key).objectOrNil(), &r.table.common)
		return false
	}
	obj.(metav1.Object).SetResourceVersion(old.object.(metav1.Object).GetResourceVersion())
	return objectwalk.Share(obj, old.object, &r.table.common)
}

// neighbour returns the record whose key is most like the given one. Objects of one template have the same start of a name.
func (r *Resource) neighbour(key string) (nearest *record) {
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

// decodeSaved completes the records of a table in place, since nobody has seen them yet.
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

// complete gives a record that nobody has seen yet its object, unless it does not decode. The object shares what it
// can with that of like, which may be nil.
func (r *Resource) complete(rec, like *record) {
	obj, err := r.decodeStored(rec)
	if err != nil {
		return
	}
	rec.object = obj
	if r.config.Compact {
		// This also has each quantity cache its string, which would be a data race once the object is shared.
		objectwalk.Share(obj, like.objectOrNil(), &r.table.common)
		r.shed(rec)
	}
}

// shed drops a record's encoding, unless that is needed to compare it with etcd's.
func (r *Resource) shed(rec *record) {
	if r.config.Compact && !r.store.IsShared() {
		rec.shedBytes, rec.data = len(rec.data), nil
	}
}

// reencode returns the data that a record has shed.
func (r *Resource) reencode(rec *record) ([]byte, error) {
	obj := objectwalk.ShallowCopy(rec.object)
	obj.(metav1.Object).SetResourceVersion("")
	return apiruntime.Encode(r.config.Codec, obj)
}

// An encoding is the memory in which one object is encoded.
type encoding struct {
	bytes.Buffer
	scratch apiruntime.Allocator
	release func()
}

var encodings sync.Pool

// restOfTxnBytes is room for what else is in the request that puts an object into etcd, beside its key in a condition
// and in the put. Every store leaves it, so that every backup can be restored into etcd.
const restOfTxnBytes = 2 << 10

// encode clears the object's resource version. The data is valid until release is called.
func (r *Resource) encode(key string, obj apiruntime.Object) (data []byte, release func(), err error) {
	if err := r.Versioner().PrepareObjectForStorage(obj); err != nil {
		return nil, nil, err
	}
	if len(key) > longestKey {
		return nil, nil, apierrors.NewBadRequest(fmt.Sprintf("the name is too long: with its kind and namespace it takes %d bytes, and the limit is %d", len(key), longestKey))
	}
	e, reused := encodings.Get().(*encoding)
	if !reused {
		e = &encoding{}
		e.release = func() { e.Reset(); encodings.Put(e) }
	}
	if frugal, ok := r.config.Codec.(apiruntime.EncoderWithAllocator); ok {
		err = frugal.EncodeWithAllocator(obj, e, &e.scratch)
	} else {
		err = r.config.Codec.Encode(obj, e)
	}
	if limit := maxObjectBytes - 2*len(key) - restOfTxnBytes; err == nil && e.Len() > limit {
		err = apierrors.NewRequestEntityTooLargeError(
			fmt.Sprintf("%s would take %d bytes in storage, and the limit is %d", key, e.Len(), limit))
	}
	return e.Bytes(), e.release, err
}
