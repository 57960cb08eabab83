// Package allocator hands out values that no two objects may share, such as cluster IPs or node ports.
//
// The stored objects are the only record of who holds what. A Pool remembers who took each value
// last, and asks whether that object still holds it. So nothing has to be given back, and no crash,
// failed write or delayed delete can leave a value lost or given out twice.
package allocator

import (
	"math/rand/v2"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// A Pool knows which values are taken, in whichever range. Its exported fields must not change once it is in use.
//
// Its mu guards holders. A value is taken while a write has claimed it, and afterwards for as long as Holds says so.
// Holds and Barred are called under mu and read the store, so a Pool must not be used from inside a commit.
type Pool[V comparable] struct {
	// Holds reports whether the stored object of that name has the value.
	Holds func(owner types.NamespacedName, value V) bool
	// Barred optionally keeps back a value that no object holds.
	Barred func(value V) bool

	mu      sync.Mutex
	holders map[V]holder
}

// A Range is values from which to pick.
type Range[V comparable] struct {
	Size int
	// Static is how many of the first values are picked last, so that they stay free for those who ask for them.
	Static int
	At     func(index int) V
}

type holder struct {
	owner   types.NamespacedName
	writing bool // the write that would store the value has not ended
}

// Restore tells the Pool of a value that a stored object holds.
func (p *Pool[V]) Restore(owner types.NamespacedName, value V) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.record(value, holder{owner: owner})
}

func (p *Pool[V]) record(value V, h holder) {
	if p.holders == nil {
		p.holders = map[V]holder{}
	}
	p.holders[value] = h
}

// A Claim keeps values for one write, until End. It is for one goroutine.
type Claim[V comparable] struct {
	from   *Pool[V]
	owner  types.NamespacedName
	dryRun bool
	values map[V]bool
}

// Claim begins a write of owner. A dry run gets the same answers, but keeps nothing from others.
func (p *Pool[V]) Claim(owner types.NamespacedName, dryRun bool) *Claim[V] {
	return &Claim[V]{from: p, owner: owner, dryRun: dryRun, values: map[V]bool{}}
}

// Take claims a given value, if it is free.
func (c *Claim[V]) Take(value V) bool {
	c.from.mu.Lock()
	defer c.from.mu.Unlock()
	return c.take(value)
}

// Next claims any value of the first range that has one left.
func (c *Claim[V]) Next(ranges ...Range[V]) (value V, found bool) {
	c.from.mu.Lock()
	defer c.from.mu.Unlock()
	for _, r := range ranges {
		static := min(r.Static, r.Size)
		for _, band := range []struct{ first, count int }{{static, r.Size - static}, {0, static}} {
			// The search begins at a random place, so that a value that was just given up is seldom next.
			start := rand.IntN(max(band.count, 1))
			for i := range band.count {
				if value := r.At(band.first + (start+i)%band.count); c.take(value) {
					return value, true
				}
			}
		}
	}
	return value, false
}

func (c *Claim[V]) take(value V) bool {
	p := c.from
	h, known := p.holders[value]
	if c.values[value] || known && (h.writing || p.Holds(h.owner, value)) || p.Barred != nil && p.Barred(value) {
		return false
	}
	c.values[value] = true
	if !c.dryRun {
		p.record(value, holder{owner: c.owner, writing: true})
	}
	return true
}

// End must follow once the write has failed or can be read. From then on the stored object decides.
func (c *Claim[V]) End() {
	if !c.dryRun {
		for value := range c.values {
			c.from.Restore(c.owner, value)
		}
	}
	clear(c.values)
}
