//go:build linux

package volumes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrEscapes is the error of a subPath that a symbolic link takes out of its volume.
var ErrEscapes = errors.New("it leads out of the volume")

// BindSubPath bind-mounts a subPath of a volume at a path that no container can change, which is then safe to give to
// the runtime. A missing subPath is created as a folder. With bidirectional, mounts below it propagate back to the
// volume.
func BindSubPath(volume, subPath, at string, bidirectional bool) error {
	part, err := OpenBeneath(volume, subPath)
	if err != nil {
		return err
	}
	defer part.Close()
	info, err := part.Stat()
	if err := errors.Join(err, Remove(at), os.MkdirAll(filepath.Dir(at), 0o700)); err != nil {
		return err
	}
	if info.IsDir() {
		err = os.Mkdir(at, 0o700)
	} else {
		err = os.WriteFile(at, nil, 0o600)
	}
	if err != nil {
		return err
	}
	// Mount through the descriptor, which is what was checked. A container may have replaced the path with a symbolic
	// link by now.
	err = unix.Mount(descriptorPath(int(part.Fd())), at, "", unix.MS_BIND, "")
	if err == nil && !bidirectional {
		err = unix.Mount("", at, "", unix.MS_SLAVE, "")
	}
	return os.NewSyscallError("mount", err)
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// OpenBeneath opens a subPath, and has the kernel ensure that resolving it never leaves the volume. It creates missing
// folders with the volume's own mode.
func OpenBeneath(volume, subPath string) (*os.File, error) {
	root, err := os.OpenFile(volume, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var top unix.Stat_t
	if err := unix.Fstat(int(root.Fd()), &top); err != nil {
		return nil, err
	}
	reached, path := -1, "."
	for _, name := range append([]string{"."}, strings.Split(filepath.Clean(subPath), "/")...) {
		path = filepath.Join(path, name)
		next, err := locateBeneath(root, path)
		if errors.Is(err, unix.ENOENT) && unix.Mkdirat(reached, name, 0o700) == nil {
			next, err = locateBeneath(root, path)
			if err == nil {
				_ = unix.Chmod(descriptorPath(next), top.Mode&0o7777) // after a failure only root has access, which is safe
			}
		}
		_ = unix.Close(reached)
		switch {
		case errors.Is(err, unix.EXDEV):
			return nil, ErrEscapes
		case errors.Is(err, unix.ENOSYS):
			return nil, fmt.Errorf("a subPath needs Linux 5.6 or later: %w", err)
		case err != nil:
			return nil, err
		}
		reached = next
	}
	return os.NewFile(uintptr(reached), subPath), nil
}

// locateBeneath returns a descriptor with O_PATH. Its error is EXDEV if the path leaves the root.
func locateBeneath(root *os.File, path string) (fd int, err error) {
	for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN); { // openat2 asks for a retry after a concurrent rename
		fd, err = unix.Openat2(int(root.Fd()), path, &unix.OpenHow{
			Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS,
		})
	}
	return fd, err
}
