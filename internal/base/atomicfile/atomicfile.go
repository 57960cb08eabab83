// Package atomicfile replaces a file so that a reader, or a start after a crash, finds all of the old or of the new.
package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// Draft names a file while it is written. One name is enough for the one writer, so crashes cannot pile them up.
func Draft(path string) string { return path + ".new" }

// Write makes a file that only its owner can read. It returns once the content and the name are both on disk.
func Write(path string, content []byte) error {
	_ = os.Remove(Draft(path))
	draft, err := os.OpenFile(Draft(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = draft.Write(content)
		if err = cmp.Or(err, draft.Sync(), draft.Close()); err == nil {
			err = Rename(Draft(path), path)
		}
		_ = os.Remove(Draft(path)) // there only after a failure
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err)) // without the draft's name
	}
	return nil
}

// Rename renames a file within its folder, and makes the new name outlast a crash.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return SyncFolder(filepath.Dir(to))
}

// SyncFolder makes the names in a folder outlast a crash.
func SyncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot sync a folder, and journals the rename itself
		return nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
