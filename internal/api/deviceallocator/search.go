package deviceallocator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"

	"github.com/setpoint/setpoint/internal/api/quantity/quantitycel"
)

// DefaultTimeout is upstream's default filterTimeout.
const DefaultTimeout = 10 * time.Second

// The allocator backtracks, so a claim for one device more than a node has free takes a number of steps that is
// exponential in the devices. All other Pods wait meanwhile. So a search may take sharedSteps, and stepsPerNode more
// for each node, which leaves something for the nodes that come after a hard one.
const (
	sharedSteps  = 100_000
	stepsPerNode = 1000
)

// allFeatures can be used on any cluster, since a server drops the fields of a feature that is off.
var allFeatures = structured.Features{
	AdminAccess: true, CompatibilityGroups: true, ConsumableCapacity: true, DerivedAttributes: true,
	DeviceBindingAndStatus: true, DeviceTaints: true, FractionalCapacityRange: true, ListTypeAttributes: true,
	OptionalNodeOperations: true, PartitionableDevices: true, PrioritizedList: true,
}

// A NodeError says why claims cannot be allocated on one node. Another node may do. It is in upstream's words.
type NodeError string

func (e NodeError) Error() string { return string(e) }

// The reasons for which a node will not do, apart from an invalid pool.
const (
	ErrNoDevices NodeError = "cannot allocate all claims"
	ErrTimedOut  NodeError = "timed out trying to allocate devices"

	errNodeAllocatable NodeError = "node(s) had devices with nodeAllocatableResources, " +
		"which Setpoint's scheduler does not support"
)

// A Search allocates for one Pod, on one node after another. The Inventory must not change while it is in use.
type Search struct {
	allocator structured.Allocator
	err       error
	deadline  time.Time // zero for none
	steps     int

	unaccountable sets.Set[structured.DeviceID]
}

// NewSearch starts a search that gives up after the timeout, or for 0 only when it has run out of steps.
func (i *Inventory) NewSearch(timeout time.Duration) *Search {
	i.derive()
	s := &Search{steps: sharedSteps, unaccountable: i.unaccountable}
	s.allocator, s.err = structured.NewAllocator(context.Background(), allFeatures, i.inUse, i.classes, i.tainted, i.compiler())
	if timeout > 0 {
		s.deadline = time.Now().Add(timeout)
	}
	return s
}

func (i *Inventory) compiler() *cel.Cache {
	if i.selectors == nil {
		const size = 100
		quantitycel.Limit()
		i.selectors = cel.NewCache(size, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	}
	return i.selectors
}

// Allocate returns an allocation for each claim. An error other than a NodeError is a fault of the claims or of their
// classes, such as a selector that cannot be evaluated.
func (s *Search) Allocate(node *corev1.Node, claims []*resourcev1.ResourceClaim) ([]resourcev1.AllocationResult, error) {
	if s.err != nil {
		return nil, s.err
	}
	ctx, cancel := context.WithCancel(logr.NewContext(context.Background(), logr.Discard()))
	defer cancel()
	if !s.deadline.IsZero() {
		var stop context.CancelFunc
		ctx, stop = context.WithDeadline(ctx, s.deadline)
		defer stop()
	}
	s.steps = max(s.steps, 0) + stepsPerNode
	allocations, err := s.allocator.Allocate(stepLimit{ctx, &s.steps, cancel}, node, claims)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ErrTimedOut
	case errors.Is(err, structured.ErrFailedAllocationOnNode):
		return nil, NodeError(err.Error())
	case err != nil:
		return nil, fmt.Errorf("cannot allocate devices: %w", err)
	case len(allocations) < len(claims):
		return nil, ErrNoDevices
	case slices.ContainsFunc(allocations, s.hasUnaccountable):
		return nil, errNodeAllocatable
	}
	return allocations, nil
}

func (s *Search) hasUnaccountable(allocation resourcev1.AllocationResult) bool {
	return slices.ContainsFunc(allocation.Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool {
		return s.unaccountable.Has(structured.MakeDeviceID(r.Driver, r.Pool, r.Device))
	})
}

// A stepLimit ends its context once Err has been called so many times. The allocator calls Err at each step, and
// offers no other way to count them.
type stepLimit struct {
	context.Context
	left   *int
	cancel context.CancelFunc
}

func (l stepLimit) Err() error {
	*l.left--
	if *l.left < 0 {
		l.cancel()
	}
	return l.Context.Err()
}
