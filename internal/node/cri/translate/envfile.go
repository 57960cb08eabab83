package translate

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// valueFromFile returns the value of a variable with a fileKeyRef. Its errors quote nothing of the file, which may hold
// secrets.
func valueFromFile(from *corev1.FileKeySelector, read VolumeReader) (value string, present bool, err error) {
	optional := ptr.Deref(from.Optional, false)
	content, err := read(from.VolumeName, from.Path)
	if errors.Is(err, fs.ErrNotExist) && optional {
		return "", false, nil
	}
	if err == nil {
		value, present, err = lookUpInEnvFile(string(content), from.Key)
	}
	if err == nil && !present && !optional {
		err = fmt.Errorf("it has no key %s", from.Key)
	}
	if err != nil {
		return "", false, fmt.Errorf("cannot use the file %s of the volume %q: %w", from.Path, from.VolumeName, err)
	}
	return value, present, nil
}

// lookUpInEnvFile returns the first value of a key. The file has lines of the form KEY='value', whose values are
// literal and may span lines, and comments that begin with #.
func lookUpInEnvFile(file, key string) (value string, found bool, err error) {
	file = strings.ReplaceAll(strings.TrimPrefix(file, "\ufeff"), "\r\n", "\n")
	for rest := strings.TrimLeft(file, " \t\n"); rest != ""; rest = strings.TrimLeft(rest, " \t\n") {
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		name, quoted, opened := strings.Cut(rest, "='")
		value, after, closed := strings.Cut(quoted, "'")
		tail, next, _ := strings.Cut(after, "\n")
		tail = strings.TrimSpace(tail)
		if !opened || !closed || name == "" || strings.ContainsAny(name, "=\n") || strings.HasSuffix(name, " ") ||
			tail != "" && tail[0] != '#' {
			line := 1 + strings.Count(file[:len(file)-len(rest)], "\n")
			return "", false, fmt.Errorf("line %d is not of the form KEY='value'", line)
		}
		if name == key {
			return value, true, nil
		}
		rest = next
	}
	return "", false, nil
}
