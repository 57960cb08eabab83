//go:build linux

package volumes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// ApplyFSGroup gives a group ownership of, and write access to, everything in a volume. With onRootMismatch it does
// nothing if the top folder already has both.
func ApplyFSGroup(path string, group int, onRootMismatch bool) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	top, err := root.Stat(".")
	if err != nil {
		return err
	}
	if onRootMismatch && int(top.Sys().(*syscall.Stat_t).Gid) == group && top.Mode() == withGroupAccess(top.Mode()) {
		return nil
	}
	return chownTree(root, ".", group)
}

// chownTree changes a folder after its content, because OnRootMismatch takes the top folder as proof that the rest is
// done. It does not use fs.WalkDir, which refuses names that are not UTF-8.
func chownTree(root *os.Root, name string, group int) error {
	info, err := root.Lstat(name)
	if err != nil || info.Mode().Type() == fs.ModeSymlink {
		return ignoreNotExist(err)
	}
	if info.IsDir() {
		folder, err := root.OpenFile(name, unix.O_DIRECTORY, 0)
		if err != nil {
			return ignoreNotExist(err)
		}
		children, err := folder.Readdirnames(0)
		err = errors.Join(err, folder.Close())
		for i := 0; i < len(children) && err == nil; i++ {
			err = chownTree(root, filepath.Join(name, children[i]), group)
		}
		if err != nil {
			return err
		}
	}
	return ignoreNotExist(errors.Join(root.Lchown(name, -1, group), root.Chmod(name, withGroupAccess(info.Mode()))))
}

func withGroupAccess(mode fs.FileMode) fs.FileMode {
	if mode.IsDir() {
		return mode | 0o770 | fs.ModeSetgid
	}
	return mode | 0o660
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
