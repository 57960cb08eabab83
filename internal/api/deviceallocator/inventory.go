// Package deviceallocator finds devices for ResourceClaims, with the allocator of k8s.io/dynamic-resource-allocation.
// The scheduler allocates with it, and `setpoint why` asks it which request cannot be met.
package deviceallocator

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"github.com/setpoint/setpoint/internal/api/devicestate"
)

// An Inventory is a model of the cluster's devices, and of which are in use. It is not safe for concurrent use.
type Inventory struct {
	classes classLister
	slices  map[string]*resourcev1.ResourceSlice
	rules   map[string]*resourcev1.DeviceTaintRule
	// tainted are the slices in the order of their names, with the taints of the rules. A change to either clears it.
	tainted []*resourcev1.ResourceSlice
	// These are made together with tainted: the slices by their nodeName, and the devices that also use up a node's CPU
	// or memory.
	local         map[string][]*resourcev1.ResourceSlice
	unaccountable sets.Set[structured.DeviceID]

	inUse structured.AllocatedState
	// These count the allocations behind each entry of inUse. An assumed and a stored one can name the same device.
	exclusiveUses map[structured.DeviceID]int
	sharedUses    map[structured.SharedDeviceID]int

	// selectors is nil until the first search, since setting up CEL is costly.
	selectors *cel.Cache
}

// NewInventory returns an Inventory without devices.
func NewInventory() *Inventory {
	return &Inventory{
		classes: classLister{}, slices: map[string]*resourcev1.ResourceSlice{},
		rules:         map[string]*resourcev1.DeviceTaintRule{},
		exclusiveUses: map[structured.DeviceID]int{}, sharedUses: map[structured.SharedDeviceID]int{},
		inUse: structured.AllocatedState{
			AllocatedDevices:         sets.New[structured.DeviceID](),
			AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
			AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
		},
	}
}

// SetClass adds or updates a DeviceClass. For nil it removes the one of that name.
func (i *Inventory) SetClass(name string, class *resourcev1.DeviceClass) { set(i.classes, name, class) }

// SetSlice adds or updates a ResourceSlice. For nil it removes the one of that name.
func (i *Inventory) SetSlice(name string, slice *resourcev1.ResourceSlice) {
	set(i.slices, name, slice)
	i.tainted = nil
}

// SetRule adds or updates a DeviceTaintRule. For nil it removes the one of that name.
func (i *Inventory) SetRule(name string, rule *resourcev1.DeviceTaintRule) {
	set(i.rules, name, rule)
	i.tainted = nil
}

func set[T any](objects map[string]*T, name string, obj *T) {
	if obj == nil {
		delete(objects, name)
	} else {
		objects[name] = obj
	}
}

// HasClass reports whether a DeviceClass exists.
func (i *Inventory) HasClass(name string) bool { return i.classes[name] != nil }

// HasClasses reports whether any does. Without one no claim can be allocated.
func (i *Inventory) HasClasses() bool { return len(i.classes) > 0 }

// ClassFor returns the DeviceClass that provides an extended resource, or "". Of several that name it, the newest wins.
func (i *Inventory) ClassFor(resource corev1.ResourceName) string {
	if name, implicit := strings.CutPrefix(string(resource), resourcev1.ResourceDeviceClassPrefix); implicit && i.HasClass(name) {
		return name
	}
	var best *resourcev1.DeviceClass
	for _, class := range i.classes {
		if ptr.Deref(class.Spec.ExtendedResourceName, "") == string(resource) && (best == nil ||
			cmp.Or(best.CreationTimestamp.Compare(class.CreationTimestamp.Time), cmp.Compare(class.Name, best.Name)) < 0) {
			best = class
		}
	}
	if best == nil {
		return ""
	}
	return best.Name
}

// Occupy counts the devices of an allocation, which may be nil, as in use.
func (i *Inventory) Occupy(allocation *resourcev1.AllocationResult) { i.count(allocation, 1) }

// Vacate undoes Occupy.
func (i *Inventory) Vacate(allocation *resourcev1.AllocationResult) { i.count(allocation, -1) }

func (i *Inventory) count(allocation *resourcev1.AllocationResult, delta int) {
	if allocation == nil {
		return
	}
	for _, result := range allocation.Devices.Results {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		switch {
		case ptr.Deref(result.AdminAccess, false): // it takes the device from nobody
		case result.ShareID == nil:
			countUse(i.exclusiveUses, i.inUse.AllocatedDevices, id, delta)
		default:
			countUse(i.sharedUses, i.inUse.AllocatedSharedDeviceIDs, structured.MakeSharedDeviceID(id, result.ShareID), delta)
			if consumed := structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity); delta < 0 {
				i.inUse.AggregatedCapacity.Remove(consumed)
			} else {
				i.inUse.AggregatedCapacity.Insert(consumed)
			}
		}
	}
}

func countUse[ID comparable](uses map[ID]int, used sets.Set[ID], id ID, delta int) {
	uses[id] += delta
	if uses[id] > 0 {
		used.Insert(id)
		return
	}
	delete(uses, id)
	used.Delete(id)
}

// derive brings tainted, local and unaccountable up to date.
func (i *Inventory) derive() {
	if i.tainted != nil {
		return
	}
	i.local, i.unaccountable = map[string][]*resourcev1.ResourceSlice{}, sets.New[structured.DeviceID]()
	for _, name := range slices.Sorted(maps.Keys(i.slices)) {
		slice := i.slices[name]
		i.tainted = append(i.tainted, i.withRules(slice))
		if node := slice.Spec.NodeName; node != nil {
			i.local[*node] = append(i.local[*node], slice)
		}
		for at := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[at]; len(device.NodeAllocatableResources) > 0 {
				i.unaccountable.Insert(structured.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, device.Name))
			}
		}
	}
}

// withRules copies a slice only if a rule taints one of its devices.
func (i *Inventory) withRules(slice *resourcev1.ResourceSlice) *resourcev1.ResourceSlice {
	tainted := slice
	for _, rule := range i.rules {
		for at := range slice.Spec.Devices {
			if !devicestate.Selects(rule, slice.Spec.Driver, slice.Spec.Pool.Name, slice.Spec.Devices[at].Name) {
				continue
			}
			if tainted == slice {
				tainted = slice.DeepCopy()
			}
			tainted.Spec.Devices[at].Taints = append(tainted.Spec.Devices[at].Taints, rule.Spec.Taint)
		}
	}
	return tainted
}

// A classLister has the DeviceClasses by name, in the form that the library reads them.
type classLister map[string]*resourcev1.DeviceClass

func (c classLister) List() ([]*resourcev1.DeviceClass, error) {
	return slices.Collect(maps.Values(c)), nil
}

func (c classLister) Get(name string) (*resourcev1.DeviceClass, error) {
	if c[name] == nil {
		return nil, apierrors.NewNotFound(resourcev1.Resource("deviceclasses"), name)
	}
	return c[name], nil
}
