package store

import (
	"strings"
)

// The keys that are the store's own. No resource can have them: a custom one's begin with a group, which has a dot.
const (
	ownPrefix        = "/setpoint-"
	secretPrefix     = ownPrefix + "keys/"
	clashGuardPrefix = ownPrefix + "turns/"  // the name is part of the layout in etcd
	strayPrefix      = ownPrefix + "strays/" // only in a mirror, and never in etcd
	restoringKey     = ownPrefix + "restore/unfinished"
)

// prefixOf returns the prefix of the table that a key belongs to, by upstream's layout.
func prefixOf(key string) string {
	parts := strings.SplitAfterN(key, "/", 4) // "/", the resource or its group, …
	if len(parts) == 4 && (parts[1] == "services/" || strings.Contains(parts[1], ".")) {
		return strings.Join(parts[:3], "")
	}
	return strings.Join(parts[:min(2, len(parts))], "")
}

// lookUp returns the record at any key, or nil.
func (s *Store) lookUp(key string) *record {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tables[prefixOf(key)]; t != nil {
		return t.get(key)
	}
	return nil
}

// mirrorPrefixOf is prefixOf, but for a key that no object can have. That is kept with the store's own keys, so that
// it counts when the mirror is compared with etcd, and stays out of backups, which would be refused for it.
func mirrorPrefixOf(key string) string {
	prefix := prefixOf(key)
	if !strings.HasSuffix(prefix, "/") || len(prefix) < len("/x/") || len(key) > longestKey {
		return strayPrefix
	}
	return prefix
}
