//go:build linux

package volumes

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/setpoint/setpoint/internal/node/cri/translate"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWriteAtomicallyReplacesAllFiles(t *testing.T) {
	volume := t.TempDir()
	file := func(text string) translate.File { return translate.File{Content: []byte(text), Mode: 0o440} }
	version := func() os.FileInfo {
		info, err := os.Stat(filepath.Join(volume, "..data"))
		must(t, err)
		return info
	}
	must(t, WriteAtomically(volume, translate.Files{"old": file("1"), "dir/kept": file("1")}, []string{"mount/point", "old"}))
	next := translate.Files{"dir/kept": file("2")}
	must(t, WriteAtomically(volume, next, nil))
	second := version()
	must(t, WriteAtomically(volume, next, nil))
	if !os.SameFile(second, version()) {
		t.Error("the same files were written again")
	}
	entries, _ := os.ReadDir(volume)
	if text, err := os.ReadFile(filepath.Join(volume, "dir/kept")); err != nil || string(text) != "2" || len(entries) != 4 {
		t.Errorf("got %q and %v, in %v", text, err, entries)
	}
}

func TestNoSubPathLeavesItsVolume(t *testing.T) {
	outside := t.TempDir()
	volume := filepath.Join(outside, "volume")
	must(t, os.MkdirAll(filepath.Join(volume, "real"), 0o700))
	must(t, os.Chmod(volume, 0o777))
	for name, target := range map[string]string{
		"inside": "real", "absolute": outside, "up": "..", "real/around": "../../volume", "dangling": "../new",
	} {
		must(t, os.Symlink(target, filepath.Join(volume, name)))
	}
	for _, subPath := range []string{"absolute", "absolute/new", "up/new", "inside/around", "dangling", "../new"} {
		if _, err := OpenBeneath(volume, subPath); !errors.Is(err, ErrEscapes) {
			t.Errorf("%s: got %v", subPath, err)
		}
	}
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("outside the volume are %v", entries)
	}
	part, err := OpenBeneath(volume, "inside/a/b")
	must(t, err)
	must(t, part.Close())
	if info, err := os.Stat(filepath.Join(volume, "real/a/b")); err != nil || info.Mode().Perm() != 0o777 {
		t.Errorf("the new folder is %v, %v", info, err)
	}
}

func TestFSGroupDoesNotFollowLinks(t *testing.T) {
	volume, private := t.TempDir(), filepath.Join(t.TempDir(), "private")
	own := filepath.Join(volume, "not UTF-8: \xff", "own")
	must(t, os.Mkdir(filepath.Dir(own), 0o700))
	must(t, errors.Join(os.WriteFile(private, nil, 0o600), os.WriteFile(own, nil, 0o600),
		os.Symlink(private, filepath.Join(volume, "link"))))
	must(t, ApplyFSGroup(volume, os.Getgid(), false))
	for path, want := range map[string]os.FileMode{private: 0o600, own: 0o660} {
		if info, err := os.Stat(path); err != nil || info.Mode() != want {
			t.Errorf("%s: got %v and %v, want %v", path, info.Mode(), err, want)
		}
	}
}
