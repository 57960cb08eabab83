// Package allocator hands out the numbers of a range, such as cluster IPs or node ports.
//
// The stored objects are the only record of who holds what. A Range remembers who took each number
// last, and asks whether that object still holds it. So nothing has to be given back, and no crash,
// failed write or delayed delete can leave a number lost or given out twice.
package allocator

import (
	"errors"
	"math/rand/v2"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// The reasons for which a Claim gets no number.
var (
	ErrTaken      = errors.New("already allocated")
	ErrOutOfRange = errors.New("not in the valid range")
	ErrFull       = errors.New("range is full")
)

// A Range is the numbers from First to Last. Its exported fields must not change once it is in use.
//
// Its mu guards holders. A number is taken while a write has claimed it, and afterwards for as long as Holds says so.
// Holds is called under mu and reads the store, so a Range must not be used from inside a commit.
type Range struct {
	First, Last int
	// Static is how many of the lowest numbers are picked last, so that they stay free for those who ask for them.
	Static int
	// Holds reports whether the stored object of that name has the number.
	Holds func(owner types.NamespacedName, n int) bool

	mu      sync.Mutex
	holders map[int]holder
}

type holder struct {
	owner   types.NamespacedName
	writing bool // the write that would store the number has not ended
}

// Restore tells the Range of a number that a stored object holds.
func (r *Range) Restore(owner types.NamespacedName, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.record(n, holder{owner: owner})
}

func (r *Range) record(n int, h holder) {
	if r.holders == nil {
		r.holders = map[int]holder{}
	}
	r.holders[n] = h
}

func (r *Range) taken(n int) bool {
	h, known := r.holders[n]
	return known && (h.writing || r.Holds(h.owner, n))
}

// free looks for a number among count, from a random place, so that one just given up is seldom next.
func (r *Range) free(first, count int, skip map[int]bool) (n int, found bool) {
	start := rand.IntN(max(count, 1)) //nolint:gosec // not a secret
	for i := range count {
		if n := first + (start+i)%count; !skip[n] && !r.taken(n) {
			return n, true
		}
	}
	return 0, false
}

// A Claim keeps numbers for one write, until End. It is for one goroutine.
type Claim struct {
	from    *Range
	owner   types.NamespacedName
	dryRun  bool
	numbers map[int]bool
}

// Claim begins a write of owner. A dry run gets the same answers, but keeps nothing from others.
func (r *Range) Claim(owner types.NamespacedName, dryRun bool) *Claim {
	return &Claim{from: r, owner: owner, dryRun: dryRun, numbers: map[int]bool{}}
}

// Take claims a given number.
func (c *Claim) Take(n int) error {
	r := c.from
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case n < r.First || n > r.Last:
		return ErrOutOfRange
	case c.numbers[n] || r.taken(n):
		return ErrTaken
	}
	c.keep(n)
	return nil
}

// Next claims any number.
func (c *Claim) Next() (int, error) {
	r := c.from
	r.mu.Lock()
	defer r.mu.Unlock()
	n, found := r.free(r.First+r.Static, r.Last-r.First+1-r.Static, c.numbers)
	if !found {
		n, found = r.free(r.First, r.Static, c.numbers)
	}
	if !found {
		return 0, ErrFull
	}
	c.keep(n)
	return n, nil
}

func (c *Claim) keep(n int) {
	c.numbers[n] = true
	if !c.dryRun {
		c.from.record(n, holder{owner: c.owner, writing: true})
	}
}

// End must follow once the write has failed or can be read. From then on the stored object decides.
func (c *Claim) End() {
	if !c.dryRun {
		for n := range c.numbers {
			c.from.Restore(c.owner, n)
		}
	}
	clear(c.numbers)
}
