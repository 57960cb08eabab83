package store

import (
	"bytes"
	"strings"
	"testing"
)

func encodeRecord(r *record) []byte { return appendRecord(nil, r, r.data) }

func FuzzJournal(f *testing.F) {
	const mark = 0x0102030405060708
	f.Add(appendFrame(nil, mark, 1, 2, []*write{{change: change{key: "/pods/a/b"}}}), []byte("data"))
	f.Fuzz(func(t *testing.T, rubbish, data []byte) {
		_, _ = replay(1, []commit{{after: 1, revision: 2, entries: rubbish}}) // it must not panic
		written := &write{change: change{key: "/pods/a/c", cur: &record{key: "/pods/a/c", revision: 1 << 63}}, data: data}
		journal := appendFrame(bytes.Clone(rubbish), mark, 1<<63-1, 1<<63, []*write{written})
		o, err := replay(1<<63-1, commitsIn(journal, mark))
		if err != nil || !bytes.Equal(decodeRecord(written.key, o.values[written.key]).data, data) {
			t.Errorf("the commit after %x is not found: %v", rubbish, err)
		}
	})
}

func FuzzRecord(f *testing.F) {
	f.Add("/pods/default/a", encodeRecord(&record{key: "/pods/default/a", revision: 7, expires: 9, data: []byte("k8s\x00")}))
	f.Add("/example.com/things/a", []byte{})
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		if checkRecord(key, value) == nil && !bytes.Equal(encodeRecord(decodeRecord(key, value)), value) {
			t.Errorf("%x was read as %+v", value, decodeRecord(key, value))
		}
		encoded := encodeRecord(&record{key: key, data: value})
		if r := decodeRecord(key, encoded); checkRecord(key, encoded) != nil || !bytes.Equal(r.data, value) {
			t.Errorf("%x came back as %+v", value, r)
		}
		if prefix := prefixOf(key); !strings.HasPrefix(key, prefix) {
			t.Errorf("%q does not begin with %q", key, prefix)
		}
	})
}
