// Package boltfile reads a bbolt database, which is what the data file of format 1 is.
//
// bbolt itself trusts its pages. One flipped bit can make it fall back to an older transaction, follow a page that was
// freed, loop for ever or panic. This reader returns an error in each of those cases.
package boltfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
)

const (
	magic = 0xED0CDAED

	pageHeaderSize   = 16 // the page's number (8 bytes), its type (2), a count of elements (2) and of further pages (4)
	elementSize      = 16
	bucketHeaderSize = 16 // the number of the root page, or 0 if that page follows inline, and a sequence
	metaChecksumAt   = 56

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketFlag   = 0x01
)

// bbolt writes numbers as the machine has them.
var order = binary.NativeEndian

// A Bucket holds values and further buckets, by name.
type Bucket struct {
	Values  map[string][]byte
	Buckets map[string]Bucket
}

// Is reports whether a file begins as a bbolt database does.
func Is(start []byte) bool {
	return len(start) >= pageHeaderSize+4 && order.Uint32(start[pageHeaderSize:]) == magic
}

type meta struct{ pageSize, root, freelist, pages, transaction uint64 }

type reader struct {
	meta
	data []byte
	// taken holds the pages that are free or were read already, to which no pointer may lead.
	taken map[uint64]bool
}

// Read returns the root bucket as of the last transaction. The values are parts of data.
func Read(data []byte) (Bucket, error) {
	first, err := readMeta(data, 0)
	if err != nil {
		return Bucket{}, err
	}
	second, err := readMeta(data, first.pageSize)
	if err != nil {
		return Bucket{}, err
	}
	r := reader{first, data, map[uint64]bool{}}
	if second.transaction > first.transaction {
		r.meta = second
	}
	r.takeFreePages()
	root := newBucket()
	return root, r.readPage(r.root, root)
}

func newBucket() Bucket { return Bucket{map[string][]byte{}, map[string]Bucket{}} }

// readMeta fails for a damaged meta page, since nothing says whether that was the newer of the two.
func readMeta(data []byte, offset uint64) (meta, error) {
	m, ok := part(data, offset+pageHeaderSize, metaChecksumAt+8)
	if !ok {
		return meta{}, errors.New("it is cut short")
	}
	sum := fnv.New64a()
	_, _ = sum.Write(m[:metaChecksumAt]) // which never fails
	if order.Uint32(m) != magic || order.Uint64(m[metaChecksumAt:]) != sum.Sum64() {
		return meta{}, errors.New("a meta page fails its checksum")
	}
	return meta{
		pageSize: uint64(order.Uint32(m[8:])), root: order.Uint64(m[16:]), freelist: order.Uint64(m[32:]),
		pages: order.Uint64(m[40:]), transaction: order.Uint64(m[48:]),
	}, nil
}

func part(data []byte, offset, length uint64) ([]byte, bool) {
	if offset > uint64(len(data)) || length > uint64(len(data))-offset {
		return nil, false
	}
	return data[offset : offset+length], true
}

// page returns the file from the start of a page on.
func (r *reader) page(number uint64) ([]byte, bool) {
	if number >= r.pages {
		return nil, false
	}
	header, ok := part(r.data, number*r.pageSize, pageHeaderSize)
	if !ok || order.Uint64(header) != number {
		return nil, false
	}
	return r.data[number*r.pageSize:], true
}

// takeFreePages passes over a freelist that cannot be read, since that holds no data.
func (r *reader) takeFreePages() {
	page, ok := r.page(r.freelist)
	if !ok || order.Uint16(page[8:]) != freelistPage {
		return
	}
	count, numbers := uint64(order.Uint16(page[10:])), page[pageHeaderSize:]
	if count == 0xFFFF && len(numbers) >= 8 { // too many for the header
		count, numbers = order.Uint64(numbers), numbers[8:]
	}
	for i := range min(count, uint64(len(numbers)/8)) {
		r.taken[order.Uint64(numbers[8*i:])] = true
	}
}

func (r *reader) readPage(number uint64, into Bucket) error {
	page, ok := r.page(number)
	if !ok {
		return fmt.Errorf("page %d is missing or malformed", number)
	}
	if r.taken[number] {
		return fmt.Errorf("page %d is used twice, or is also listed as free", number)
	}
	r.taken[number] = true
	return r.readElements(page, into)
}

var errMalformed = errors.New("a page is malformed")

func (r *reader) readElements(page []byte, into Bucket) error {
	if len(page) < pageHeaderSize {
		return errMalformed
	}
	for i := range uint64(order.Uint16(page[10:])) {
		at := pageHeaderSize + i*elementSize
		element, ok := part(page, at, elementSize)
		err := errMalformed
		switch kind := order.Uint16(page[8:]); {
		case ok && kind == branchPage:
			err = r.readPage(order.Uint64(element[8:]), into)
		case ok && kind == leafPage:
			err = r.readLeafElement(page[at:], into)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readLeafElement reads flags, the distance to the key, and the lengths of the key and of the value that follows it.
func (r *reader) readLeafElement(element []byte, into Bucket) error {
	keyLength, valueLength := uint64(order.Uint32(element[8:])), uint64(order.Uint32(element[12:]))
	both, ok := part(element, uint64(order.Uint32(element[4:])), keyLength+valueLength)
	if !ok {
		return errMalformed
	}
	key, value := string(both[:keyLength]), both[keyLength:]
	if order.Uint32(element)&bucketFlag == 0 {
		into.Values[key] = value
		return nil
	}
	if len(value) < bucketHeaderSize {
		return errMalformed
	}
	into.Buckets[key] = newBucket()
	if root := order.Uint64(value); root != 0 {
		return r.readPage(root, into.Buckets[key])
	}
	return r.readElements(value[bucketHeaderSize:], into.Buckets[key])
}
