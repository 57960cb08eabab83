// Package atomicfile replaces a file so that a reader, or a start after a crash, finds all of the old or of the new.
package atomicfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
)

// Draft names a file while it is written. One name is enough for the one writer, so crashes cannot pile them up.
func Draft(path string) string { return path + ".new" }

// Write makes a file that only its owner can read.
func Write(path string, content []byte) error {
	_ = os.Remove(Draft(path))
	draft, err := os.OpenFile(Draft(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = draft.Write(content)
		if err = cmp.Or(err, draft.Sync(), draft.Close()); err == nil {
			err = os.Rename(Draft(path), path)
		}
		_ = os.Remove(Draft(path)) // there only after a failure
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err)) // without the draft's name
	}
	return nil
}
