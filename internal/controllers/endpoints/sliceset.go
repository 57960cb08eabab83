package endpoints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// A sliceSet is the desired state of the EndpointSlices that one controller manages for a Service. If nothing is added
// to it, there should be none.
type sliceSet struct {
	owner      metav1.Object // has the Service's name
	references []metav1.OwnerReference
	manager    string
	capacity   int

	labels map[string]string
	// annotations, unless nil, are kept as given.
	annotations map[string]string
	// annotate optionally changes the annotations of a slice that is written anyway.
	annotate func(map[string]string) map[string]string
	// placeholders are the families that get an empty slice rather than none, which tells a
	// consumer "no endpoints" from "not listed yet".
	placeholders []discoveryv1.AddressType

	groups []*group
	byKey  map[sliceKey]*group
}

func (s *sliceSet) group(family discoveryv1.AddressType, ports []corev1.EndpointPort) *group {
	key := sliceKeyOf(family, ports)
	if s.byKey[key] == nil {
		if s.byKey == nil {
			s.byKey = map[sliceKey]*group{}
		}
		s.byKey[key] = &group{family: family, ports: ports, wanted: map[endpointKey]discoveryv1.Endpoint{}}
		s.groups = append(s.groups, s.byKey[key])
	}
	return s.byKey[key]
}

func (s *sliceSet) add(family discoveryv1.AddressType, ports []corev1.EndpointPort, endpoint discoveryv1.Endpoint) {
	s.group(family, ports).add(endpoint)
}

func (s *sliceSet) identifyingLabels() labels.Set {
	return labels.Set{discoveryv1.LabelServiceName: s.owner.GetName(), discoveryv1.LabelManagedBy: s.manager}
}

func (s *sliceSet) stored(v control.View) []*discoveryv1.EndpointSlice {
	return kinds.EndpointSlices.List(v, s.owner.GetNamespace(), labels.SelectorFromValidatedSet(s.identifyingLabels()))
}

// writes returns the writes that bring the stored slices to the desired state. It keeps them few, because each slice
// that changes is sent to every node.
func (s *sliceSet) writes(v control.View) (writes []control.Write) {
	s.labels = labels.Merge(s.labels, s.identifyingLabels())
	for _, family := range s.placeholders {
		if !slices.ContainsFunc(s.groups, func(g *group) bool { return g.family == family }) {
			s.group(family, nil)
		}
	}
	unused, stale := s.assignToGroups(s.stored(v))
	var planned []*plannedSlice
	for _, g := range s.groups {
		used, emptied := g.pack(s.capacity)
		planned, unused = append(planned, used...), append(unused, emptied...)
	}
	for _, d := range planned {
		if d.stored == nil {
			d.stored, unused = reuse(unused, d.group.family)
		}
		switch {
		case d.stored != nil && d.changed:
			writes = append(writes,
				kinds.EndpointSlices.Update(d.stored, func(slice *discoveryv1.EndpointSlice) { s.fill(slice, d) }))
		case d.stored == nil && s.owner.GetDeletionTimestamp() == nil: // or else the garbage collector would delete it again
			writes = append(writes, kinds.EndpointSlices.Create(s.newSlice(d)))
		}
	}
	for _, slice := range slices.Concat(unused, stale) {
		writes = append(writes, kinds.EndpointSlices.Delete(slice))
	}
	return writes
}

// reuse takes an unused slice of an address type, if there is one. An update in place of a create and a delete leaves
// no moment without endpoints.
func reuse(
	unused []*discoveryv1.EndpointSlice, family discoveryv1.AddressType,
) (taken *discoveryv1.EndpointSlice, rest []*discoveryv1.EndpointSlice) {
	for i, slice := range unused {
		if slice.AddressType == family {
			return slice, slices.Delete(unused, i, i+1)
		}
	}
	return nil, unused
}

// assignToGroups gives each stored slice to its group. It returns those that fit no group, and those that are left from
// an earlier owner of the same name.
func (s *sliceSet) assignToGroups(stored []*discoveryv1.EndpointSlice) (unused, stale []*discoveryv1.EndpointSlice) {
	for _, slice := range stored {
		switch g := s.byKey[sliceKeyOf(slice.AddressType, storedPorts(slice))]; {
		case slice.DeletionTimestamp != nil:
		case !metav1.IsControlledBy(slice, s.owner):
			if s.owner.GetDeletionTimestamp() == nil { // or else it is being orphaned
				stale = append(stale, slice)
			}
		case g == nil:
			unused = append(unused, slice)
		default:
			relabelled := !maps.Equal(slice.Labels, s.labels) ||
				s.annotations != nil && !maps.Equal(slice.Annotations, s.annotations)
			g.planned = append(g.planned, &plannedSlice{group: g, stored: slice, changed: relabelled})
		}
	}
	return unused, stale
}

func (s *sliceSet) newSlice(d *plannedSlice) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.owner.GetNamespace(), GenerateName: s.owner.GetName() + "-", OwnerReferences: s.references,
		},
		AddressType: d.group.family,
	}
	s.fill(slice, d)
	return slice
}

func (s *sliceSet) fill(slice *discoveryv1.EndpointSlice, d *plannedSlice) {
	slice.Labels, slice.Endpoints, slice.Ports = s.labels, d.endpoints, slicePorts(d.group.ports)
	if s.annotations != nil {
		slice.Annotations = s.annotations
	}
	if s.annotate != nil {
		slice.Annotations = s.annotate(slice.Annotations)
	}
}
