// Package atomicfile replaces files atomically and durably. A reader, or a restart after a crash, finds either all of
// the old content or all of the new.
package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// TempPath returns the path of the temporary file that Write uses. The name is fixed, so that crashes cannot pile up
// temporary files. A path must therefore have only one writer at a time.
func TempPath(path string) string { return path + ".new" }

// Write replaces a file with one that only its owner can read. It returns once both the content and the name are on
// disk.
func Write(path string, content []byte) error {
	_ = os.Remove(TempPath(path))
	temp, err := os.OpenFile(TempPath(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = temp.Write(content)
		err = cmp.Or(err, temp.Sync(), temp.Close())
		if err == nil {
			err = Rename(TempPath(path), path)
		}
		_ = os.Remove(TempPath(path)) // it still exists only after a failure
	}
	if err != nil {
		// Unwrapped, to leave out the temporary name.
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}

// Rename renames a file within its folder, and syncs the folder so that the new name survives a crash.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(to))
}

// SyncFolder syncs a folder, so that the names in it survive a crash.
func SyncFolder(path string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a folder, and journals the rename itself
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
