package main

import (
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path"
)

// A disk holds one folder for each Bucket. Whoever uses a folder can put links in it, so it is reached only
// through os.Root, which no link leads out of.
type disk struct{ root *os.Root }

// A folder is what a look at the disk finds.
type folder struct {
	exists bool
	// sums has the SHA-256 of each regular file that is small enough to be one of a spec's.
	sums map[string][sha256.Size]byte
}

func (f folder) has(name, content string) bool { return f.sums[name] == sha256.Sum256([]byte(content)) }

func (d disk) look(name string) (folder, error) {
	within, err := d.root.OpenRoot(name)
	if errors.Is(err, fs.ErrNotExist) {
		return folder{}, nil
	} else if err != nil {
		return folder{}, err
	}
	defer within.Close()
	entries, err := fs.ReadDir(within.FS(), ".")
	if err != nil {
		return folder{}, err
	}
	found := folder{exists: true, sums: map[string][sha256.Size]byte{}}
	for _, entry := range entries {
		if info, err := entry.Info(); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileSize {
			continue
		}
		if content, err := within.ReadFile(entry.Name()); err == nil { // one that cannot be read is written anew
			found.sums[entry.Name()] = sha256.Sum256(content)
		}
	}
	return found, nil
}

func (d disk) create(name string) error { return d.root.MkdirAll(name, 0o750) }

func (d disk) remove(name string) error { return d.root.RemoveAll(name) }

// write replaces whatever has the file's name, and never writes through a link.
func (d disk) write(name, file, content string) error {
	if err := d.root.RemoveAll(path.Join(name, file)); err != nil {
		return err
	}
	created, err := d.root.OpenFile(path.Join(name, file), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return err
	}
	_, err = created.WriteString(content)
	return errors.Join(err, created.Close())
}
