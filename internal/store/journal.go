package store

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
)

// A commit is one frame of a journal. docs/storage.md has the layout.
//
// Journals are written over, so frames are found by their mark and not by their position. The mark is
// random, and known only to the data file: no object can pose as a frame, nor can another cluster's frame.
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

// commitsIn returns the whole frames of a journal that are later than a revision.
func commitsIn(journal []byte, mark, laterThan uint64) (commits []commit) {
	opening := binary.BigEndian.AppendUint64(nil, mark)
	for at := 0; ; {
		skipped := bytes.Index(journal[at:], opening)
		if at += skipped; skipped < 0 || len(journal)-at < frameHeaderSize {
			return commits
		}
		frame := journal[at:]
		size := frameHeaderSize + int64(binary.BigEndian.Uint32(frame[markSize+4:]))
		if size > int64(len(frame)) || binary.BigEndian.Uint32(frame[markSize:]) != crc32.Checksum(frame[markSize+4:size], castagnoli) {
			at++
			continue
		}
		at += int(size)
		c := commit{binary.BigEndian.Uint64(frame[markSize+8:]), binary.BigEndian.Uint64(frame[markSize+16:]), frame[frameHeaderSize:size], at}
		if c.revision > laterThan {
			commits = append(commits, c)
		}
	}
}

// An outcome is what some commits come to: the last value of each key, which is empty after a delete.
type outcome struct {
	revision uint64
	values   map[string][]byte
}

// replay fails unless the commits follow on from the revision without a gap.
func replay(revision uint64, commits []commit) (outcome, error) {
	o := outcome{revision, map[string][]byte{}}
	slices.SortFunc(commits, func(a, b commit) int { return cmp.Compare(a.revision, b.revision) })
	for _, c := range commits {
		if c.after != o.revision {
			return o, fmt.Errorf("its journal lacks the writes between the revisions %d and %d", o.revision, c.after)
		}
		for rest := c.entries; len(rest) > 0; {
			key, afterKey, hasKey := cutSized(rest)
			value, afterValue, hasValue := cutSized(afterKey)
			if !hasKey || !hasValue {
				return o, fmt.Errorf("its journal has a malformed entry before the revision %d", c.revision)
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
