package scheduler

import (
	"slices"
	"time"

	"github.com/google/btree"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/setpoint/setpoint/internal/api/features"
	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A pendingPod is a Pod that the cache shows without a node. It is in the active queue, or unschedulable until the
// cluster changes, or else its binding is under way.
type pendingPod struct {
	pod *placement.Pod
	// bindingsSentTo are the nodes to which a binding was sent that has been stored or still may be. There are several
	// if a binding timed out and the retry chose another node. The Pod is assumed on each until the cache shows where
	// it is.
	bindingsSentTo []string
	// waitingOn is the node that it is assumed on while its volumes are being bound or its devices allocated.
	waitingOn string
	// heldDevices are those that it is to get on that node, and that no claimWrite gives to its claims yet.
	heldDevices []*resourcev1.AllocationResult
	// resourceClaims are the names under which it is in byResourceClaim.
	resourceClaims []types.NamespacedName
	// timer ends its wait for the binding conditions of devices. It is nil if it has never had one.
	timer *time.Timer
	// nominated is the node that keeps room for it while the victims there terminate.
	nominated string

	// diagnosis is what its status should say. It is zero unless the latest try found no node.
	diagnosis diagnosis
	// reportedOn is the version of the Pod to which a diagnosis was last written.
	reportedOn string
	// nodesToRecheck are the freed nodes for which it is in the active queue while still unschedulable.
	nodesToRecheck []string
	failures       int
}

// assumedNodes returns the nodes that the Pod is assumed on: it counts against them although the cache does not show it
// bound.
func (p *pendingPod) assumedNodes() []string {
	if p.waitingOn == "" || slices.Contains(p.bindingsSentTo, p.waitingOn) {
		return p.bindingsSentTo
	}
	return append(slices.Clip(p.bindingsSentTo), p.waitingOn)
}

// A claimIndex finds the pending Pods that use a claim.
type claimIndex map[types.NamespacedName]sets.Set[*pendingPod]

func (i claimIndex) add(claim types.NamespacedName, p *pendingPod) {
	if i[claim] == nil {
		i[claim] = sets.New[*pendingPod]()
	}
	i[claim].Insert(p)
}

func (i claimIndex) remove(claim types.NamespacedName, p *pendingPod) {
	i[claim].Delete(p)
	if len(i[claim]) == 0 {
		delete(i, claim)
	}
}

// state is all that the scheduler knows. It can be rebuilt from the API.
//
// One goroutine owns it, so it has no lock. Watch events and the results of writes reach that goroutine through the
// inbox. Between two pieces of work these invariants hold:
//   - Each Pod in active, unschedulable or a claimIndex is in pending, and dependOnOtherPods is a subset of unschedulable.
//   - A Pod is in both active and unschedulable only while it has nodesToRecheck.
//   - cluster counts each bound Pod that has not finished against its node, and each pending Pod against all its
//     assumedNodes. So a node is not overcommitted, whichever of the bindings in flight are stored.
//   - A pending Pod is nominated in cluster on the node that its field nominated names, and on no other.
//   - cluster counts as in use the devices of each claim in the cache, of each claimWrite, and all heldDevices.
type state struct {
	options Options
	updates *inbox

	cluster                  *placement.Cluster
	pending                  map[types.UID]*pendingPod
	byClaim, byResourceClaim claimIndex
	active                   *btree.BTreeG[*pendingPod]
	unschedulable            sets.Set[*pendingPod]
	// dependOnOtherPods are the unschedulable Pods that a change to a Pod on any node may help.
	dependOnOtherPods sets.Set[*pendingPod]
	claimWrites       map[types.NamespacedName]*claimWrite
	// unsent are attempts that are ready, and go before any further Pod is tried.
	unsent []*attempt

	// These record what has changed since activateAfterChanges last ran.
	freedNodes     sets.Set[string] // nodes that have more room
	changedNodes   sets.Set[string] // nodes that came, went or changed
	storageChanged bool             // a StorageClass, a CSI driver or a free volume changed
	devicesChanged bool             // devices came, went, changed or became free
}

func newState(options Options, updates *inbox) *state {
	const degree = 16
	cluster := placement.NewCluster()
	cluster.ExtendedResources = options.features.Enabled(features.DRAExtendedResource)
	return &state{
		options:           options,
		updates:           updates,
		cluster:           cluster,
		claimWrites:       map[types.NamespacedName]*claimWrite{},
		byResourceClaim:   claimIndex{},
		pending:           map[types.UID]*pendingPod{},
		byClaim:           claimIndex{},
		active:            btree.NewG(degree, queueLess),
		unschedulable:     sets.New[*pendingPod](),
		dependOnOtherPods: sets.New[*pendingPod](),
		freedNodes:        sets.New[string](),
		changedNodes:      sets.New[string](),
	}
}

func (s *state) addPending(pod *placement.Pod) {
	p := &pendingPod{pod: pod}
	s.pending[pod.UID] = p
	for _, claim := range pod.Claims {
		s.byClaim.add(claim, p)
	}
	s.indexResourceClaims(p, pod.Pod)
	s.nominate(p, pod.Status.NominatedNodeName)
	s.active.ReplaceOrInsert(p)
}

// removePending forgets a pending Pod, with its nomination and its assumptions, except for the one on the node that it
// is now bound to.
func (s *state) removePending(p *pendingPod, boundTo string) {
	for _, node := range p.assumedNodes() {
		if node != boundTo {
			s.release(p.pod.UID, node)
		}
	}
	s.nominate(p, "")
	for _, claim := range p.pod.Claims {
		s.byClaim.remove(claim, p)
	}
	s.indexResourceClaims(p, nil)
	s.holdDevices(p, nil)
	s.wakeAt(p, time.Time{})
	delete(s.pending, p.pod.UID)
	s.active.Delete(p)
	s.removeUnschedulable(p)
}

// place counts a Pod against a node, and activates the Pods that this may help.
func (s *state) place(pod *placement.Pod, node string) {
	earlier := s.cluster.Placed(pod.UID, node)
	s.cluster.Place(pod, node)
	if earlier != nil {
		if earlier.SameLabelsAndRequests(pod) {
			return
		}
		s.departed(earlier, node)
	}
	for p := range s.dependOnOtherPods {
		if s.cluster.HelpedByArrival(p.pod, pod) {
			s.activate(p)
		}
	}
}

func (s *state) release(uid types.UID, node string) {
	if pod := s.cluster.Release(uid, node); pod != nil {
		s.departed(pod, node)
	}
}

func (s *state) departed(pod *placement.Pod, node string) {
	s.freedNodes.Insert(node)
	for p := range s.dependOnOtherPods {
		if s.cluster.HelpedByDeparture(p.pod, pod) {
			s.activate(p)
		}
	}
}

// assumeWhileWaiting moves the assumption that a Pod keeps while it waits for volumes or devices. For "" it ends it.
func (s *state) assumeWhileWaiting(p *pendingPod, node string) {
	if p.waitingOn != "" && p.waitingOn != node && !slices.Contains(p.bindingsSentTo, p.waitingOn) {
		s.release(p.pod.UID, p.waitingOn)
	}
	p.waitingOn = node
	if node != "" {
		s.place(p.pod, node)
	}
}

// nominate moves a Pod's nomination. For "" it withdraws it.
func (s *state) nominate(p *pendingPod, node string) {
	if p.nominated != "" && p.nominated != node {
		s.cluster.RemoveNomination(p.pod.UID, p.nominated)
		s.freedNodes.Insert(p.nominated)
	}
	p.nominated = node
	if node != "" {
		s.cluster.Nominate(p.pod, node)
	}
}

// activateLowerNominated activates the Pods of a lower priority that are nominated for a node, since the Pod by may
// have taken their room.
func (s *state) activateLowerNominated(node string, by *pendingPod) {
	for _, uid := range s.cluster.NominatedPods(node) {
		if p := s.pending[uid]; schedulinghelper.PodPriority(p.pod.Pod) < schedulinghelper.PodPriority(by.pod.Pod) {
			s.activate(p)
		}
	}
}
