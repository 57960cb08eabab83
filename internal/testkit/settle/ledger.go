// Package settle keeps the books of a test's cluster: who changed what, and which reconciles are running
// or failing. It decides whether the cluster has settled, and what is wrong if it cannot.
package settle

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/internal/api/fieldpaths"
	"github.com/setpoint/setpoint/internal/apiserver"
	"github.com/setpoint/setpoint/internal/testkit/faults"
)

// A Key names an object.
type Key struct {
	Resource        schema.GroupResource
	Namespace, Name string
}

// String returns the name as setpointtest takes it.
func (k Key) String() string { return path.Join(k.Namespace, k.Resource.String(), k.Name) }

// IsSecret reports whether the object's data must stay out of messages.
func (k Key) IsSecret() bool { return k.Resource == schema.GroupResource{Resource: "secrets"} }

// An Entry is the latest state of an object.
type Entry struct {
	Key
	// Object is nil once it is gone. Nobody may change it.
	Object runtime.Object
	// Writers are all who have written it. StatusWriters did so through its status.
	Writers, StatusWriters []string

	revision uint64
}

// A Change is a write that changed something. Old is nil for a new object, and New for a removed one.
type Change struct {
	Key
	Writer   string
	Old, New runtime.Object
}

// String names the writer, and the first few fields.
func (c Change) String() string {
	switch {
	case c.Old == nil:
		return fmt.Sprintf("%s created %s", c.Writer, c.Key)
	case c.New == nil:
		return fmt.Sprintf("%s deleted %s", c.Writer, c.Key)
	}
	const shown = 3
	old, cur := fieldpaths.Of(c.Old), fieldpaths.Of(c.New)
	var fields []string
	for i, path := range fieldpaths.Differing(old, cur) {
		if i == shown {
			fields = append(fields, "and more")
			break
		}
		fields = append(fields, fmt.Sprintf("%s from %s to %s", path, old.Show(path, c.IsSecret()), cur.Show(path, c.IsSecret())))
	}
	return fmt.Sprintf("%s changed %s: %s", c.Writer, c.Key, cmp.Or(strings.Join(fields, ", "), "metadata.managedFields"))
}

// A Ledger is safe for concurrent use, and never blocks on time.
type Ledger struct {
	quiet time.Duration
	alarm chan struct{}

	mu         sync.Mutex
	entries    map[Key]Entry
	lastActive time.Time
	settling   bool
	operators  sets.Set[string]
	lives      sets.Set[*Passes]
	tallies    map[tallyKey]*tally
	allowed    []*regexp.Regexp
	troubles   []string
	told       sets.Set[string] // the troubles so far
	recording  *[]Change
}

// New returns a ledger for which so long a time without a change is quiet.
func New(quiet time.Duration) *Ledger {
	return &Ledger{
		quiet: quiet, alarm: make(chan struct{}, 1), entries: map[Key]Entry{}, tallies: map[tallyKey]*tally{},
		operators: sets.New[string](), lives: sets.New[*Passes](), told: sets.New[string](),
	}
}

// Observe enters a write.
func (l *Ledger) Observe(w apiserver.Write) {
	if faults.IsChatter(w.Resource.Group, w.Resource.Resource) {
		return
	}
	meta := w.Object.(metav1.Object)
	revision, _ := strconv.ParseUint(meta.GetResourceVersion(), 10, 64)
	change := Change{Key: Key{w.Resource, meta.GetNamespace(), meta.GetName()}, Writer: w.User}
	if !w.Removed {
		change.New = w.Object.DeepCopyObject()
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.entries[change.Key]
	entry.Key, entry.Writers = change.Key, including(entry.Writers, w.User)
	if w.Subresource == "status" {
		entry.StatusWriters = including(entry.StatusWriters, w.User)
	}
	if revision < entry.revision { // overtaken, so its own change cannot be told apart any more
		l.entries[change.Key] = entry
		return
	}
	change.Old, entry.Object, entry.revision = entry.Object, change.New, revision
	l.entries[change.Key], l.lastActive = entry, time.Now()
	l.countChange(change, w.Subresource == "status")
	if l.recording != nil {
		*l.recording = append(*l.recording, change)
	}
}

func including(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(slices.Clip(names), name)
}

// Entries returns the objects that exist, sorted by name.
func (l *Ledger) Entries() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries := slices.DeleteFunc(slices.Collect(maps.Values(l.entries)), func(e Entry) bool { return e.Object == nil })
	slices.SortFunc(entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource.Resource, b.Resource.Resource), cmp.Compare(a.Name, b.Name))
	})
	return entries
}

// Record returns the changes that are made while during runs.
func (l *Ledger) Record(during func()) (changes []Change) {
	l.locked(func() { l.recording = &changes })
	defer l.locked(func() { l.recording = nil })
	during()
	return changes
}

func (l *Ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// Allow excuses the errors and troubles that match.
func (l *Ledger) Allow(pattern *regexp.Regexp) {
	l.locked(func() { l.allowed = append(l.allowed, pattern) })
}

func (l *Ledger) allows(text string) bool {
	return slices.ContainsFunc(l.allowed, func(pattern *regexp.Regexp) bool { return pattern.MatchString(text) })
}

// Trouble notes something that fails the test, once. An urgent one sounds the Alarm.
func (l *Ledger) Trouble(text string, urgent bool) { l.locked(func() { l.trouble(text, urgent) }) }

func (l *Ledger) trouble(text string, urgent bool) {
	if l.told.Has(text) || l.allows(text) {
		return
	}
	l.told.Insert(text)
	l.troubles = append(l.troubles, text)
	if urgent {
		select {
		case l.alarm <- struct{}{}:
		default:
		}
	}
}

// Alarm receives when waiting any longer is of no use.
func (l *Ledger) Alarm() <-chan struct{} { return l.alarm }

// TakeTroubles returns those that have not been taken yet.
func (l *Ledger) TakeTroubles() (troubles []string) {
	l.locked(func() { troubles, l.troubles = slices.DeleteFunc(l.troubles, l.allows), nil })
	return troubles
}
