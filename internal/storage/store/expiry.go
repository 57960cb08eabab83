package store

import (
	"errors"
	"time"
)

// expiryRetry is the pause after the disk refused to delete an expired record.
const expiryRetry = 10 * time.Second

// An expiry is a record with a time to live.
type expiry struct {
	table  *table
	record *record
}

func (e expiry) before(other expiry) bool {
	if e.record.expires != other.record.expires {
		return e.record.expires < other.record.expires
	}
	return e.record.key < other.record.key
}

func expiresAfter(ttlSeconds uint64) int64 {
	if ttlSeconds == 0 {
		return 0
	}
	return time.Now().Add(time.Duration(ttlSeconds) * time.Second).UnixNano()
}

// secondsToLive rounds up, because 0 means for ever.
func (r *record) secondsToLive() int64 {
	if r.expires == 0 {
		return 0
	}
	return max(1, int64((time.Until(time.Unix(0, r.expires))+time.Second-1)/time.Second))
}

// trackExpiry follows a change of a record. The caller holds mu.
func (s *Store) trackExpiry(t *table, old, cur *record) {
	if old != nil && old.expires != 0 {
		s.expiring.Delete(expiry{t, old})
	}
	if cur == nil || cur.expires == 0 {
		return
	}
	s.expiring.ReplaceOrInsert(expiry{t, cur})
	if first, _ := s.expiring.Min(); first.record == cur && s.expiryTimer != nil {
		s.expiryTimer.Reset(time.Until(time.Unix(0, cur.expires)))
	}
}

// expire deletes records as their time runs out.
func (s *Store) expire() {
	for {
		select {
		case <-s.closed:
			return
		case <-s.expiryTimer.C:
		}
		var pause time.Duration
		if due := s.expired(); len(due) > 0 && !s.deleteAll(due) {
			pause = expiryRetry
		}
		s.mu.Lock()
		if first, ok := s.expiring.Min(); ok {
			s.expiryTimer.Reset(max(pause, time.Until(time.Unix(0, first.record.expires))))
		}
		s.mu.Unlock()
	}
}

func (s *Store) expired() (due []*write) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	now := time.Now().UnixNano()
	s.expiring.Ascend(func(e expiry) bool {
		if e.record.expires > now {
			return false
		}
		due = append(due, &write{table: e.table, change: change{key: e.record.key, old: e.record}})
		return len(due) < maxBatch
	})
	return due
}

// deleteAll commits the deletions as one batch, and reports whether the disk took it.
func (s *Store) deleteAll(batch []*write) bool {
	s.commit(batch)
	for _, w := range batch {
		if w.err != nil && !errors.Is(w.err, errStale) {
			return false
		}
	}
	return true
}
