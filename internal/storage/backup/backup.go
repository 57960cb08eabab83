// Package backup reads and writes backup files. docs/storage.md describes their format.
package backup

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/storage/store"
)

// formatVersion numbers the layout. Every later release must read every earlier format.
const formatVersion = 1

// encryptedFormat is the same layout, in which objects and keys may be encrypted. A release that cannot decrypt must
// refuse such a backup.
const encryptedFormat = 2

const (
	headerName    = "setpoint-backup.json"
	keysFolder    = "keys/"
	objectsFolder = "registry"

	// As extended attributes, which tar programs pass over without a warning.
	revisionRecord = "SCHILY.xattr.user.setpoint.revision"
	expiresRecord  = "SCHILY.xattr.user.setpoint.expires"

	// largestEntry is more than any store takes, and keeps a false size from being allocated.
	largestEntry = 16 << 20
)

// A Backup is all that makes a cluster.
type Backup struct {
	Taken time.Time
	// Keys are the files of the data folder that hold them, by name.
	Keys map[string][]byte
	// Flags are the API server's, as a data folder remembers them.
	Flags []string
	store.Copy
}

type header struct {
	Format   int       `json:"format"`
	Taken    time.Time `json:"taken"`
	Revision uint64    `json:"revision"`
	Objects  int       `json:"objects"`
	Flags    []string  `json:"flags,omitempty"`
}

// IsEncrypted reports whether any object or key is.
func (b Backup) IsEncrypted() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(b.Keys)), store.IsEncrypted) ||
		slices.ContainsFunc(b.Objects, func(o store.Object) bool { return store.IsEncrypted(o.Data) })
}

func (b Backup) format() int {
	if b.IsEncrypted() {
		return encryptedFormat
	}
	return formatVersion
}

// Write encodes the backup.
func (b Backup) Write(to io.Writer) error {
	packed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // which is a valid level
	archive := tar.NewWriter(packed)
	head, err := json.Marshal(header{b.format(), b.Taken, b.Revision, len(b.Objects), b.Flags})
	add := func(name string, data []byte, records map[string]string) {
		if err == nil {
			err = archive.WriteHeader(
				&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o600, ModTime: b.Taken, PAXRecords: records})
		}
		if err == nil {
			_, err = archive.Write(data)
		}
	}
	add(headerName, head, nil)
	for _, name := range slices.Sorted(maps.Keys(b.Keys)) {
		add(keysFolder+name, b.Keys[name], nil)
	}
	for _, o := range b.Objects {
		add(objectsFolder+(&url.URL{Path: o.Key}).EscapedPath(), o.Data, map[string]string{
			revisionRecord: strconv.FormatUint(o.Revision, 10), expiresRecord: strconv.FormatInt(o.Expires, 10),
		})
	}
	if err != nil {
		return err // the archive gets no end marker, so that it cannot pass for complete
	}
	return errors.Join(archive.Close(), packed.Close())
}

// Read decodes a backup, and refuses one that is not whole.
func Read(from io.Reader) (Backup, error) {
	packed, err := gzip.NewReader(from)
	if err != nil {
		return Backup{}, fmt.Errorf("it is no Setpoint backup: %w", err)
	}
	archive := tar.NewReader(packed)
	var head header
	if entry, data, err := next(archive); err != nil || entry.Name != headerName ||
		json.Unmarshal(data, &head) != nil || head.Format < 1 {
		return Backup{}, errors.New("it is no Setpoint backup: it does not begin with " + headerName)
	}
	if head.Format > encryptedFormat {
		return Backup{}, fmt.Errorf("it has format %d, and this Setpoint reads up to format %d: use a newer Setpoint",
			head.Format, encryptedFormat)
	}
	b := Backup{Taken: head.Taken, Keys: map[string][]byte{}, Flags: head.Flags, Copy: store.Copy{Revision: head.Revision}}
	err = b.readEntries(archive)
	if err == nil {
		_, err = io.Copy(io.Discard, packed) // the checksum comes last
	}
	if err == nil && len(b.Objects) != head.Objects {
		err = fmt.Errorf("it holds %d of its %d objects", len(b.Objects), head.Objects)
	}
	if err == nil {
		err = b.Validate()
	}
	if err != nil {
		return Backup{}, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return b, nil
}

func (b *Backup) readEntries(archive *tar.Reader) error {
	for {
		entry, data, err := next(archive)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if name, isKey := strings.CutPrefix(entry.Name, keysFolder); isKey {
			b.Keys[name] = data
			continue
		}
		escaped, isObject := strings.CutPrefix(entry.Name, objectsFolder)
		key, keyErr := url.PathUnescape(escaped)
		revision, revisionErr := strconv.ParseUint(entry.PAXRecords[revisionRecord], 10, 64)
		expires, expiresErr := strconv.ParseInt(entry.PAXRecords[expiresRecord], 10, 64)
		if !isObject || errors.Join(keyErr, revisionErr, expiresErr) != nil {
			return fmt.Errorf("%.200q is neither a key nor an object", entry.Name)
		}
		b.Objects = append(b.Objects, store.Object{Key: key, Revision: revision, Expires: expires, Data: data})
	}
}

func next(archive *tar.Reader) (*tar.Header, []byte, error) {
	entry, err := archive.Next()
	if err != nil {
		return nil, nil, err
	}
	if entry.Typeflag != tar.TypeReg || entry.Size > largestEntry {
		return nil, nil, fmt.Errorf("%.200q is no file of a likely size", entry.Name)
	}
	data, err := io.ReadAll(archive)
	return entry, data, err
}
