package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bbolterrors "go.etcd.io/bbolt/errors"
)

// formatVersion numbers the layout of the data file, which docs/storage.md describes.
// Every later release must open every earlier format.
const formatVersion = 1

const (
	metaBucket      = "meta"
	formatKey       = "format"
	revisionKey     = "revision"
	countKey        = "count" // of records; saved so that a lost page cannot pass for deleted objects
	markKey         = "journal"
	resourcesBucket = "resources" // holds one bucket for each resource, named by its key prefix

	// A value is a checksum, a revision, an expiry time and then the object.
	checksumSize = 4
	headerSize   = checksumSize + 8 + 8

	lockTimeout = 100 * time.Millisecond
	// pageSize holds a few Pods, since bbolt reuses the memory only of single pages.
	pageSize = 8 << 10
	// keysPerTransaction bounds the pages that are in memory at once.
	keysPerTransaction = 1000
	// pageFill is how full a page is left when it is split. Keys arrive in sorted runs, which would leave half empty.
	pageFill = 0.9
)

// A file is the data file. It is read once, at the start, and open only while it is written: the pages
// that bbolt maps would count as the process's memory.
type file struct{ path string }

// contents is all that a file holds.
type contents struct {
	revision uint64
	count    uint64
	mark     uint64               // of the journals that hold later writes, or 0
	records  map[string][]*record // by resource prefix
}

func (c *contents) add(late outcome) error {
	for prefix, records := range c.records {
		c.records[prefix] = slices.DeleteFunc(records, func(r *record) bool { _, changed := late.values[r.key]; return changed })
	}
	for key, value := range late.values {
		if r, ok := decodeRecord(key, value); ok {
			c.records[prefixOf(key)] = append(c.records[prefixOf(key)], r)
		} else if len(value) > 0 {
			return fmt.Errorf("the record %.200q in its journal fails its checksum", key)
		}
	}
	c.revision = late.revision
	for _, records := range c.records {
		if i := slices.IndexFunc(records, func(r *record) bool { return r.revision > c.revision }); i >= 0 {
			return fmt.Errorf("the record %q is newer than its journal", records[i].key)
		}
	}
	return nil
}

// A DamagedError says that the data file cannot be trusted.
type DamagedError struct {
	Path  string
	Cause error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("the data file %s is damaged (%v): restore it from a copy, or move it away to start an empty cluster", e.Path, e.Cause)
}

func (e *DamagedError) Unwrap() error { return e.Cause }

type newerFormatError struct {
	path   string
	format uint64
}

func (e *newerFormatError) Error() string {
	return fmt.Sprintf("the data file %s has format %d, and this Setpoint reads up to format %d: use a newer Setpoint", e.path, e.format, formatVersion)
}

// openForWriting never creates a file: one that has been removed must not come back with only the latest writes.
func openForWriting(path string) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, &bbolt.Options{
		Timeout: lockTimeout, FreelistType: bbolt.FreelistMapType,
		OpenFile: func(name string, flags int, mode os.FileMode) (*os.File, error) {
			return os.OpenFile(name, flags&^os.O_CREATE, mode)
		},
	})
}

// create builds an empty file under another name, so that a crash never leaves half of one.
func (f file) create(mark uint64) error {
	draft := f.path + ".new"
	_ = os.Remove(draft) // left by a crash
	defer func() { _ = os.Remove(draft) }()
	db, err := bbolt.Open(draft, 0o600, &bbolt.Options{PageSize: pageSize, NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte(metaBucket))
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket([]byte(resourcesBucket))
		return errors.Join(err, putNumber(meta, formatKey, formatVersion), putNumber(meta, markKey, mark),
			putNumber(meta, revisionKey, firstRevision), putNumber(meta, countKey, 0))
	})
	if err := errors.Join(err, db.Sync(), db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, f.path); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(f.path))
}

// SyncFolder makes the names in a folder outlast a crash.
func SyncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder, and journals the rename itself
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// read opens the file read-only, so that one that is refused stays untouched.
func (f file) read() (saved contents, err error) {
	path := f.path
	if info, err := os.Stat(path); err == nil && info.Size() == 0 {
		return contents{}, &DamagedError{path, errors.New("it is empty")}
	}
	// bbolt trusts its pages: on a damaged one it panics, or reads beyond its memory map.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = &DamagedError{path, errors.New("a page is missing or malformed")}
		}
	}()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, PreLoadFreelist: true, Timeout: lockTimeout})
	var pathErr *fs.PathError
	switch {
	case errors.Is(err, bbolterrors.ErrTimeout):
		return contents{}, fmt.Errorf("the data file %s is in use by another process", path)
	case errors.As(err, &pathErr):
		return contents{}, fmt.Errorf("cannot open the data file: %w", err)
	case err != nil:
		return contents{}, &DamagedError{path, err}
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
		saved, err = readContents(tx)
		return err
	})
	if newer := new(newerFormatError); err != nil && !errors.As(err, &newer) {
		err = &DamagedError{path, err}
	}
	return saved, err
}

func readContents(tx *bbolt.Tx) (contents, error) {
	meta := tx.Bucket([]byte(metaBucket))
	format := number(meta, formatKey)
	if format > formatVersion {
		return contents{}, &newerFormatError{tx.DB().Path(), format}
	}
	saved := contents{revision: number(meta, revisionKey), mark: number(meta, markKey), records: map[string][]*record{}}
	resources := tx.Bucket([]byte(resourcesBucket))
	if format == 0 || saved.revision == 0 || resources == nil {
		return contents{}, errors.New("it has no Setpoint header")
	}
	err := resources.ForEachBucket(func(prefix []byte) error {
		return resources.Bucket(prefix).ForEach(func(key, value []byte) error {
			r, ok := decodeRecord(string(key), value)
			if !ok || !(span{string(prefix), true}).contains(r.key) {
				return fmt.Errorf("the record %.200q fails its checksum", key)
			}
			if r.revision > saved.revision && saved.mark == 0 {
				return fmt.Errorf("the record %q is newer than the file", key)
			}
			saved.records[string(prefix)] = append(saved.records[string(prefix)], r)
			saved.count++
			return nil
		})
	})
	if want := number(meta, countKey); err == nil && saved.count != want {
		err = fmt.Errorf("it holds %d of its %d objects", saved.count, want)
	}
	return saved, err
}

// apply makes the writes that follow on from the file's revision, and sets its mark. Only the last of its
// transactions raises the revision, so after a crash the journal repeats them all.
func (f file) apply(mark uint64, following func(revision uint64) (outcome, error)) (err error) {
	db, err := openForWriting(f.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	var writes outcome
	err = db.View(func(tx *bbolt.Tx) (err error) {
		writes, err = following(number(tx.Bucket([]byte(metaBucket)), revisionKey))
		return err
	})
	for keys, done := slices.Sorted(maps.Keys(writes.values)), false; err == nil && !done; {
		err = db.Update(func(tx *bbolt.Tx) error {
			part := keys[:min(len(keys), keysPerTransaction)]
			keys = keys[len(part):]
			if err := setValues(tx, part, writes.values); err != nil || len(keys) > 0 {
				return err
			}
			meta := tx.Bucket([]byte(metaBucket))
			done = true
			return errors.Join(putNumber(meta, revisionKey, writes.revision), putNumber(meta, markKey, mark))
		})
	}
	return err
}

func setValues(tx *bbolt.Tx, keys []string, values map[string][]byte) (err error) {
	meta, resources := tx.Bucket([]byte(metaBucket)), tx.Bucket([]byte(resourcesBucket))
	count := number(meta, countKey)
	var bucket *bbolt.Bucket
	var prefix string
	for _, key := range keys {
		if bucket == nil || !strings.HasPrefix(key, prefix) {
			prefix = prefixOf(key)
			if bucket, err = resources.CreateBucketIfNotExists([]byte(prefix)); err != nil {
				return err
			}
			bucket.FillPercent = pageFill
		}
		if count, err = setValue(bucket, []byte(key), values[key], count); err != nil {
			return err
		}
	}
	return putNumber(meta, countKey, count)
}

// setValue deletes the key if the value is empty. It returns the new count of records.
func setValue(bucket *bbolt.Bucket, key, value []byte, count uint64) (uint64, error) {
	if bucket.Get(key) != nil {
		count--
	}
	if len(value) == 0 {
		return count, bucket.Delete(key)
	}
	return count + 1, bucket.Put(key, value)
}

func appendRecord(to []byte, r *record, data []byte) []byte {
	start := len(to)
	to = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(to, 0), r.revision)
	to = append(binary.BigEndian.AppendUint64(to, uint64(r.expires)), data...)
	binary.BigEndian.PutUint32(to[start:], checksum(r.key, to[start+checksumSize:]))
	return to
}

func decodeRecord(key string, value []byte) (*record, bool) {
	if len(value) < headerSize || binary.BigEndian.Uint32(value) != checksum(key, value[checksumSize:]) {
		return nil, false
	}
	return &record{
		key:      key,
		revision: binary.BigEndian.Uint64(value[checksumSize:]),
		expires:  int64(binary.BigEndian.Uint64(value[checksumSize+8:])),
		data:     append([]byte(nil), value[headerSize:]...),
	}, true
}

func checksum(key string, rest []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(key)), crc32.IEEETable, rest)
}

func putNumber(meta *bbolt.Bucket, key string, n uint64) error {
	return meta.Put([]byte(key), binary.BigEndian.AppendUint64(nil, n))
}

// number returns 0 for a value that is missing or malformed.
func number(meta *bbolt.Bucket, key string) uint64 {
	if meta == nil {
		return 0
	}
	value := meta.Get([]byte(key))
	if len(value) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}
