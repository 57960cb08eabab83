//go:build unix

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// binFolder holds setpoint and kubectl. TestMain fills it.
var binFolder string

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if binFolder, err = os.MkdirTemp("", "setpoint-e2e-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binFolder) }()
	output, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", binFolder, "../cmd/setpoint").CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	kubectl := filepath.Join(binFolder, "kubectl")
	if stock := os.Getenv("SETPOINT_E2E_KUBECTL"); stock != "" {
		err = os.Symlink(stock, kubectl)
	} else {
		err = os.WriteFile(kubectl, []byte("#!/bin/sh\nexec setpoint kubectl \"$@\"\n"), 0o755)
	}
	if err == nil {
		m.Run()
	}
	return err
}

// dependOnBinary keeps "go test" from reusing a cached result after the binary's sources have changed. The cache only
// knows of the files and variables that a test reads while it runs.
func dependOnBinary(t *testing.T) {
	t.Helper()
	_ = os.Getenv("SETPOINT_E2E_KUBECTL")
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != ".." && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return err // opening a folder records the size and time of each file in it
	})
	if err != nil {
		t.Fatal(err)
	}
}

// isolatedEnv gives a program a home of its own, and nothing of the user's settings.
func isolatedEnv(home string) []string {
	return []string{
		"HOME=" + home,
		"XDG_STATE_HOME=" + filepath.Join(home, "state"),
		"PATH=" + binFolder + ":/usr/bin:/bin",
	}
}
