//go:build linux

package volumes

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyASmallRegularFileInTheVolumeIsRead(t *testing.T) {
	volume, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	in := func(name string) string { return filepath.Join(volume, name) }
	if err := errors.Join(
		os.WriteFile(in("file"), []byte("text"), 0o600), os.WriteFile(in("large"), []byte("longer"), 0o600),
		os.WriteFile(outside, []byte("text"), 0o600), os.Symlink("file", in("link")), os.Symlink(outside, in("escape")),
		unix.Mkfifo(in("pipe"), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for name, readable := range map[string]bool{"file": true, "link": true, "large": false, "escape": false, "pipe": false} {
		if text, err := ReadFile(volume, name, 4); (err == nil) != readable || readable && string(text) != "text" {
			t.Errorf("%s: got %q and %v", name, text, err)
		}
	}
}
