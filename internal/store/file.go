package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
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
	countKey        = "count"
	resourcesBucket = "resources" // holds one bucket for each resource, named by its key prefix

	// A value is a checksum, a revision, an expiry time and then the object.
	checksumSize = 4
	headerSize   = checksumSize + 8 + 8

	lockTimeout = 100 * time.Millisecond
)

// A file is the store's copy on disk. It is read once, at the start.
type file struct {
	db      *bbolt.DB
	count   uint64 // of records; saved so that a lost page cannot pass for deleted objects
	inDoubt error
}

// contents is all that a file holds.
type contents struct {
	revision uint64
	count    uint64
	records  map[string][]*record // by resource prefix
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

func openFile(path string) (*file, contents, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := createFile(path); err != nil {
			return nil, contents{}, fmt.Errorf("cannot create the data file %s: %w", path, err)
		}
	}
	saved, err := readFile(path)
	if err != nil {
		return nil, contents{}, err
	}
	db, err := openForWriting(path)
	if err != nil {
		return nil, contents{}, fmt.Errorf("cannot open the data file %s: %w", path, err)
	}
	return &file{db: db, count: saved.count}, saved, nil
}

func openForWriting(path string) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockTimeout, FreelistType: bbolt.FreelistMapType})
}

// createFile builds an empty file under another name, so that a crash never leaves half of one.
func createFile(path string) error {
	draft := path + ".cur"
	_ = os.Remove(draft) // left by a crash
	defer func() { _ = os.Remove(draft) }()
	db, err := openForWriting(draft)
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucket([]byte(metaBucket))
		if err != nil {
			return err
		}
		_, err = tx.CreateBucket([]byte(resourcesBucket))
		return errors.Join(err, putNumber(meta, formatKey, formatVersion),
			putNumber(meta, revisionKey, firstRevision), putNumber(meta, countKey, 0))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(path))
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

// readFile opens the file read-only, so that one that is refused stays untouched.
func readFile(path string) (saved contents, err error) {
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
	saved := contents{revision: number(meta, revisionKey), records: map[string][]*record{}}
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
			if r.revision > saved.revision {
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

// save writes a batch as one transaction: all of it reaches the disk, or none.
func (f *file) save(batch []*write, revision uint64) error {
	if f.inDoubt != nil {
		return f.inDoubt
	}
	count, transaction := f.count, 0
	err := f.db.Update(func(tx *bbolt.Tx) error {
		transaction = tx.ID()
		resources := tx.Bucket([]byte(resourcesBucket))
		for _, w := range batch {
			bucket, err := resources.CreateBucketIfNotExists([]byte(w.table.prefix))
			if err != nil {
				return err
			}
			if w.cur == nil {
				count--
				err = bucket.Delete([]byte(w.key))
			} else {
				if w.old == nil {
					count++
				}
				err = bucket.Put([]byte(w.key), encodeRecord(w.cur))
			}
			if err != nil {
				return err
			}
		}
		meta := tx.Bucket([]byte(metaBucket))
		return errors.Join(putNumber(meta, revisionKey, revision), putNumber(meta, countKey, count))
	})
	if err == nil {
		f.count = count
		return nil
	}
	// If only the last sync failed, the file shows a batch that memory does not. Building on either
	// would tear the two apart for good, so it takes a restart, which goes by the file.
	_ = f.db.View(func(tx *bbolt.Tx) error {
		if tx.ID() == transaction {
			f.inDoubt = fmt.Errorf("the disk failed to sync (%w): restart the cluster", err)
		}
		return nil
	})
	return cmp.Or(f.inDoubt, err)
}

func (f *file) close() error { return f.db.Close() }

func encodeRecord(r *record) []byte {
	value := make([]byte, checksumSize, headerSize+len(r.data))
	value = binary.BigEndian.AppendUint64(value, r.revision)
	value = binary.BigEndian.AppendUint64(value, uint64(r.expires))
	value = append(value, r.data...)
	binary.BigEndian.PutUint32(value, checksum(r.key, value[checksumSize:]))
	return value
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
