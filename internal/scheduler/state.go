package scheduler

import (
	"cmp"
	"slices"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/setpoint/setpoint/internal/scheduler/placement"
)

// A candidate is a Pod that the cache shows without a node. It is due for a try, or stuck until the
// cluster changes, or else its binding is under way.
type candidate struct {
	pod *placement.Pod
	// sentTo are the nodes to which a binding was sent that has landed or still may.
	// The Pod counts against each until the cache shows where it is.
	sentTo []string
	// held is the node that it counts against while its volumes are being bound.
	held string
	// nominated is the node that keeps room for it while Pods there make way.
	nominated string

	// verdict is what its status should say. It is zero unless the latest try found no node.
	verdict verdict
	// reportedOn is the version of the Pod to which a verdict was last written.
	reportedOn string
	// vacancies are the nodes for whose sake it is due while still stuck.
	vacancies []string
	failures  int
}

// seats returns the nodes that the Pod counts against.
func (c *candidate) seats() []string {
	if c.held == "" || slices.Contains(c.sentTo, c.held) {
		return c.sentTo
	}
	return append(slices.Clip(c.sentTo), c.held)
}

// state is all that the scheduler knows. It can be rebuilt from the API.
type state struct {
	cluster    *placement.Cluster
	candidates map[types.UID]*candidate
	byClaim    map[types.NamespacedName]sets.Set[*candidate]
	due        *btree.BTreeG[*candidate]
	stuck      sets.Set[*candidate]
	// awaitingNeighbours are the stuck ones that a Pod on any node may help.
	awaitingNeighbours sets.Set[*candidate]

	// What has happened since the stuck Pods were last looked at:
	vacated        sets.Set[string] // nodes that have more room
	altered        sets.Set[string] // nodes that came, went or changed
	storageAltered bool             // a class, a driver or a free volume did
}

func newState() *state {
	const degree = 16
	return &state{
		cluster:            placement.NewCluster(),
		candidates:         map[types.UID]*candidate{},
		byClaim:            map[types.NamespacedName]sets.Set[*candidate]{},
		due:                btree.NewG(degree, goesFirst),
		stuck:              sets.New[*candidate](),
		awaitingNeighbours: sets.New[*candidate](),
		vacated:            sets.New[string](),
		altered:            sets.New[string](),
	}
}

// goesFirst orders by priority and then by age. It reads only fields that never change.
func goesFirst(a, b *candidate) bool {
	return cmp.Or(
		cmp.Compare(schedulinghelper.PodPriority(b.pod.Pod), schedulinghelper.PodPriority(a.pod.Pod)),
		a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time),
		cmp.Compare(a.pod.Name, b.pod.Name),
		cmp.Compare(a.pod.UID, b.pod.UID),
	) < 0
}

func (s *state) admit(pod *placement.Pod) {
	c := &candidate{pod: pod}
	s.candidates[pod.UID] = c
	for _, claim := range pod.Claims {
		if s.byClaim[claim] == nil {
			s.byClaim[claim] = sets.New[*candidate]()
		}
		s.byClaim[claim].Insert(c)
	}
	s.nominate(c, pod.Status.NominatedNodeName)
	s.due.ReplaceOrInsert(c)
}

// dismiss ends a candidacy, and frees all that was kept for it but on the node that the Pod now has.
func (s *state) dismiss(c *candidate, boundTo string) {
	for _, node := range c.seats() {
		if node != boundTo {
			s.release(c.pod.UID, node)
		}
	}
	s.nominate(c, "")
	for _, claim := range c.pod.Claims {
		if s.byClaim[claim].Delete(c); len(s.byClaim[claim]) == 0 {
			delete(s.byClaim, claim)
		}
	}
	delete(s.candidates, c.pod.UID)
	s.due.Delete(c)
	s.unstick(c)
}

// place counts a Pod against a node, and wakes those who may gain by that.
func (s *state) place(pod *placement.Pod, node string) {
	earlier := s.cluster.Placed(pod.UID, node)
	s.cluster.Place(pod, node)
	if earlier != nil {
		if earlier.Resembles(pod) {
			return
		}
		s.departed(earlier, node)
	}
	for c := range s.awaitingNeighbours {
		if s.cluster.HelpedByArrival(c.pod, pod) {
			s.wake(c)
		}
	}
}

func (s *state) release(uid types.UID, node string) {
	if pod := s.cluster.Release(uid, node); pod != nil {
		s.departed(pod, node)
	}
}

func (s *state) departed(pod *placement.Pod, node string) {
	s.vacated.Insert(node)
	for c := range s.awaitingNeighbours {
		if s.cluster.HelpedByDeparture(c.pod, pod) {
			s.wake(c)
		}
	}
}

// hold moves the room that a Pod keeps while it waits for its volumes. For "" it gives that up.
func (s *state) hold(c *candidate, node string) {
	if c.held != "" && c.held != node && !slices.Contains(c.sentTo, c.held) {
		s.release(c.pod.UID, c.held)
	}
	if c.held = node; node != "" {
		s.place(c.pod, node)
	}
}

// nominate moves a Pod's nomination. For "" it withdraws it.
func (s *state) nominate(c *candidate, node string) {
	if c.nominated != "" && c.nominated != node {
		s.cluster.Withdraw(c.pod.UID, c.nominated)
		s.vacated.Insert(c.nominated)
	}
	if c.nominated = node; node != "" {
		s.cluster.Nominate(c.pod, node)
	}
}

// displaceNominees has the Pods that count on a node think again, now that another takes room there.
func (s *state) displaceNominees(node string, by *candidate) {
	for _, uid := range s.cluster.Nominees(node) {
		if c := s.candidates[uid]; schedulinghelper.PodPriority(c.pod.Pod) < schedulinghelper.PodPriority(by.pod.Pod) {
			s.wake(c)
		}
	}
}

func (s *state) unstick(c *candidate) {
	s.stuck.Delete(c)
	s.awaitingNeighbours.Delete(c)
	c.vacancies = nil
}

// wake makes a stuck Pod due.
func (s *state) wake(c *candidate) {
	if s.stuck.Has(c) {
		s.unstick(c)
		s.due.ReplaceOrInsert(c)
	}
}

// wakeHelped looks at the stuck Pods once for all that has happened. A change to a node wakes even
// those that it does not let fit, because their reason may now be another.
func (s *state) wakeHelped() {
	if len(s.vacated)+len(s.altered) == 0 && !s.storageAltered {
		return
	}
	for c := range s.stuck {
		if s.storageAltered && len(c.pod.Claims) > 0 || s.concernedByNodes(c) {
			s.wake(c)
		} else {
			s.offerVacancies(c)
		}
	}
	s.vacated, s.altered, s.storageAltered = sets.New[string](), sets.New[string](), false
}

func (s *state) concernedByNodes(c *candidate) bool {
	pinnedTo := c.pod.PinnedTo()
	if pinnedTo == nil || s.awaitingNeighbours.Has(c) {
		return len(s.altered) > 0
	}
	return s.altered.HasAny(pinnedTo...)
}

// fewVacancies is how many are worth checking one by one, in place of a search.
const fewVacancies = 8

// offerVacancies puts a Pod in line, but leaves it stuck: when thousands wait for the room of one
// Pod, all but the first find it taken, and are spared a search.
func (s *state) offerVacancies(c *candidate) {
	for node := range s.vacated {
		switch {
		case c.held != "":
			return
		// A nomination may have become pointless, and a Pod's own seats would hide a vacancy from it.
		case node == c.nominated || len(c.sentTo) > 0 || len(c.vacancies) == fewVacancies:
			s.wake(c)
			return
		case s.cluster.MayFit(c.pod, node):
			c.vacancies = append(c.vacancies, node)
			s.due.ReplaceOrInsert(c)
		}
	}
}

// nextDue returns nil when no Pod is worth a try.
func (s *state) nextDue() *candidate {
	s.wakeHelped()
	for s.due.Len() > 0 {
		c, _ := s.due.DeleteMin()
		if !s.stuck.Has(c) || slices.ContainsFunc(c.vacancies, func(node string) bool { return s.cluster.MayFit(c.pod, node) }) {
			s.unstick(c)
			return c
		}
		c.vacancies = nil
	}
	return nil
}
