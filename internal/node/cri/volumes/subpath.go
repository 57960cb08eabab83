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

// BindSubPath mounts a part of a volume at a path that no container can change, which is then safe to give to the
// runtime. It creates the part, as folders, if that is missing. With twoWay, what is mounted in it reaches the volume.
func BindSubPath(volume, subPath, at string, twoWay bool) error {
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
	// The descriptor names what was checked. The path may name something else by now.
	err = unix.Mount(throughDescriptor(int(part.Fd())), at, "", unix.MS_BIND, "")
	if err == nil && !twoWay {
		err = unix.Mount("", at, "", unix.MS_SLAVE, "")
	}
	return os.NewSyscallError("mount", err)
}

func throughDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// OpenBeneath has the kernel resolve a path without leaving the volume. Missing folders get the volume's own mode.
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
	open := func(path string) (fd int, err error) {
		for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN); { // a rename somewhere made the kernel unsure
			fd, err = unix.Openat2(int(root.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS})
		}
		return fd, err
	}
	reached, path := -1, "."
	for _, name := range append([]string{"."}, strings.Split(filepath.Clean(subPath), "/")...) {
		path = filepath.Join(path, name)
		next, err := open(path)
		if errors.Is(err, unix.ENOENT) && unix.Mkdirat(reached, name, 0o700) == nil {
			if next, err = open(path); err == nil {
				_ = unix.Chmod(throughDescriptor(next), top.Mode&0o7777) // else it is root's alone, which is safe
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
