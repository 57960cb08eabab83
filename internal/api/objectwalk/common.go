package objectwalk

import (
	"maps"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Common has the lists of resources that were settled last. Even the shortest takes as much memory as a
// container, and a Pod repeats its requests in its status, where no earlier version has them.
type Common struct {
	mu     sync.Mutex
	latest [16]corev1.ResourceList
	next   int
}

// share replaces a settled list with an identical one, or else offers it to others from now on.
func (c *Common) share(list reflect.Value) {
	if c == nil {
		return
	}
	amounts := as[corev1.ResourceList](list)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, known := range c.latest {
		if maps.EqualFunc(amounts, known, bySpelling.equalQuantities) {
			list.Set(reflect.ValueOf(known))
			return
		}
	}
	c.latest[c.next], c.next = amounts, (c.next+1)%len(c.latest)
}
