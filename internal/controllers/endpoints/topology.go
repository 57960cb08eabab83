package endpoints

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/control"
	"github.com/setpoint/setpoint/internal/controllers/shared/kinds"
)

// Under the topology mode Auto, each zone's clients are given a share of the endpoints that is in proportion to the
// zone's CPUs, which stand for its traffic. If that cannot be done, there are no hints, and all clients use all endpoints.

// maxOverload is how much more than its even part of the traffic an endpoint may be expected to take.
const maxOverload = 0.2

// wantsAutomaticHints reads the annotations that take precedence over trafficDistribution.
func wantsAutomaticHints(svc *corev1.Service) bool {
	return strings.EqualFold(cmp.Or(svc.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints],
		svc.Annotations[corev1.AnnotationTopologyMode]), "auto")
}

// nodeCapacity is what a node adds to its zone.
type nodeCapacity struct {
	counts   bool
	zone     string
	milliCPU int64
}

func capacityOf(node *corev1.Node) nodeCapacity {
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	controlPlane := metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/control-plane") ||
		metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/master")
	return nodeCapacity{ready && !controlPlane, node.Labels[corev1.LabelTopologyZone], node.Status.Allocatable.Cpu().MilliValue()}
}

var nodeCapacities = kinds.Nodes.Only(func(old, cur *corev1.Node) bool { return capacityOf(old) != capacityOf(cur) })

// A refusal says why there are no hints, in the words of upstream's event.
type refusal string

func (r refusal) Error() string { return string(r) }

// zoneShares returns each zone's part of the cluster's CPUs.
func zoneShares(nodes []*corev1.Node) (map[string]float64, error) {
	shares, total := map[string]float64{}, 0.0
	for _, node := range nodes {
		switch c := capacityOf(node); {
		case !c.counts:
		case c.zone == "" || c.milliCPU == 0:
			return nil, refusal("Insufficient Node information: allocatable CPU or zone not specified on one or more nodes")
		default:
			shares[c.zone] += float64(c.milliCPU)
			total += float64(c.milliCPU)
		}
	}
	if len(shares) < 2 {
		return nil, refusal("Nodes only ready in one zone")
	}
	for zone := range shares {
		shares[zone] /= total
	}
	return shares, nil
}

// A zonedEndpoint is a ready endpoint, with the zone that it is in and the one that its stored hint names, if any.
type zonedEndpoint struct {
	group        *group
	key          endpointKey
	zone, stored string
}

// addAutomaticHints sets the hints of the wanted endpoints, and returns the events about that.
func (s *sliceSet) addAutomaticHints(v control.View, family discoveryv1.AddressType) []control.Event {
	endpoints := s.readyEndpoints(v, family)
	shares, err := zoneShares(nodeCapacities.List(v, "", labels.Everything()))
	var zones []string
	if err == nil {
		zones, err = assignZones(endpoints, shares)
	}
	if err != nil {
		return []control.Event{control.Warning("TopologyAwareHintsDisabled", fmt.Sprintf("%v, addressType: %s", err, family))}
	}
	for i, e := range endpoints {
		hinted := e.group.wanted[e.key]
		hinted.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zones[i]}}}
		e.group.wanted[e.key] = hinted
	}
	if slices.ContainsFunc(endpoints, func(e zonedEndpoint) bool { return e.stored != "" }) {
		return nil
	}
	return []control.Event{
		control.Normal("TopologyAwareHintsEnabled", "Topology Aware Hints has been enabled, addressType: "+string(family)),
	}
}

func (s *sliceSet) readyEndpoints(v control.View, family discoveryv1.AddressType) (ready []zonedEndpoint) {
	stored := map[endpointKey]string{}
	for _, slice := range s.stored(v) {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Hints != nil && len(endpoint.Hints.ForZones) == 1 {
				stored[keyOf(endpoint)] = endpoint.Hints.ForZones[0].Name
			}
		}
	}
	for _, g := range s.groups {
		for _, key := range g.order {
			if endpoint := g.wanted[key]; g.family == family && *endpoint.Conditions.Ready {
				ready = append(ready, zonedEndpoint{g, key, ptr.Deref(endpoint.Zone, ""), stored[key]})
			}
		}
	}
	return ready
}

// A quota is how many endpoints a zone's clients must have, and how many they would have ideally.
type quota struct {
	least int
	ideal float64
}

// assignZones returns the zone that each endpoint is to serve. Stored hints stay for as long as they overload no zone,
// since a change is sent to every node.
func assignZones(endpoints []zonedEndpoint, shares map[string]float64) ([]string, error) {
	quotas, err := quotasFor(len(endpoints), shares)
	if err != nil {
		return nil, err
	}
	own, stored := make([]string, len(endpoints)), make([]string, len(endpoints))
	usable := true
	for i, e := range endpoints {
		if e.zone == "" {
			return nil, refusal("One or more endpoints do not have a zone specified")
		}
		own[i], stored[i] = e.zone, e.stored
		usable = usable && (e.stored == e.zone || shares[e.stored] > 0)
	}
	if usable && overloaded(countByZone(stored), quotas) == "" {
		return stored, nil
	}
	for counts := countByZone(own); ; {
		from, to, worthwhile := nextMove(counts, quotas)
		if !worthwhile {
			return own, nil
		}
		moved := -1
		for i, e := range endpoints {
			if own[i] == from && (moved < 0 || e.stored == to) {
				moved = i
			}
		}
		own[moved], counts[from], counts[to] = to, counts[from]-1, counts[to]+1
	}
}

func quotasFor(endpoints int, shares map[string]float64) (map[string]quota, error) {
	sizes := fmt.Sprintf("(%d endpoints, %d zones)", endpoints, len(shares))
	if endpoints < len(shares) {
		return nil, refusal("Insufficient number of endpoints " + sizes)
	}
	quotas, needed := map[string]quota{}, 0
	for zone, share := range shares {
		ideal := share * float64(endpoints)
		least := int(math.Ceil(ideal * (1 / (1 + maxOverload))))
		quotas[zone], needed = quota{least, max(ideal, float64(least))}, needed+least
	}
	if needed > endpoints {
		return nil, refusal(
			"Unable to allocate minimum required endpoints to each zone without exceeding overload threshold " + sizes)
	}
	return quotas, nil
}

func countByZone(zones []string) map[string]int {
	counts := map[string]int{}
	for _, zone := range zones {
		counts[zone]++
	}
	return counts
}

// overloaded returns the first zone that has too few endpoints, or "".
func overloaded(counts map[string]int, quotas map[string]quota) string {
	for _, zone := range slices.Sorted(maps.Keys(quotas)) {
		if counts[zone] < quotas[zone].least {
			return zone
		}
	}
	return ""
}

// nextMove names the zone that can best spare an endpoint, and the one that needs it most. A move sends traffic across
// zones, so it must either end an overload or bring both zones clearly nearer to their ideal.
func nextMove(counts map[string]int, quotas map[string]quota) (from, to string, worthwhile bool) {
	surplus := func(zone string) float64 { return float64(counts[zone]) - quotas[zone].ideal }
	bySurplus := func(a, b string) int { return cmp.Compare(surplus(a), surplus(b)) }
	donors := slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(zone string) bool { return counts[zone] <= quotas[zone].least })
	if len(donors) == 0 {
		return "", "", false
	}
	from = slices.MaxFunc(donors, bySurplus)
	if to = overloaded(counts, quotas); to != "" {
		return from, to, true
	}
	to = slices.MinFunc(slices.Sorted(maps.Keys(quotas)), bySurplus)
	spare, lacking := surplus(from), -surplus(to)
	return from, to, min(spare, lacking) >= 0.5 && max(spare, lacking) >= 1
}
