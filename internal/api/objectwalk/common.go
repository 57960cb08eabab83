package objectwalk

import (
	"maps"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Common remembers the latest ResourceLists that Share has seen, so that equal ones are held once. Even the shortest
// takes as much memory as a container, and a Pod repeats its requests in its status, where no earlier version has
// them. It is safe for concurrent use.
type Common struct {
	mu     sync.Mutex
	latest [16]corev1.ResourceList
	next   int
}

// share replaces a list in stored form with an identical known one, or else remembers it.
func (c *Common) share(list reflect.Value) {
	if c == nil {
		return
	}
	amounts := as[corev1.ResourceList](list)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, known := range c.latest {
		if maps.EqualFunc(amounts, known, byString.equalQuantities) {
			list.Set(reflect.ValueOf(known))
			return
		}
	}
	c.latest[c.next], c.next = amounts, (c.next+1)%len(c.latest)
}
