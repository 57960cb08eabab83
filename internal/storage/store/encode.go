package store

import (
	"bytes"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
)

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
		return nil, nil,
			apierrors.NewBadRequest(
				fmt.Sprintf("the name is too long: with its kind and namespace it takes %d bytes, and the limit is %d",
					len(key), longestKey))
	}
	e, reused := encodings.Get().(*encoding)
	if !reused {
		e = &encoding{}
		e.release = func() { e.Reset(); encodings.Put(e) }
	}
	if withAllocator, ok := r.config.Codec.(apiruntime.EncoderWithAllocator); ok {
		err = withAllocator.EncodeWithAllocator(obj, e, &e.scratch)
	} else {
		err = r.config.Codec.Encode(obj, e)
	}
	if limit := maxObjectBytes - 2*len(key) - restOfTxnBytes; err == nil && e.Len() > limit {
		err = apierrors.NewRequestEntityTooLargeError(
			fmt.Sprintf("%s would take %d bytes in storage, and the limit is %d", key, e.Len(), limit))
	}
	return e.Bytes(), e.release, err
}
