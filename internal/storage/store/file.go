package store

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// formatVersion numbers the layout of the data file and its journals, which docs/storage.md describes.
// Every later release must open every earlier format.
const formatVersion = 2

// encryptedFormat is the same layout, in which values may be encrypted. It has a number of its own, so that a release
// which cannot decrypt refuses the file, and does not take those values for damaged ones.
const encryptedFormat = 3

const (
	fileMagic = "setpoint"
	// The magic is followed by four numbers and a checksum. Later formats keep that, so that they can be told.
	fileHeaderSize = len(fileMagic) + 4*8 + 4
	// largestField is more than any key or record takes, and keeps a damaged length from being allocated.
	largestField = 32 << 20
	fileBuffer   = 256 << 10
)

// A file is the data file: a snapshot of all records in the order of their keys. A checksum covers every byte.
// Apart from its header it is never changed, only replaced, so it holds nothing that was deleted before.
type file struct{ path string }

type fileHeader struct {
	mark     uint64 // of the journals that hold later writes, or 0 if the file holds everything
	revision uint64
	count    uint64 // of records
	// encrypted is set if the file or its journals may hold encrypted values.
	encrypted bool
}

// addEntry takes a key and its record, whose bytes must not be kept or changed.
type addEntry func(key string, value []byte) error

// A DamagedError says that a file of the store cannot be trusted.
type DamagedError struct {
	Path  string
	Cause error
}

func (e *DamagedError) Error() string {
	return fmt.Sprintf("the data file %s is damaged (%v): restore it from a copy of the whole folder, or restore a backup into a new one",
		e.Path, e.Cause)
}

func (e *DamagedError) Unwrap() error { return e.Cause }

func (h fileHeader) encode() []byte {
	data, format := []byte(fileMagic), uint64(formatVersion)
	if h.encrypted {
		format = encryptedFormat
	}
	for _, n := range []uint64{format, h.mark, h.revision, h.count} {
		data = binary.BigEndian.AppendUint64(data, n)
	}
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func (f file) readHeader(from io.Reader) (fileHeader, error) {
	data := make([]byte, fileHeaderSize)
	if _, err := io.ReadFull(from, data); err != nil {
		return fileHeader{}, f.readError(err)
	}
	checked := data[:fileHeaderSize-4]
	if !bytes.HasPrefix(data, []byte(fileMagic)) ||
		binary.BigEndian.Uint32(data[len(checked):]) != crc32.Checksum(checked, castagnoli) {
		return fileHeader{}, &DamagedError{f.path, errors.New("its header fails its checksum")}
	}
	number := func(i int) uint64 { return binary.BigEndian.Uint64(data[len(fileMagic)+8*i:]) }
	if format := number(0); format > encryptedFormat {
		return fileHeader{},
			fmt.Errorf("the data file %s has format %d, and this Setpoint reads up to format %d: use a newer Setpoint",
				f.path, format, encryptedFormat)
	}
	return fileHeader{mark: number(1), revision: number(2), count: number(3), encrypted: number(0) == encryptedFormat}, nil
}

// readError tells a file that ends too soon from a system that cannot read it.
func (f file) readError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return &DamagedError{f.path, errors.New("it is cut short")}
	}
	return fmt.Errorf("cannot read the data file: %w", err)
}

// A fileReader gives the records of a data file.
type fileReader struct {
	file
	fileHeader
	io.Closer
	buffered *bufio.Reader
}

func (f file) open() (*fileReader, error) {
	opened, err := os.Open(f.path)
	if err != nil {
		return nil, fmt.Errorf("cannot open the data file: %w", err)
	}
	r := &fileReader{file: f, Closer: opened, buffered: bufio.NewReaderSize(opened, fileBuffer)}
	if r.fileHeader, err = f.readHeader(r.buffered); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return r, nil
}

// entries passes on every record, and fails unless they are exactly those that were written.
func (r *fileReader) entries(add addEntry) (err error) {
	var previous string
	var field []byte
	for range r.count {
		if field, err = r.readField(field); err != nil {
			return err
		}
		key := string(field)
		if field, err = r.readField(field); err != nil {
			return err
		}
		if err := checkRecord(key, field); err != nil {
			return &DamagedError{r.path, err}
		}
		if key <= previous {
			return &DamagedError{r.path, fmt.Errorf("the record %.200q is out of order", key)}
		}
		if err := add(key, field); err != nil {
			return err
		}
		previous = key
	}
	if _, err := r.buffered.ReadByte(); err == nil {
		return &DamagedError{r.path, errors.New("it goes on after its last record")}
	}
	return nil
}

func (r *fileReader) readField(reuse []byte) ([]byte, error) {
	prefix, err := r.buffered.Peek(4)
	if err != nil {
		return nil, r.readError(err)
	}
	length := binary.BigEndian.Uint32(prefix)
	if length > largestField {
		return nil, &DamagedError{r.path, fmt.Errorf("a record claims to have %d bytes", length)}
	}
	_, _ = r.buffered.Discard(4) // which are in the buffer
	field := slices.Grow(reuse[:0], int(length))[:length]
	if _, err := io.ReadFull(r.buffered, field); err != nil {
		return nil, r.readError(err)
	}
	return field, nil
}

// over returns the entries that are left once the outcome is applied to some earlier ones. Both are in key order.
func (o outcome) over(earlier func(addEntry) error) func(addEntry) error {
	return func(add addEntry) error {
		changed := slices.Sorted(maps.Keys(o.values))
		addChanged := func(n int) error {
			for _, key := range changed[:n] {
				if value := o.values[key]; len(value) > 0 {
					if err := add(key, value); err != nil {
						return err
					}
				}
			}
			changed = changed[n:]
			return nil
		}
		err := earlier(func(key string, value []byte) error {
			before, superseded := slices.BinarySearch(changed, key)
			if err := addChanged(before); err != nil || superseded {
				return err
			}
			return add(key, value)
		})
		if err != nil {
			return err
		}
		return addChanged(len(changed))
	}
}

func noEntries(addEntry) error { return nil }

// replace writes the entries into a draft, and renames that over the file. It counts them itself.
func (f file) replace(draft string, header fileHeader, entries func(addEntry) error) error {
	to, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft) }() // there only after a failure
	if err := cmp.Or(writeEntries(to, header, entries), to.Sync(), to.Close()); err != nil {
		return err
	}
	return atomicfile.Rename(draft, f.path)
}

func writeEntries(to *os.File, header fileHeader, entries func(addEntry) error) error {
	buffered := bufio.NewWriterSize(to, fileBuffer)
	_, _ = buffered.Write(make([]byte, fileHeaderSize)) // a Writer repeats its first error at each later call
	header.count = 0
	err := entries(func(key string, value []byte) error {
		header.count++
		header.encrypted = header.encrypted || IsEncrypted(value[headerSize:])
		lead := append(binary.BigEndian.AppendUint32(buffered.AvailableBuffer(), uint32(len(key))), key...)
		_, _ = buffered.Write(binary.BigEndian.AppendUint32(lead, uint32(len(value))))
		_, err := buffered.Write(value)
		return err
	})
	if err := cmp.Or(err, buffered.Flush()); err != nil {
		return err
	}
	_, err = to.WriteAt(header.encode(), 0)
	return err
}

func (f file) setMark(mark uint64) error {
	return f.changeHeader(func(header *fileHeader) { header.mark = mark })
}

// changeHeader changes the header in place. That takes no room, and a disk writes one sector whole or not at all.
func (f file) changeHeader(change func(*fileHeader)) error {
	opened, err := os.OpenFile(f.path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	header, err := f.readHeader(opened)
	if err == nil {
		change(&header)
		_, err = opened.WriteAt(header.encode(), 0)
	}
	return cmp.Or(err, syncData(opened), opened.Close())
}

func (f file) size() (int64, error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
