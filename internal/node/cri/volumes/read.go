//go:build linux

package volumes

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// ReadFile reads a file that a container has written into a volume. It follows no link out of the volume, and reads
// nothing but a regular file of at most limit bytes.
func ReadFile(volume, path string, limit int64) ([]byte, error) {
	root, err := os.OpenFile(volume, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	// With O_PATH the file is only located. Opening a pipe would block, and opening a device can have effects.
	fd, err := locateBeneath(root, path)
	if errors.Is(err, unix.EXDEV) {
		return nil, ErrEscapes
	} else if err != nil {
		return nil, err
	}
	located := os.NewFile(uintptr(fd), path)
	defer located.Close()
	info, err := located.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > limit:
		return nil, fmt.Errorf("it has more than %d bytes", limit)
	}
	file, err := os.Open(descriptorPath(fd))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
