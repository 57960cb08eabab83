package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"github.com/setpoint/setpoint/internal/api/volumestate"
)

// Storage is a model of the cluster's PersistentVolumeClaims, PersistentVolumes, StorageClasses and CSI drivers.
type Storage struct {
	claims  map[types.NamespacedName]*corev1.PersistentVolumeClaim
	classes map[string]*storagev1.StorageClass
	volumes map[string]*volume
	// volumeIndex has a volume under the claim that it names, or under its class if it is free.
	volumeIndex index[*volume]
	// attachable is how many volumes a node takes, by node and installed driver. It is nil for no limit.
	attachable map[string]map[string]*int32
	// attached has the PersistentVolume of each VolumeAttachment, by its node and its name.
	attached map[string]map[string]string
	// requiredDrivers are those that keep a Pod off the nodes that lack them.
	requiredDrivers sets.Set[string]
	// publishesCapacity are the drivers that publish their capacity.
	publishesCapacity sets.Set[string]
	capacities        map[string]map[types.UID]capacity // by class
}

func newStorage() Storage {
	return Storage{
		claims: map[types.NamespacedName]*corev1.PersistentVolumeClaim{}, classes: map[string]*storagev1.StorageClass{},
		volumes: map[string]*volume{}, volumeIndex: index[*volume]{}, attachable: map[string]map[string]*int32{},
		attached: map[string]map[string]string{}, requiredDrivers: sets.New[string](),
		publishesCapacity: sets.New[string](), capacities: map[string]map[types.UID]capacity{},
	}
}

// A volume is a PersistentVolume with its node affinity parsed.
type volume struct {
	*corev1.PersistentVolume
	nodes      *nodeaffinity.LazyErrorNodeSelector // nil for all
	attachment attachment
}

func forClaim(namespace, name string) indexKey { return indexKey{"claim", namespace + "/" + name} }

func freeIn(class string) indexKey { return indexKey{"class", class} }

func (v *volume) indexKeys() []indexKey {
	if ref := v.Spec.ClaimRef; ref != nil {
		return []indexKey{forClaim(ref.Namespace, ref.Name)}
	}
	if volumestate.Free(v.PersistentVolume) {
		return []indexKey{freeIn(volumehelper.GetPersistentVolumeClass(v.PersistentVolume))}
	}
	return nil
}

// Volume returns the version of a volume that was last set, or nil.
func (s *Storage) Volume(name string) *corev1.PersistentVolume {
	if v := s.volumes[name]; v != nil {
		return v.PersistentVolume
	}
	return nil
}

// SetVolume adds or updates a volume.
func (s *Storage) SetVolume(object *corev1.PersistentVolume) {
	s.RemoveVolume(object.Name)
	v := &volume{PersistentVolume: object, attachment: attachmentOf(object)}
	if affinity := object.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		v.nodes = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required)
	}
	s.volumes[v.Name] = v
	s.volumeIndex.put(v, v.indexKeys())
}

// RemoveVolume forgets a volume.
func (s *Storage) RemoveVolume(name string) {
	if v := s.volumes[name]; v != nil {
		delete(s.volumes, name)
		s.volumeIndex.remove(v, v.indexKeys())
	}
}

// Claim returns the version of a claim that was last set, or nil.
func (s *Storage) Claim(name types.NamespacedName) *corev1.PersistentVolumeClaim {
	return s.claims[name]
}

// SetClaim adds or updates a claim.
func (s *Storage) SetClaim(claim *corev1.PersistentVolumeClaim) {
	s.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim
}

// RemoveClaim forgets a claim.
func (s *Storage) RemoveClaim(name types.NamespacedName) { delete(s.claims, name) }

// SetClass adds or updates a StorageClass.
func (s *Storage) SetClass(class *storagev1.StorageClass) { s.classes[class.Name] = class }

// RemoveClass forgets a StorageClass.
func (s *Storage) RemoveClass(name string) { delete(s.classes, name) }

func (v *volume) reaches(n *node) bool {
	if v.nodes == nil {
		return true
	}
	matches, _ := v.nodes.Match(n.object) // a malformed term matches no node
	return matches
}

// zoneLabels are the labels that placed a volume before there was node affinity, each with its successor.
var zoneLabels = map[string]string{
	corev1.LabelTopologyZone:            corev1.LabelTopologyZone,
	corev1.LabelTopologyRegion:          corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone:   corev1.LabelTopologyZone,
	corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion,
}

// inZoneOf is true for a node that has none of the labels, as in a cluster without zones.
func (v *volume) inZoneOf(n *node) bool {
	if len(v.Labels) == 0 {
		return true
	}
	zoned, matches := false, true
	for key, successor := range zoneLabels {
		place, has := n.domain(key)
		zoned = zoned || has
		if !has {
			place, _ = n.domain(successor)
		}
		if places := v.Labels[key]; places != "" && !slices.Contains(strings.Split(places, "__"), place) {
			matches = false
		}
	}
	return matches || !zoned
}
