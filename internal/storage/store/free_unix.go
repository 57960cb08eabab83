//go:build unix

package store

import (
	"errors"

	"golang.org/x/sys/unix"
)

// freeSpace returns how many more bytes this process may write to a folder's file system.
func freeSpace(folder string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(folder, &stat); err != nil {
		return 0, err
	}
	if stat.Blocks == 0 { // as on ramfs, or a tmpfs without a size
		return 0, errors.ErrUnsupported
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil // the types differ between systems
}
