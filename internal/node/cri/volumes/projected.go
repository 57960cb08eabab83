//go:build linux

package volumes

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

// dataLink is the symbolic link to the folder with the current files. Programs watch it to learn of a change.
const dataLink = "..data"

// WriteAtomically replaces all files of a projected volume in one step, with the layout that the kubelet uses: each
// top-level name is a symbolic link through ..data. It also creates the mount points of nested volumes, which a runtime
// cannot do in a read-only volume.
func WriteAtomically(volume string, files translate.Files, mountpoints []string) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer root.Close()
	version := versionOf(files)
	if old, _ := root.Readlink(dataLink); old != version {
		const temp = dataLink + "_tmp"
		if err := errors.Join(root.RemoveAll(version), root.RemoveAll(temp), write(root, version, files)); err != nil {
			return err
		}
		if err := errors.Join(root.Symlink(version, temp), root.Rename(temp, dataLink)); err != nil {
			return err
		}
	}
	wanted := map[string]bool{dataLink: true, version: true}
	for name := range files {
		top, _, _ := strings.Cut(name, "/")
		if err := root.Symlink(path.Join(dataLink, top), top); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		wanted[top] = true
	}
	for _, name := range mountpoints {
		if _, missing := root.Stat(name); missing != nil {
			if err := makeReadable(root, name); err != nil {
				return err
			}
		}
	}
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		ours := entry.Type() == fs.ModeSymlink || strings.HasPrefix(entry.Name(), "..")
		if ours && !wanted[entry.Name()] {
			err = errors.Join(err, root.RemoveAll(entry.Name()))
		}
	}
	return err
}

// versionOf names a folder by a hash of its content, so that a restarted agent sees that there is nothing to write.
func versionOf(files translate.Files) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := files[name]
		fmt.Fprintf(hash, "%q %o %d %d %q\n", name, file.Mode, file.Owner, file.Group, file.Content)
	}
	return fmt.Sprintf("..%x", hash.Sum(nil)[:12])
}

func write(root *os.Root, version string, files translate.Files) error {
	err := makeReadable(root, version)
	for name, file := range files {
		name = path.Join(version, name)
		err = errors.Join(err, makeReadable(root, path.Dir(name)), root.WriteFile(name, file.Content, 0o600),
			root.Chmod(name, file.Mode))
		if file.Owner != 0 || file.Group != 0 {
			err = errors.Join(err, root.Chown(name, file.Owner, file.Group))
		}
	}
	return err
}

// makeReadable creates a folder and its parents, readable by every user regardless of the umask.
func makeReadable(root *os.Root, folder string) error {
	err := root.MkdirAll(folder, 0o700)
	for ; folder != "." && err == nil; folder = path.Dir(folder) {
		err = root.Chmod(folder, 0o755)
	}
	return err
}
