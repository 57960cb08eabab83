package ui

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/api/trace"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// mirrored lists the kinds that have rows. The browser makes a row for any other owner from its children's owner
// references.
var mirrored = []control.Resource{
	kinds.CronJobs.Resource, kinds.DaemonSets.Resource, kinds.Deployments.Resource, kinds.Jobs.Resource, kinds.Nodes.Resource,
	kinds.Pods.Resource, kinds.ReplicaSets.Resource, kinds.ReplicationControllers.Resource, kinds.StatefulSets.Resource,
}

// maxDeletions is how many deletions are remembered. A browser that has missed more gets all rows again.
const maxDeletions = 20_000

// A mirror caches the objects that the web UI shows, so that a browser can poll for the rows that have changed.
//
// One watch for each kind and the probes write to it, and HTTP handlers read it. mu guards the fields below it, and no
// other lock is taken under it. version grows by one for each changed or deleted row, and deletions is sorted by
// version. The objects are shared with the explainer, and must not be changed.
type mirror struct {
	namespace string // empty for all

	mu        sync.Mutex
	version   uint64
	objects   map[control.Resource]map[types.UID]entry // A kind has no entry until it has been listed.
	deletions []deletion
	forgotten uint64 // the version of the latest deletion that was dropped
	watches   map[control.Resource]watchState
	heard     time.Time // when a probe was last answered
	probeErr  error     // of the last probe
}

type entry struct {
	object  control.Object
	row     row
	version uint64
}

type deletion struct {
	uid     types.UID
	version uint64
}

func newMirror(namespace string) *mirror {
	return &mirror{
		namespace: namespace,
		version:   1,
		objects:   map[control.Resource]map[types.UID]entry{},
		watches:   map[control.Resource]watchState{},
		heard:     time.Now(),
	}
}

func (m *mirror) put(resource control.Resource, obj control.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[resource][obj.GetUID()] = m.entryFor(resource, obj)
}

func (m *mirror) entryFor(resource control.Resource, obj control.Object) entry {
	r := m.objects[resource][obj.GetUID()]
	if now := rowOf(resource, obj); now != r.row {
		m.version++
		r.row, r.version = now, m.version
	}
	r.object = obj
	return r
}

func (m *mirror) remove(resource control.Resource, uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.objects[resource], uid)
	m.recordDeletion(uid)
}

func (m *mirror) recordDeletion(uid types.UID) {
	m.version++
	m.deletions = append(m.deletions, deletion{uid, m.version})
	if len(m.deletions) > maxDeletions {
		m.forgotten, m.deletions = m.deletions[0].version, m.deletions[1:]
	}
}

func (m *mirror) replace(resource control.Resource, objects []control.Object) {
	listed := map[types.UID]entry{}
	for _, obj := range objects {
		listed[obj.GetUID()] = m.entryFor(resource, obj)
	}
	for uid := range m.objects[resource] {
		if _, stays := listed[uid]; !stays {
			m.recordDeletion(uid)
		}
	}
	m.objects[resource] = listed
}

// An update brings a browser from the version that it has to the current one.
type update struct {
	Server    string `json:"server"`
	Namespace string `json:"namespace"`
	Version   uint64 `json:"version"`
	// Whole is set if Rows holds all rows, and so replaces those that the browser has.
	Whole   bool        `json:"whole"`
	Rows    []row       `json:"rows,omitempty"`
	Gone    []types.UID `json:"gone,omitempty"`
	Loading bool        `json:"loading"`
	// Outage is set while the rows are not known to be current.
	Outage *outage `json:"outage,omitempty"`
	// Forbidden has the resources that the user may not watch, and Limits says so in a sentence.
	Forbidden []string `json:"forbidden,omitempty"`
	Limits    string   `json:"limits,omitempty"`
}

func (m *mirror) since(after uint64) update {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := update{
		Namespace: m.namespace,
		Version:   m.version,
		Whole:     after == 0 || after < m.forgotten,
		Outage:    m.outage(),
	}
	for _, resource := range mirrored {
		u.Loading = u.Loading || m.objects[resource] == nil
		if m.watches[resource].isForbidden() {
			u.Forbidden = append(u.Forbidden, resource.Resource)
		}
	}
	if after == m.version {
		return u
	}
	for _, ofKind := range m.objects {
		for _, r := range ofKind {
			if u.Whole || r.version > after {
				u.Rows = append(u.Rows, r.row)
			}
		}
	}
	for _, d := range m.deletions {
		if !u.Whole && d.version > after {
			u.Gone = append(u.Gone, d.uid)
		}
	}
	return u
}

// cached gives the explainer the mirrored objects of a collection, which spares it its largest lists. They are in the
// order of a list, so that the same cluster gives the same report. It reports false if the mirror does not cover the
// collection, or may be out of date.
func (m *mirror) cached(in reader.Collection) (objects []control.Object, has bool) {
	objects, has = m.collect(in)
	slices.SortFunc(objects, func(a, b control.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	})
	return objects, has
}

func (m *mirror) collect(in reader.Collection) (objects []control.Object, has bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.watches[in.Resource].isOpen || m.outage() != nil || in.Namespaced && m.namespace != "" && m.namespace != in.Namespace {
		return nil, false
	}
	for _, r := range m.objects[in.Resource] {
		if in.Namespace == "" || !in.Namespaced || r.row.Namespace == in.Namespace {
			objects = append(objects, r.object)
		}
	}
	return objects, true
}

// otherOwners returns the owners that are of no mirrored kind.
func (m *mirror) otherOwners() sets.Set[trace.Ref] {
	m.mu.Lock()
	defer m.mu.Unlock()
	owners := sets.New[trace.Ref]()
	for _, ofKind := range m.objects {
		for _, r := range ofKind {
			if _, isMirrored := mirroredKind(r.row.Owner.Ref); r.row.Owner.UID != "" && !isMirrored {
				owners.Insert(r.row.Owner.Ref)
			}
		}
	}
	return owners
}

func mirroredKind(of trace.Ref) (_ control.Resource, found bool) {
	for _, resource := range mirrored {
		if resource.Group == of.Group && resource.Kind == of.Kind {
			return resource, true
		}
	}
	return control.Resource{}, false
}
