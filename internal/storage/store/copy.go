package store

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Copy is all objects as of one revision.
type Copy struct {
	Revision uint64
	// Objects are in the order of their keys.
	Objects []Object
}

// An Object is one record of a Copy.
type Object struct {
	Key      string
	Revision uint64
	// Expires is in Unix nanoseconds, or 0 for never.
	Expires int64
	Data    []byte
}

// Copy returns all objects as of the latest revision. It blocks writers only while it clones the trees. The objects'
// data must not be changed.
func (s *Store) Copy() (_ Copy, err error) {
	s.mu.Lock()
	c := Copy{Revision: s.revision}
	var tables []snapshot
	var encoders []func(*record) ([]byte, error)
	for _, prefix := range slices.Sorted(maps.Keys(s.tables)) {
		if !strings.HasPrefix(prefix, ownPrefix) || strings.Contains(prefix, ".") {
			tables = append(tables, s.tables[prefix].snapshot(span{prefix, true}, s.revision))
			encoders = append(encoders, s.tables[prefix].reencode)
		}
	}
	s.mu.Unlock()
	for i, t := range tables {
		for r := range t.from("") {
			data := r.data
			if r.droppedBytes > 0 {
				if data, err = encoders[i](r); err != nil {
					return Copy{}, fmt.Errorf("encoding %s: %w", r.key, err)
				}
			}
			c.Objects = append(c.Objects, Object{r.key, r.revision, r.expires, data})
		}
	}
	return c, nil
}

// Validate refuses a Copy that no store could have produced.
func (c Copy) Validate() error {
	if c.Revision == 0 || c.Revision > largestRevision {
		return fmt.Errorf("%d is no revision", c.Revision)
	}
	for i, o := range c.Objects {
		switch prefix := prefixOf(o.Key); {
		case !strings.HasPrefix(o.Key, "/") || !strings.HasSuffix(prefix, "/") ||
			len(prefix) < 3 || prefix == o.Key || len(o.Key) > longestKey:
			return fmt.Errorf("%.200q is no object's key", o.Key)
		case i > 0 && o.Key <= c.Objects[i-1].Key:
			return fmt.Errorf("%q is out of order", o.Key)
		case o.Revision == 0 || o.Revision > c.Revision:
			return fmt.Errorf("%q has the revision %d, and the whole %d", o.Key, o.Revision, c.Revision)
		}
	}
	return nil
}

// restoreGap is how far a restore skips ahead, so as not to use again the revisions that were handed
// out after the copy. Clients that hold one of those are told to list again.
const restoreGap = 1_000_000_000

// WriteFile creates a data file. It writes to the path draft, and renames that once it is complete.
func (c Copy) WriteFile(path, draft string) error {
	return file{path}.replace(draft, fileHeader{revision: c.Revision + restoreGap}, func(add addEntry) error {
		var value []byte
		for _, o := range c.Objects {
			value = appendRecord(value[:0], &record{key: o.Key, revision: o.Revision, expires: o.Expires}, o.Data)
			if err := add(o.Key, value); err != nil {
				return err
			}
		}
		return nil
	})
}
