package scheduler

import (
	"slices"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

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
	// volumeNode is the node that it is assumed on while its volumes are being bound.
	volumeNode string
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
	if p.volumeNode == "" || slices.Contains(p.bindingsSentTo, p.volumeNode) {
		return p.bindingsSentTo
	}
	return append(slices.Clip(p.bindingsSentTo), p.volumeNode)
}

// state is all that the scheduler knows. It can be rebuilt from the API.
//
// One goroutine owns it, so it has no lock. Watch events and the results of writes reach that goroutine through the
// inbox. Between two pieces of work these invariants hold:
//   - Each Pod in active, unschedulable or byClaim is in pending, and dependOnOtherPods is a subset of unschedulable.
//   - A Pod is in both active and unschedulable only while it has nodesToRecheck.
//   - cluster counts each bound Pod that has not finished against its node, and each pending Pod against all its
//     assumedNodes. So a node is not overcommitted, whichever of the bindings in flight are stored.
//   - A pending Pod is nominated in cluster on the node that its field nominated names, and on no other.
type state struct {
	cluster       *placement.Cluster
	pending       map[types.UID]*pendingPod
	byClaim       map[types.NamespacedName]sets.Set[*pendingPod]
	active        *btree.BTreeG[*pendingPod]
	unschedulable sets.Set[*pendingPod]
	// dependOnOtherPods are the unschedulable Pods that a change to a Pod on any node may help.
	dependOnOtherPods sets.Set[*pendingPod]

	// These record what has changed since activateAfterChanges last ran.
	freedNodes     sets.Set[string] // nodes that have more room
	changedNodes   sets.Set[string] // nodes that came, went or changed
	storageChanged bool             // a StorageClass, a CSI driver or a free volume changed
}

func newState() *state {
	const degree = 16
	return &state{
		cluster:           placement.NewCluster(),
		pending:           map[types.UID]*pendingPod{},
		byClaim:           map[types.NamespacedName]sets.Set[*pendingPod]{},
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
		if s.byClaim[claim] == nil {
			s.byClaim[claim] = sets.New[*pendingPod]()
		}
		s.byClaim[claim].Insert(p)
	}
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
		s.byClaim[claim].Delete(p)
		if len(s.byClaim[claim]) == 0 {
			delete(s.byClaim, claim)
		}
	}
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

// assumeForVolumes moves the assumption that a Pod keeps while it waits for its volumes. For "" it ends it.
func (s *state) assumeForVolumes(p *pendingPod, node string) {
	if p.volumeNode != "" && p.volumeNode != node && !slices.Contains(p.bindingsSentTo, p.volumeNode) {
		s.release(p.pod.UID, p.volumeNode)
	}
	p.volumeNode = node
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
