//go:build linux

// Package volumes creates, writes and removes the folders that Pods mount. It ensures that no path leads out of its
// volume, even while a container is changing the volume's content.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// MakeShared creates a world-writable folder, unless it exists. The modes of its parents keep the machine's other users
// out.
func MakeShared(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	// Rename it into place, so that a crash cannot leave the folder with the wrong mode.
	temp := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	return errors.Join(os.MkdirAll(temp, 0o700), os.Chmod(temp, 0o777), os.Rename(temp, path))
}

// MakeInMemory mounts a tmpfs at the path, unless something is mounted there. A size of 0 is for a volume that only the
// agent writes to.
func MakeInMemory(path string, size int64) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	if mounted, err := mountinfo.Mounted(path); mounted || err != nil {
		return err
	}
	options := "mode=1777"
	if size > 0 {
		options += ",size=" + strconv.FormatInt(size, 10)
	}
	err := unix.Mount("tmpfs", path, "tmpfs", 0, options+",noswap")
	if errors.Is(err, unix.EINVAL) { // noswap needs Linux 6.4
		fileSystem := "tmpfs"
		// A ramfs never puts a Secret in swap, but it has no size and takes no SELinux label.
		if _, noSELinux := os.Stat("/sys/fs/selinux/enforce"); size == 0 && noSELinux != nil {
			fileSystem = "ramfs"
		}
		err = unix.Mount(fileSystem, path, fileSystem, 0, options)
	}
	return os.NewSyscallError("mounting a file system in memory", err)
}

// CheckHostPath checks that a hostPath has the type that the volume asks for, and creates it if the type says so.
func CheckHostPath(source *corev1.HostPathVolumeSource) error {
	wanted := ptr.Deref(source.Type, corev1.HostPathUnset)
	info, err := os.Stat(source.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && (wanted == corev1.HostPathUnset || wanted == corev1.HostPathDirectoryOrCreate):
		return os.MkdirAll(source.Path, 0o755)
	case errors.Is(err, fs.ErrNotExist) && wanted == corev1.HostPathFileOrCreate:
		return os.WriteFile(source.Path, nil, 0o644)
	case err != nil || wanted == corev1.HostPathUnset:
		return err
	}
	types := map[corev1.HostPathType]fs.FileMode{
		corev1.HostPathDirectoryOrCreate: fs.ModeDir,
		corev1.HostPathDirectory:         fs.ModeDir,
		corev1.HostPathFileOrCreate:      0,
		corev1.HostPathFile:              0,
		corev1.HostPathSocket:            fs.ModeSocket,
		corev1.HostPathCharDev:           fs.ModeDevice | fs.ModeCharDevice,
		corev1.HostPathBlockDev:          fs.ModeDevice,
	}
	if info.Mode().Type() != types[wanted] {
		return fmt.Errorf("hostPath type check failed: %s is not of the type %s", source.Path, wanted)
	}
	return nil
}

// Remove deletes a path and all below it. It unmounts first, or it would delete the content of what is mounted there.
func Remove(path string) error {
	for {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
		if err != nil {
			return err
		}
		if len(mounts) == 0 {
			return os.RemoveAll(path)
		}
		// Make the tree private first, so that unmounting it does not propagate to peer mounts elsewhere on the
		// machine.
		top := slices.MinFunc(mounts, func(a, b *mountinfo.Info) int {
			return len(a.Mountpoint) - len(b.Mountpoint)
		}).Mountpoint
		err = unix.Mount("", top, "", unix.MS_REC|unix.MS_PRIVATE, "")
		if err == nil {
			err = unix.Unmount(top, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
		if err != nil {
			return fmt.Errorf("cannot unmount %s: %w", top, err)
		}
	}
}

// DiskUsage returns the bytes that the files below a path take on its own file system.
func DiskUsage(path string) (bytes int64) {
	var top unix.Stat_t
	if unix.Stat(path, &top) != nil {
		return 0
	}
	// Errors are ignored, because files come and go.
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		switch {
		case unix.Lstat(name, &stat) != nil:
		case stat.Dev == top.Dev:
			bytes += stat.Blocks * 512
		case entry.IsDir():
			return fs.SkipDir
		}
		return nil
	})
	return bytes
}
