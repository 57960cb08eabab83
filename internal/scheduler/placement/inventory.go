package placement

import (
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/deviceallocator"
	"github.com/setpoint/setpoint/internal/api/devicestate"
)

// Devices is a model of the cluster's ResourceClaims and of the devices that they can get.
type Devices struct {
	// ExtendedResources lets devices provide the extended resources that a DeviceClass stands for.
	ExtendedResources bool

	inventory      *deviceallocator.Inventory
	resourceClaims map[types.NamespacedName]*resourcev1.ResourceClaim
	// extendedClaims are those that were made for extended resources, by the UID of their Pod.
	extendedClaims map[types.UID]*resourcev1.ResourceClaim
}

func newDevices() Devices {
	return Devices{
		ExtendedResources: true, inventory: deviceallocator.NewInventory(),
		resourceClaims: map[types.NamespacedName]*resourcev1.ResourceClaim{},
		extendedClaims: map[types.UID]*resourcev1.ResourceClaim{},
	}
}

// Inventory has the classes, slices and taint rules, which the caller keeps up to date. The devices of the claims that
// were set are in use in it, and the caller may occupy more.
func (d *Devices) Inventory() *deviceallocator.Inventory { return d.inventory }

// ResourceClaim returns the version of a claim that was last set, or nil.
func (d *Devices) ResourceClaim(name types.NamespacedName) *resourcev1.ResourceClaim {
	return d.resourceClaims[name]
}

// ExtendedClaim returns the claim that was made for a Pod's extended resources, or nil.
func (d *Devices) ExtendedClaim(pod *corev1.Pod) *resourcev1.ResourceClaim {
	if claim := d.extendedClaims[pod.UID]; claim != nil && claim.Namespace == pod.Namespace {
		return claim
	}
	return nil
}

// SetResourceClaim adds or updates a claim. For nil it removes the one of that name.
func (d *Devices) SetResourceClaim(name types.NamespacedName, claim *resourcev1.ResourceClaim) {
	if old := d.resourceClaims[name]; old != nil {
		d.inventory.Vacate(old.Status.Allocation)
		delete(d.resourceClaims, name)
		if owner := devicestate.OwningPod(old); owner != nil && d.extendedClaims[owner.UID] == old {
			delete(d.extendedClaims, owner.UID)
		}
	}
	if claim != nil {
		d.inventory.Occupy(claim.Status.Allocation)
		d.resourceClaims[name] = claim
		if devicestate.IsExtendedClaim(claim) {
			d.extendedClaims[devicestate.OwningPod(claim).UID] = claim
		}
	}
}
