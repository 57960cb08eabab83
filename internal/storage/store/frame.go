package store

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
)

// A commit is one frame of a journal. docs/storage.md has the layout.
//
// Frames are found by their mark and not by their position, so those after a damaged one are still seen, and reveal
// the gap. The mark is random and never shown: no object can pose as a frame, nor can another cluster's frame.
type commit struct {
	after, revision uint64 // of the store, before and after it
	entries         []byte
	end             int // where in its journal
}

const (
	markSize = 8
	// The mark is followed by a checksum of the rest, the length of the entries, and the two revisions.
	frameHeaderSize = markSize + 4 + 4 + 8 + 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// newMark returns a mark whose first byte is not zero, so that even one byte of a frame differs from unused space.
func newMark() uint64 {
	var random [markSize]byte
	_, _ = rand.Read(random[:]) // which never fails
	return binary.BigEndian.Uint64(random[:]) | 1<<63
}

func appendFrame(frame []byte, mark, after, revision uint64, batch []*write) []byte {
	frame = binary.BigEndian.AppendUint64(frame, mark)
	rest := len(frame)
	frame = binary.BigEndian.AppendUint64(frame, 0)
	frame = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(frame, after), revision)
	entries := len(frame)
	for _, w := range batch {
		frame = append(binary.BigEndian.AppendUint32(frame, uint32(len(w.key))), w.key...)
		if w.cur == nil {
			frame = binary.BigEndian.AppendUint32(frame, 0)
		} else {
			frame = appendRecord(binary.BigEndian.AppendUint32(frame, uint32(headerSize+len(w.data))), w.cur, w.data)
		}
	}
	binary.BigEndian.PutUint32(frame[rest+4:], uint32(len(frame)-entries))
	binary.BigEndian.PutUint32(frame[rest:], crc32.Checksum(frame[rest+4:], castagnoli))
	return frame
}

// commitsIn returns the whole frames of a journal.
func commitsIn(journal []byte, mark uint64) (commits []commit) {
	opening := binary.BigEndian.AppendUint64(nil, mark)
	for at := 0; ; {
		skipped := bytes.Index(journal[at:], opening)
		at += skipped
		if skipped < 0 || len(journal)-at < frameHeaderSize {
			return commits
		}
		frame := journal[at:]
		size := frameHeaderSize + int64(binary.BigEndian.Uint32(frame[markSize+4:]))
		if size > int64(len(frame)) ||
			binary.BigEndian.Uint32(frame[markSize:]) != crc32.Checksum(frame[markSize+4:size], castagnoli) {
			at++
			continue
		}
		at += int(size)
		after, revision := frameRevisions(frame)
		commits = append(commits, commit{after, revision, frame[frameHeaderSize:size], at})
	}
}

func frameRevisions(header []byte) (after, revision uint64) {
	return binary.BigEndian.Uint64(header[markSize+8:]), binary.BigEndian.Uint64(header[markSize+16:])
}

// lastRevisionIn returns the latest revision in a journal, whichever data file it belongs to.
func lastRevisionIn(journal []byte) (last uint64) {
	if len(journal) < markSize || binary.BigEndian.Uint64(journal) == 0 {
		return 0
	}
	for _, c := range commitsIn(journal, binary.BigEndian.Uint64(journal)) {
		last = max(last, c.revision)
	}
	return last
}

func byRevision(a, b commit) int { return cmp.Compare(a.revision, b.revision) }

// An outcome is the net effect of some commits: the last value of each key, which is empty after a delete.
type outcome struct {
	revision uint64
	values   map[string][]byte
}

// replay skips the commits up to a revision. It fails unless the others follow on from there without a gap.
func replay(revision uint64, commits []commit) (outcome, error) {
	o := outcome{revision, map[string][]byte{}}
	slices.SortFunc(commits, byRevision)
	for _, c := range commits {
		if c.revision <= revision {
			continue
		}
		if c.after != o.revision {
			return o, fmt.Errorf("its journal lacks the writes between the revisions %d and %d", o.revision, c.after)
		}
		for rest := c.entries; len(rest) > 0; {
			key, afterKey, hasKey := cutSized(rest)
			value, afterValue, hasValue := cutSized(afterKey)
			if !hasKey || !hasValue {
				return o, fmt.Errorf("its journal has a malformed entry before the revision %d", c.revision)
			}
			if len(value) > 0 {
				if err := checkRecord(string(key), value); err != nil {
					return o, err
				}
			}
			o.values[string(key)], rest = value, afterValue
		}
		o.revision = c.revision
	}
	return o, nil
}

func cutSized(data []byte) (part, rest []byte, ok bool) {
	if len(data) < 4 || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(data))
	return data[4:end], data[end:], true
}

// A record on disk is a checksum, a revision, an expiry time and then the object.
const (
	checksumSize = 4
	headerSize   = checksumSize + 8 + 8
)

// entrySize is what a key and an object of some length take on disk.
func entrySize(key string, length int) int64 { return int64(4 + len(key) + 4 + headerSize + length) }

func appendRecord(to []byte, r *record, data []byte) []byte {
	start := len(to)
	to = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(to, 0), r.revision)
	to = append(binary.BigEndian.AppendUint64(to, uint64(r.expires)), data...)
	binary.BigEndian.PutUint32(to[start:], checksum(r.key, to[start+checksumSize:]))
	return to
}

func checkRecord(key string, value []byte) error {
	if len(value) < headerSize || binary.BigEndian.Uint32(value) != checksum(key, value[checksumSize:]) {
		return fmt.Errorf("the record %.200q fails its checksum", key)
	}
	return nil
}

// decodeRecord copies a value that has passed checkRecord.
func decodeRecord(key string, value []byte) *record {
	return &record{
		key:      key,
		revision: binary.BigEndian.Uint64(value[checksumSize:]),
		expires:  int64(binary.BigEndian.Uint64(value[checksumSize+8:])),
		data:     bytes.Clone(value[headerSize:]),
	}
}

func checksum(key string, rest []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(key)), crc32.IEEETable, rest)
}
