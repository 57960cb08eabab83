package store

import (
	"bytes"
	"io"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/setpoint/setpoint/internal/api/objectwalk"
)

// A watchEvent is a change on its way to watchers, with the encodings that they share. The history holds only the
// change, so the encodings are freed once every watcher has sent them.
type watchEvent struct {
	*change
	current, last cachingObject
}

// A cachingObject is a stored object that is encoded once for all watchers that want it in the same form. Its mu
// guards encodings, and is held while encoding so that the others wait for the result.
type cachingObject struct {
	object runtime.Object
	made   sync.Once

	mu        sync.Mutex
	encodings map[runtime.Identifier][]byte
}

var _ runtime.CacheableObject = (*cachingObject)(nil)

func (s *cachingObject) of(object func() runtime.Object) *cachingObject {
	s.made.Do(func() { s.object = object() })
	return s
}

// CacheEncode implements runtime.CacheableObject.
func (s *cachingObject) CacheEncode(id runtime.Identifier, encode func(runtime.Object, io.Writer) error, w io.Writer) error {
	data, err := s.encoded(id, encode)
	if err == nil {
		_, err = w.Write(data)
	}
	return err
}

func (s *cachingObject) encoded(id runtime.Identifier, encode func(runtime.Object, io.Writer) error) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if data, known := s.encodings[id]; known {
		return data, nil
	}
	var buffer bytes.Buffer
	if err := encode(objectwalk.ShallowCopy(s.object), &buffer); err != nil { // an encoder writes the kind into it
		return nil, err
	}
	if s.encodings == nil {
		s.encodings = map[runtime.Identifier][]byte{}
	}
	s.encodings[id] = buffer.Bytes()
	return buffer.Bytes(), nil
}

// GetObject implements runtime.CacheableObject.
func (s *cachingObject) GetObject() runtime.Object { return s.object.DeepCopyObject() }

// DeepCopyObject implements runtime.Object.
func (s *cachingObject) DeepCopyObject() runtime.Object { return s.GetObject() }

// GetObjectKind implements runtime.Object. A stored object has none.
func (s *cachingObject) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// GetObjectMeta implements metav1.ObjectMetaAccessor.
func (s *cachingObject) GetObjectMeta() metav1.Object { return s.GetObject().(metav1.Object) }

// lastState returns a deleted object as watchers see it. It shares memory with the stored one.
func (r *Resource) lastState(viewed runtime.Object, revision uint64) runtime.Object {
	if r.keepsDecoded {
		viewed = objectwalk.ShallowCopy(viewed)
	}
	setRevision(viewed, revision)
	return viewed
}
