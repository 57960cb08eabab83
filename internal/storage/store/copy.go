package store

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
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

// Copy returns all objects as of the latest revision, encrypted as a data file would hold them. It blocks writers only
// while it clones the trees. The objects' data must not be changed.
func (s *Store) Copy() (Copy, error) {
	revision, tables := s.freeze()
	c := Copy{Revision: revision}
	for _, t := range tables {
		if strings.HasPrefix(t.prefix, ownPrefix) && !strings.Contains(t.prefix, ".") {
			continue
		}
		for r := range t.from("") {
			data, err := s.portable(t, r)
			if err != nil {
				return Copy{}, err
			}
			c.Objects = append(c.Objects, Object{r.key, r.revision, r.expires, data})
		}
	}
	return c, nil
}

// A frozenTable is a table at one revision, with what is needed to encode its records. Reading it takes no lock.
type frozenTable struct {
	snapshot
	prefix   string
	name     schema.GroupResource
	reencode func(*record) ([]byte, error)
}

// freeze returns all tables, in the order of their prefixes.
func (s *Store) freeze() (revision uint64, tables []frozenTable) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, prefix := range slices.Sorted(maps.Keys(s.tables)) {
		t := s.tables[prefix]
		tables = append(tables, frozenTable{t.snapshot(span{prefix, true}, s.revision), prefix, t.name, t.reencode})
	}
	return s.revision, tables
}

// plaintext returns a record's data, even if that has been dropped.
func (t frozenTable) plaintext(r *record) ([]byte, error) {
	if r.droppedBytes == 0 {
		return r.data, nil
	}
	data, err := t.reencode(r)
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", r.key, err)
	}
	return data, nil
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
