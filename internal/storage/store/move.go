package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Move puts the records that belong elsewhere under another prefix. Both prefixes end in a slash, and neither may
// have been opened as a Resource. Each record is copied before it is deleted, so a Move that was cut off loses
// nothing, and the next one finishes it.
func (s *Store) Move(ctx context.Context, from, to string, belongsElsewhere func(data []byte) bool) error {
	s.committing.Lock()
	s.mu.Lock()
	source, target := s.table(from), s.table(to)
	records := slices.Collect(source.snapshot(span{from, true}, s.revision).from(""))
	s.mu.Unlock()
	s.committing.Unlock()

	commit := s.propose
	if s.IsShared() {
		commit = func(w *write) error { return s.mirror.commit(ctx, w) }
	}
	for _, rec := range records {
		if !belongsElsewhere(rec.data) {
			continue
		}
		key := to + strings.TrimPrefix(rec.key, from)
		moved := &write{
			table: target, change: change{key: key, old: s.lookUp(key), cur: &record{key: key, data: rec.data}}, data: rec.data,
		}
		if err := s.encrypt(ctx, resourceOf(to), moved); err != nil {
			return err
		}
		for _, w := range []*write{moved, {table: source, change: change{key: rec.key, old: rec}}} {
			// A stale write has been made already, by another replica.
			if err := commit(w); err != nil && !errors.Is(err, errStale) {
				return fmt.Errorf("moving %s to %s: %w", rec.key, key, err)
			}
		}
	}
	return nil
}
