package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// leaves map the path of each scalar, empty object and empty list in an object to its value.
type leaves map[string]string

// relative is the key that marks leaves as the differences from a base, in which "" stands for a missing leaf.
const relative = ""

func flatten(obj object) leaves {
	found := leaves{}
	found.add(make([]byte, 0, 256), obj)
	return found
}

func (l leaves) add(path []byte, value any) {
	switch value := value.(type) {
	case object:
		if len(value) == 0 {
			l[string(path)+"."] = "{}"
		}
		for key, child := range value {
			l.add(append(append(path, '.'), key...), child)
		}
	case []any:
		if len(value) == 0 {
			l[string(path)] = "[]"
		}
		for i, child := range value {
			l.add(strconv.AppendInt(append(path, '.'), int64(i), 10), child)
		}
	case string:
		l[string(path)] = "'" + value + "'"
	default:
		l[string(path)] = fmt.Sprint(value)
	}
}

// against returns the differences from base, or l itself if that is shorter. Equal leaves give equal results.
func (l leaves) against(base leaves) leaves {
	differences, shared := leaves{relative: "+"}, 0
	for path, value := range l {
		was, found := base[path]
		if found {
			shared++
		}
		if was != value {
			differences[path] = value
		}
	}
	if len(differences)+len(base)-shared >= len(l) {
		return l
	}
	if shared < len(base) {
		for path := range base {
			if l[path] == "" {
				differences[path] = ""
			}
		}
	}
	return differences
}

// whole undoes against.
func (l leaves) whole(base leaves) leaves {
	if l[relative] == "" {
		return l
	}
	all := maps.Clone(base)
	maps.Copy(all, l)
	maps.DeleteFunc(all, func(path, value string) bool { return path == relative || value == "" })
	return all
}

// differences describes each leaf in which got is not as wanted.
func differences(want, got leaves) (lines []string) {
	either := leaves{}
	maps.Copy(either, want)
	maps.Copy(either, got)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		if want[path] != got[path] {
			lines = append(lines, fmt.Sprintf("%s: expected %s, actual %s", path,
				brief(cmp.Or(want[path], "nothing")), brief(cmp.Or(got[path], "nothing"))))
		}
	}
	return lines
}
