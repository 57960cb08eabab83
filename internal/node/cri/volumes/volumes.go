//go:build linux

// Package volumes makes, fills and removes the folders that Pods mount. It decides nothing about their content, and
// sees to it that no path leads out of its volume, even while a container changes what is in there.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// MakeShared makes a folder in which any user can write, unless it exists. The folders above it keep the machine's users out.
func MakeShared(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return nil
	}
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)) // so that a crash leaves none with the umask's mode
	return errors.Join(os.MkdirAll(draft, 0o700), os.Chmod(draft, 0o777), os.Rename(draft, path))
}

// MakeInMemory mounts a file system in memory, unless one is there. A size of 0 is for a volume that only the node writes to.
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
	if errors.Is(err, unix.EINVAL) { // before Linux 6.4
		fileSystem := "tmpfs"
		// A ramfs never puts a Secret in swap, but it has no size and takes no SELinux label.
		if _, noSELinux := os.Stat("/sys/fs/selinux/enforce"); size == 0 && noSELinux != nil {
			fileSystem = "ramfs"
		}
		err = unix.Mount(fileSystem, path, fileSystem, 0, options)
	}
	return os.NewSyscallError("mounting a file system in memory", err)
}

// CheckHostPath sees that a path is what the volume says, and creates it if the volume says so.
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
		corev1.HostPathDirectoryOrCreate: fs.ModeDir, corev1.HostPathDirectory: fs.ModeDir, corev1.HostPathFileOrCreate: 0, corev1.HostPathFile: 0,
		corev1.HostPathSocket: fs.ModeSocket, corev1.HostPathCharDev: fs.ModeDevice | fs.ModeCharDevice, corev1.HostPathBlockDev: fs.ModeDevice,
	}
	if info.Mode().Type() != types[wanted] {
		return fmt.Errorf("hostPath type check failed: %s is not of the type %s", source.Path, wanted)
	}
	return nil
}

// GiveToGroup lets a group write to all of a volume. With onlyOnMismatch it goes by the top folder.
func GiveToGroup(path string, group int, onlyOnMismatch bool) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	if top, err := root.Stat("."); err != nil || onlyOnMismatch && int(top.Sys().(*syscall.Stat_t).Gid) == group && top.Mode() == withGroupAccess(top.Mode()) {
		return err
	}
	return give(root, ".", group)
}

// give takes a folder last, since the top one vouches for the rest. It does without fs.WalkDir, which refuses names that are not UTF-8.
func give(root *os.Root, name string, group int) error {
	info, err := root.Lstat(name)
	if err != nil || info.Mode().Type() == fs.ModeSymlink {
		return unlessMissing(err)
	}
	if info.IsDir() {
		folder, err := root.OpenFile(name, unix.O_DIRECTORY, 0)
		if err != nil {
			return unlessMissing(err)
		}
		children, err := folder.Readdirnames(0)
		err = errors.Join(err, folder.Close())
		for i := 0; i < len(children) && err == nil; i++ {
			err = give(root, filepath.Join(name, children[i]), group)
		}
		if err != nil {
			return err
		}
	}
	return unlessMissing(errors.Join(root.Lchown(name, -1, group), root.Chmod(name, withGroupAccess(info.Mode()))))
}

func withGroupAccess(mode fs.FileMode) fs.FileMode {
	if mode.IsDir() {
		return mode | 0o770 | fs.ModeSetgid
	}
	return mode | 0o660
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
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
		// What is mounted below goes with it, and must not take along its twins elsewhere on the machine.
		top := slices.MinFunc(mounts, func(a, b *mountinfo.Info) int { return len(a.Mountpoint) - len(b.Mountpoint) }).Mountpoint
		if err = unix.Mount("", top, "", unix.MS_REC|unix.MS_PRIVATE, ""); err == nil {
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
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error { // files come and go meanwhile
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
