// Package datadir manages a cluster's data folder: the lock that keeps a second cluster out, the names of its files,
// and their private and atomic writing.
package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"github.com/setpoint/setpoint/internal/base/atomicfile"
)

// A File is one of the files in a folder.
type File string

// The files of a folder, which docs/storage.md describes.
const (
	Store               File = "store.db"
	journalA            File = Store + "-journal-a"
	journalB            File = Store + "-journal-b"
	reserve             File = Store + "-reserve"
	Authority           File = "ca.pem"
	FrontProxyAuthority File = "front-proxy-ca.pem"
	SigningKey          File = "service-account.key"
	Kubeconfig          File = "kubeconfig"
	Port                File = "port"
	settingsFile        File = "settings"
	lockFile            File = "lock"

	// The data file is renamed into place last. Until then its draft says what has begun in the folder.
	creating  File = Store + ".new"
	Restoring File = Store + ".restoring"
)

// clusterFiles are those that only a cluster with its data in the folder has.
var clusterFiles = []File{Store, journalA, journalB, reserve, Authority, FrontProxyAuthority, SigningKey, settingsFile, Flags}

// In returns where the file is in a folder.
func (f File) In(folder string) string { return filepath.Join(folder, string(f)) }

// A Dir is a folder that this process alone uses.
type Dir struct {
	path string
	lock *flock.Flock
	// What Lock did not find, and Abandon therefore removes.
	newFolder bool
	newFiles  []File
}

// Exists reports whether there is anything at path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Lock takes a folder, creating it if need be. The system drops the lock when the process dies.
func Lock(path string) (*Dir, error) {
	newFolder, newLock := !Exists(path), !Exists(lockFile.In(path))
	if err := create(path); err != nil {
		return nil, fmt.Errorf("cannot use the data folder: %w", err)
	}
	lock, err := acquire(path)
	if err != nil {
		return nil, fmt.Errorf(
			"cannot lock the data folder %s, which must be on a file system that has file locks: %w", path, err)
	}
	if lock == nil {
		return nil, fmt.Errorf("a cluster is already running in %s: stop it, or use another data folder", path)
	}
	d := &Dir{path: path, lock: lock, newFolder: newFolder}
	// This runs under the lock, so that no other cluster's files count as new.
	for _, file := range slices.Concat(clusterFiles, []File{creating, Restoring, Port}) {
		if !d.Has(file) {
			d.newFiles = append(d.newFiles, file)
		}
	}
	if newLock {
		d.newFiles = append(d.newFiles, lockFile)
	}
	return d, nil
}

// create makes a new or empty folder private. One that has other things in it keeps its permissions,
// and the files written to it are private all the same.
func create(path string) error {
	var missing []string
	for folder := filepath.Clean(path); !Exists(folder) && folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		missing = append(missing, folder)
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	for _, folder := range missing { // or a crash could take the folder with all that was synced in it
		if err := atomicfile.SyncFolder(filepath.Dir(folder)); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(path)
	if err == nil && len(entries) == 0 {
		_ = os.Chmod(path, 0o700) // fails on a folder that is another user's, such as a mounted volume
	}
	return err
}

// Unlock frees the folder.
func (d *Dir) Unlock() error { return d.lock.Unlock() }

// Abandon frees the folder after a failed start, and removes what that start has added.
func (d *Dir) Abandon() (err error) {
	for _, draft := range []File{creating, Restoring} {
		if slices.Contains(d.newFiles, Store) && !slices.Contains(d.newFiles, draft) && !d.Has(draft) {
			err = d.begin(draft) // an earlier attempt has left it, and the keys that it explains
		}
	}
	for _, file := range d.newFiles {
		err = errors.Join(err, d.Remove(file))
	}
	if d.newFolder {
		err = errors.Join(err, os.Remove(d.path))
	}
	return errors.Join(err, d.Unlock())
}

// Keep stops Abandon from removing the cluster's files, since the data may depend on them from now on.
func (d *Dir) Keep() {
	d.newFiles = slices.DeleteFunc(d.newFiles, func(file File) bool { return slices.Contains(clusterFiles, file) })
}

// Has counts a file as present unless the system says that it is not.
func (d *Dir) Has(file File) bool {
	_, err := os.Lstat(d.Path(file))
	return !errors.Is(err, fs.ErrNotExist)
}

// Path returns where a file is.
func (d *Dir) Path(file File) string { return file.In(d.path) }

// Write replaces a file atomically.
func (d *Dir) Write(file File, content []byte) error { return atomicfile.Write(d.Path(file), content) }

// CheckRoom fails if the disk cannot take the small files that every start writes.
func (d *Dir) CheckRoom() error {
	const room = 16 << 10
	draftPath := atomicfile.TempPath(d.Path(Kubeconfig))
	err := os.WriteFile(draftPath, make([]byte, room), 0o600)
	_ = os.Remove(draftPath) // or else the next Write does
	if err != nil {
		return fmt.Errorf("cannot write in the data folder %s: %w", d.path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Remove deletes a file if it is there.
func (d *Dir) Remove(file File) error {
	if err := os.Remove(d.Path(file)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
