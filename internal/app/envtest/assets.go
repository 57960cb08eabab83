// Package envtest stands in for the programs that controller-runtime's envtest starts. It decides what
// their flags mean for a Setpoint cluster.
//
// The programs are all the setpoint binary, under other names.
package envtest

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/setpoint/setpoint/internal/api/features"
)

// A Program is the name of a binary that envtest looks for.
type Program string

// The programs.
const (
	APIServer Program = "kube-apiserver"
	Etcd      Program = "etcd"
	Kubectl   Program = "kubectl"
)

// ProgramAt returns the program that a path names.
func ProgramAt(path string) Program {
	return Program(strings.TrimSuffix(filepath.Base(path), ".exe"))
}

func (p Program) in(folder string) string {
	if runtime.GOOS == "windows" {
		p += ".exe"
	}
	return filepath.Join(folder, string(p))
}

// unusedFor is how long the folder of another build must have been unused before it is removed.
const unusedFor = 14 * 24 * time.Hour

// Install returns a folder under cache that holds the binary under the name of each program, which are then the given
// version of Kubernetes. The folders of all versions share one copy.
//
// The folder holds a copy, because "go run" deletes its binary. Each build has a folder of its own, so that "go test"
// reuses no cached result from another build, and a running suite is not disturbed.
func Install(binary, cache string, kubernetes features.Set) (folder string, err error) {
	build, err := fingerprint(binary)
	if err != nil {
		return "", err
	}
	build = filepath.Join(cache, build)
	folder = filepath.Join(build, kubernetes.Version())
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	shared := Program("setpoint").in(build)
	if err := installFile(binary, shared, false); err != nil {
		return "", fmt.Errorf("cannot write %s: %w", shared, err)
	}
	if err := writeVersion(folder, kubernetes.Version()); err != nil {
		return "", err
	}
	for _, program := range []Program{APIServer, Etcd, Kubectl} {
		if err := installFile(shared, program.in(folder), true); err != nil {
			return "", fmt.Errorf("cannot write %s: %w", program.in(folder), err)
		}
	}
	now := time.Now()
	if err := os.Chtimes(build, now, now); err != nil {
		return "", err
	}
	removeUnused(cache)
	return folder, nil
}

func fingerprint(path string) (string, error) {
	hash := sha256.New()
	err := readInto(hash, path)
	return hex.EncodeToString(hash.Sum(nil)[:8]), err
}

func readInto(w io.Writer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// installFile links or copies source to target atomically, so that several processes can do it at once.
func installFile(source, target string, mayLink bool) error {
	if _, err := os.Stat(target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if mayLink && os.Link(source, target) == nil {
		return nil
	}
	partial, err := os.CreateTemp(filepath.Dir(target), ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if err := errors.Join(readInto(partial, source), partial.Close(), os.Chmod(partial.Name(), 0o700)); err != nil {
		return err
	}
	return os.Rename(partial.Name(), target)
}

// removeUnused removes the folders of old builds. That only saves space, so errors are ignored.
func removeUnused(cache string) {
	entries, _ := os.ReadDir(cache)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > unusedFor {
			_ = os.RemoveAll(filepath.Join(cache, entry.Name()))
		}
	}
}
