package overload

import (
	"sync"

	"k8s.io/apiserver/pkg/authentication/user"
)

// A streamCounter limits the long-running requests of each user, and of all service accounts of a namespace together.
// There is no limit on the total, so nobody's streams can keep another's out. Its mu guards both maps.
type streamCounter struct {
	mu              sync.Mutex
	byUser, byGroup map[string]int
}

func newStreamCounter() *streamCounter {
	return &streamCounter{byUser: map[string]int{}, byGroup: map[string]int{}}
}

func (s *streamCounter) open(c client, weight int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.admin && (s.byUser[c.name]+weight > streamsPerUser || s.byGroup[c.group]+weight > streamsPerNamespace) {
		return false
	}
	s.add(c, weight)
	return true
}

func (s *streamCounter) close(c client, weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(c, -weight)
}

func (s *streamCounter) add(c client, weight int) {
	addCount(s.byUser, c.name, weight)
	if c.group != "" && c.group != user.NodesGroup { // the nodes' watches grow with the cluster
		addCount(s.byGroup, c.group, weight)
	}
}
