// Package settle decides whether a test's cluster has settled, and says what is wrong if it cannot. To that end it
// tracks who changed which object, and which reconciles are running or failing.
package settle

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// A Tracker follows the writes and the reconciles of one cluster. It is safe for concurrent use.
//
// mu guards the fields below it, and the state of each of the tracker's Passes. No other lock is taken under it. It
// is never held while waiting, since a goroutine that waits for a mutex stops virtual time.
//
// An entry's revision never decreases, and each failure is reported at most once.
type Tracker struct {
	quietPeriod time.Duration
	interrupt   chan struct{}

	mu         sync.Mutex
	entries    map[Key]Entry
	lastActive time.Time
	settling   bool
	operators  sets.Set[string]
	instances  sets.Set[*Reconciles]
	counters   map[counterKey]*counter
	allowed    []*regexp.Regexp
	failures   []string
	reported   sets.Set[string] // every failure so far, including those that were taken
	recording  *[]Change
}

// New returns a tracker that counts the cluster as quiet once nothing has changed for the given period.
func New(quietPeriod time.Duration) *Tracker {
	return &Tracker{
		quietPeriod: quietPeriod, interrupt: make(chan struct{}, 1), entries: map[Key]Entry{},
		counters:  map[counterKey]*counter{},
		operators: sets.New[string](), instances: sets.New[*Reconciles](), reported: sets.New[string](),
	}
}

// Observe records a write that the API server has stored.
func (t *Tracker) Observe(w apiserver.Write) {
	if faults.IsEventOrLease(w.Resource.Group, w.Resource.Resource) {
		return
	}
	meta := w.Object.(metav1.Object)
	revision, _ := strconv.ParseUint(meta.GetResourceVersion(), 10, 64)
	change := Change{Key: Key{w.Resource, meta.GetNamespace(), meta.GetName()}, Writer: w.User}
	if !w.Removed {
		change.New = w.Object.DeepCopyObject()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	entry := t.entries[change.Key]
	entry.Key, entry.Writers = change.Key, withName(entry.Writers, w.User)
	if w.Subresource == "status" {
		entry.StatusWriters = withName(entry.StatusWriters, w.User)
	}
	// A later write was observed first, so what this one changed can no longer be told.
	if revision < entry.revision {
		t.entries[change.Key] = entry
		return
	}
	change.Old, entry.Object, entry.revision = entry.Object, change.New, revision
	t.entries[change.Key], t.lastActive = entry, time.Now()
	t.countChange(change, w.Subresource == "status")
	if t.recording != nil {
		*t.recording = append(*t.recording, change)
	}
}

func withName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(slices.Clip(names), name)
}

// Entries returns the objects that exist, sorted by name.
func (t *Tracker) Entries() []Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	entries := slices.DeleteFunc(slices.Collect(maps.Values(t.entries)), func(e Entry) bool { return e.Object == nil })
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource.Resource, b.Resource.Resource),
			cmp.Compare(a.Name, b.Name))
	})
	return entries
}

// Record calls during, and returns the changes that were made meanwhile. Calls must not overlap.
func (t *Tracker) Record(during func()) (changes []Change) {
	t.locked(func() { t.recording = &changes })
	defer t.locked(func() { t.recording = nil })
	during()
	return changes
}

func (t *Tracker) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

// Allow makes the tracker ignore the reconcile errors and the failures that match the pattern.
func (t *Tracker) Allow(pattern *regexp.Regexp) {
	t.locked(func() { t.allowed = append(t.allowed, pattern) })
}

func (t *Tracker) allows(text string) bool {
	return slices.ContainsFunc(t.allowed, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
}

// AddFailure records a reason to fail the test, unless it is allowed or already recorded. An urgent one is signalled on
// Interrupt.
func (t *Tracker) AddFailure(text string, urgent bool) {
	t.locked(func() { t.addFailure(text, urgent) })
}

func (t *Tracker) addFailure(text string, urgent bool) {
	if t.reported.Has(text) || t.allows(text) {
		return
	}
	t.reported.Insert(text)
	t.failures = append(t.failures, text)
	if urgent {
		select {
		case t.interrupt <- struct{}{}:
		default:
		}
	}
}

// Interrupt returns a channel that receives a value after an urgent failure, when waiting any longer is of no use.
func (t *Tracker) Interrupt() <-chan struct{} { return t.interrupt }

// TakeFailures returns the failures that were recorded since its last call.
func (t *Tracker) TakeFailures() (failures []string) {
	t.locked(func() { failures, t.failures = slices.DeleteFunc(t.failures, t.allows), nil })
	return failures
}
