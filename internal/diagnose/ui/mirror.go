package ui

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
	"github.com/setpoint/setpoint/internal/diagnose/reader"
)

// mirrored are the kinds that have rows. Any other owner gets one from its children's references.
var mirrored = []control.Resource{
	kinds.CronJobs.Resource, kinds.DaemonSets.Resource, kinds.Deployments.Resource, kinds.Jobs.Resource, kinds.Nodes.Resource,
	kinds.Pods.Resource, kinds.ReplicaSets.Resource, kinds.ReplicationControllers.Resource, kinds.StatefulSets.Resource,
}

// mostDepartures is how far a page may fall behind, before it gets everything anew.
const mostDepartures = 20_000

// A mirror has the objects that the page shows, and numbers each change of a row.
type mirror struct {
	namespace string // empty for all

	mu         sync.Mutex
	version    uint64
	objects    map[control.Resource]map[types.UID]reflection // without a kind until it has been listed
	troubles   map[control.Resource]string
	departures []departure
	forgotten  uint64 // the latest departure that is not kept
}

type reflection struct {
	object  control.Object
	row     row
	version uint64
}

type departure struct {
	uid     types.UID
	version uint64
}

func newMirror(namespace string) *mirror {
	return &mirror{namespace: namespace, version: 1, objects: map[control.Resource]map[types.UID]reflection{}, troubles: map[control.Resource]string{}}
}

func (m *mirror) put(resource control.Resource, obj control.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[resource][obj.GetUID()] = m.reflect(resource, obj)
}

func (m *mirror) reflect(resource control.Resource, obj control.Object) reflection {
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
	m.depart(uid)
}

func (m *mirror) depart(uid types.UID) {
	m.version++
	if m.departures = append(m.departures, departure{uid, m.version}); len(m.departures) > mostDepartures {
		m.forgotten, m.departures = m.departures[0].version, m.departures[1:]
	}
}

func (m *mirror) replace(resource control.Resource, objects []control.Object) {
	m.mu.Lock()
	defer m.mu.Unlock()
	listed := map[types.UID]reflection{}
	for _, obj := range objects {
		listed[obj.GetUID()] = m.reflect(resource, obj)
	}
	for uid := range m.objects[resource] {
		if _, stays := listed[uid]; !stays {
			m.depart(uid)
		}
	}
	m.objects[resource] = listed
}

// noteTrouble takes "" once a kind can be followed again.
func (m *mirror) noteTrouble(resource control.Resource, trouble string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.troubles[resource] = trouble; trouble == "" {
		delete(m.troubles, resource)
	}
}

// An update brings a page from one version to the current one.
type update struct {
	Server    string `json:"server"`
	Namespace string `json:"namespace"`
	Version   uint64 `json:"version"`
	// Whole says that Rows has all there are.
	Whole    bool        `json:"whole"`
	Rows     []row       `json:"rows,omitempty"`
	Gone     []types.UID `json:"gone,omitempty"`
	Loading  bool        `json:"loading"`
	Troubles []string    `json:"troubles,omitempty"`
}

func (m *mirror) since(after uint64) update {
	m.mu.Lock()
	defer m.mu.Unlock()
	u := update{Namespace: m.namespace, Version: m.version, Whole: after == 0 || after < m.forgotten, Troubles: slices.Compact(slices.Sorted(maps.Values(m.troubles)))}
	for _, resource := range mirrored {
		u.Loading = u.Loading || m.objects[resource] == nil && m.troubles[resource] == ""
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
	for _, d := range m.departures {
		if !u.Whole && d.version > after {
			u.Gone = append(u.Gone, d.uid)
		}
	}
	return u
}

// cached spares the explainer its largest lists.
func (m *mirror) cached(in reader.Collection) (objects []control.Object, has bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, listed := m.objects[in.Resource]
	if !listed || m.troubles[in.Resource] != "" || in.Namespaced && m.namespace != "" && m.namespace != in.Namespace {
		return nil, false
	}
	for _, r := range all {
		if in.Namespace == "" || !in.Namespaced || r.row.Namespace == in.Namespace {
			objects = append(objects, r.object)
		}
	}
	return objects, true
}
