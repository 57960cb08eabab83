// Package ipam allocates Pod CIDRs to each node, and ingress IPs to each LoadBalancer Service. The objects are the
// only record of what is allocated, so a restart loses nothing.
package ipam

import (
	"hash/crc32"
	"math/big"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"

	"github.com/setpoint/setpoint/internal/api/clusternet"
)

// A pool hands out equal blocks of a range during one reconcile.
type pool struct {
	within netip.Prefix
	bits   int // the prefix length of a block
	taken  map[int]bool
}

func newPool(within netip.Prefix, bits int) *pool {
	return &pool{within.Masked(), bits, map[int]bool{}}
}

func (p *pool) size() int { return 1 << (p.bits - p.within.Bits()) }

// blockBits is the length of what follows a block's prefix.
func (p *pool) blockBits() uint { return uint(p.within.Addr().BitLen() - p.bits) }

func (p *pool) indexOf(address netip.Addr) int {
	n := new(big.Int).SetBytes(address.AsSlice())
	n.Sub(n, new(big.Int).SetBytes(p.within.Addr().AsSlice()))
	return int(n.Rsh(n, p.blockBits()).Int64())
}

func (p *pool) block(index int) netip.Prefix {
	offset := new(big.Int).Lsh(big.NewInt(int64(index)), p.blockBits())
	return netip.PrefixFrom(clusternet.Offset(p.within.Addr(), offset), p.bits)
}

// occupy takes every block that overlaps a range of any size.
func (p *pool) occupy(used netip.Prefix) {
	if !used.Overlaps(p.within) {
		return
	}
	if used.Bits() < p.within.Bits() {
		used = p.within
	}
	first := p.indexOf(used.Masked().Addr())
	for i := range 1 << max(p.bits-used.Bits(), 0) {
		p.taken[first+i] = true
	}
}

// claim takes one given block, if it is the pool's and free.
func (p *pool) claim(block netip.Prefix) bool {
	if !p.within.Contains(block.Addr()) || p.taken[p.indexOf(block.Addr())] {
		return false
	}
	p.occupy(block)
	return true
}

// next takes a free block. The search starts at a hash of the owner, so that a block that was just
// given up is seldom used again at once, and an owner is offered the same block after a restart.
func (p *pool) next(owner types.UID) (block netip.Prefix, found bool) {
	if len(p.taken) == p.size() {
		return netip.Prefix{}, false
	}
	index := int(crc32.ChecksumIEEE([]byte(owner)) % uint32(p.size()))
	for p.taken[index] {
		index = (index + 1) % p.size()
	}
	p.taken[index] = true
	return p.block(index), true
}

// assignments are the blocks that the latest reconcile tried to write. A write that timed out may still be stored
// later, so its block must not go to another owner.
type assignments map[types.UID]netip.Prefix

// assign finds a block for each owner until the pool is exhausted. An owner keeps its earlier block if that is free.
func (p *pool) assign(owners []types.UID, earlier assignments) assignments {
	assigned := assignments{}
	for _, owner := range owners {
		if p.claim(earlier[owner]) {
			assigned[owner] = earlier[owner]
		}
	}
	for _, owner := range owners {
		if _, hasAddress := assigned[owner]; hasAddress {
			continue
		}
		if block, found := p.next(owner); found {
			assigned[owner] = block
		}
	}
	return assigned
}
