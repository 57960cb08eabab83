// Package logs reads and rotates the files to which a runtime writes a container's output.
//
// It does not use the reader of k8s.io/cri-client, which reads only the newest file and loses the end of that at a
// rotation.
package logs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxSize is the size at which a file is rotated. keptFiles includes the current file.
	MaxSize   = 10 << 20
	keptFiles = 5
)

// rotated returns the numbers of the rotated files, which are named PATH.NUMBER, oldest first.
func rotated(path string) (numbers []int) {
	entries, _ := os.ReadDir(filepath.Dir(path)) // without the folder there are none
	for _, entry := range entries {
		if suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(path)+"."); ok {
			if n, err := strconv.Atoi(suffix); err == nil {
				numbers = append(numbers, n)
			}
		}
	}
	slices.Sort(numbers)
	return numbers
}

func numbered(path string, n int) string { return path + "." + strconv.Itoa(n) }

// Rotate renames the file if it is full, calls reopen to have the runtime start a new one, and deletes the oldest
// files.
func Rotate(path string, reopen func() error) error {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) { // the last rotation was interrupted
		return reopen()
	} else if err != nil || info.Size() < MaxSize {
		return err
	}
	numbers := rotated(path)
	next := numbered(path, slices.Max(append([]int{0}, numbers...))+1)
	if err := os.Rename(path, next); err != nil {
		return err
	}
	if err := reopen(); err != nil {
		return errors.Join(err, os.Rename(next, path))
	}
	for _, n := range numbers[:max(len(numbers)-(keptFiles-2), 0)] {
		err = errors.Join(err, os.Remove(numbered(path, n)))
	}
	return err
}

// Paths lists the files of a log, oldest first. The last is the path itself, which may be missing.
func Paths(path string) (paths []string) {
	for _, n := range rotated(path) {
		paths = append(paths, numbered(path, n))
	}
	return append(paths, path)
}

// Remove deletes all the files of a log.
func Remove(path string) (err error) {
	for _, file := range Paths(path) {
		err = errors.Join(err, os.RemoveAll(file))
	}
	return err
}
