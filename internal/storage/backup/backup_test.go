package backup

import (
	"bytes"
	"compress/gzip"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/setpoint/setpoint/internal/storage/store"
)

func sample(t testing.TB) (b Backup, packed []byte) {
	b = Backup{Taken: time.Unix(1e9, 0).UTC(), Keys: map[string][]byte{"ca.pem": []byte("a key")},
		Copy: store.Copy{Revision: 9, Objects: []store.Object{
			{Key: "/clusterroles/system:\x00\xff ?" + strings.Repeat("é", 120), Revision: 2, Data: []byte("k8s\x00")},
			{Key: "/events/default/a", Revision: 9, Expires: 1e18, Data: []byte("k8s\x00event")},
			{Key: "/example.com/things/a", Revision: 3, Data: []byte("{}")},
		}}}
	var file bytes.Buffer
	if err := b.Write(&file); err != nil {
		t.Fatal(err)
	}
	return b, file.Bytes()
}

func unpack(t testing.TB, packed []byte) []byte {
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	archive, _ := io.ReadAll(reader)
	return archive
}

func pack(archive []byte) io.Reader {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.NoCompression)
	_, _ = writer.Write(archive)
	_ = writer.Close()
	return &packed
}

func TestABackupIsReadWholeOrRefused(t *testing.T) {
	want, packed := sample(t)
	if got, err := Read(bytes.NewReader(packed)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v and %v, want %+v", got, err, want)
	}
	for i := range packed {
		if _, err := Read(bytes.NewReader(packed[:i])); err == nil {
			t.Errorf("the first %d of %d bytes passed for a backup", i, len(packed))
		}
		flipped := bytes.Clone(packed)
		flipped[i] ^= 1
		if got, err := Read(bytes.NewReader(flipped)); err == nil && !reflect.DeepEqual(got, want) {
			t.Errorf("with a bit of byte %d flipped, it was read as %+v", i, got)
		}
	}
	for _, edit := range [][3]string{
		{`"format":1`, `"format":3`, "use a newer Setpoint"}, {`"objects":3`, `"objects":4`, "3 of its 4 objects"}, {
			`"revision":9`, `"revision":8`, "has the revision 9",
		},
	} {
		if _, err := Read(pack(bytes.Replace(unpack(t, packed), []byte(edit[0]), []byte(edit[1]), 1))); err == nil ||
			!strings.Contains(err.Error(), edit[2]) {
			t.Errorf("with %s: got %v, want %q", edit[1], err, edit[2])
		}
	}
}

// The archive is fuzzed before it is packed, or the checksum would refuse every change.
func FuzzRead(f *testing.F) {
	_, packed := sample(f)
	f.Add(unpack(f, packed))
	f.Fuzz(func(t *testing.T, archive []byte) {
		first, err := Read(pack(archive))
		var again bytes.Buffer
		if err != nil || first.Write(&again) != nil {
			return
		}
		if second, err := Read(&again); err != nil || !reflect.DeepEqual(first.Copy, second.Copy) {
			t.Errorf("%+v came back as %+v and %v", first, second, err)
		}
	})
}
