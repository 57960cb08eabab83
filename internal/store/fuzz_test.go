package store

import (
	"bytes"
	"strings"
	"testing"
)

func FuzzRecord(f *testing.F) {
	f.Add("/pods/default/a", encodeRecord(&record{key: "/pods/default/a", revision: 7, expires: 9, data: []byte("k8s\x00")}))
	f.Add("/example.com/things/a", []byte{})
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		if r, ok := decodeRecord(key, value); ok && !bytes.Equal(encodeRecord(r), value) {
			t.Errorf("%x was read as %+v", value, r)
		}
		if r, ok := decodeRecord(key, encodeRecord(&record{key: key, data: value})); !ok || !bytes.Equal(r.data, value) {
			t.Errorf("%x came back as %+v", value, r)
		}
		if prefix := prefixOf(key); !strings.HasPrefix(key, prefix) {
			t.Errorf("%q does not begin with %q", key, prefix)
		}
	})
}
