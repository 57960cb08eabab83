// Package ipam decides which addresses things get: a range for the Pods of each node, and an address
// for each LoadBalancer Service. The objects are the only record, so a restart loses nothing.
package ipam

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	"k8s.io/apimachinery/pkg/types"
)

// A pool hands out equal blocks of an IPv4 range during one pass.
type pool struct {
	within netip.Prefix
	bits   int // the prefix length of a block
	taken  map[int]bool
}

func newPool(within netip.Prefix, bits int) *pool {
	return &pool{within.Masked(), bits, map[int]bool{}}
}

func (p *pool) size() int { return 1 << (p.bits - p.within.Bits()) }

func number(address netip.Addr) uint32 { return binary.BigEndian.Uint32(address.AsSlice()) }

func (p *pool) indexOf(address netip.Addr) int {
	return int((number(address) - number(p.within.Addr())) >> (32 - p.bits))
}

func (p *pool) block(index int) netip.Prefix {
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], number(p.within.Addr())+uint32(index)<<(32-p.bits))
	return netip.PrefixFrom(netip.AddrFrom4(address), p.bits)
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

// offers are the blocks that the latest pass tried to write. A write whose answer was lost may
// still land, so its block goes to nobody else.
type offers map[types.UID]netip.Prefix

// offer finds a block for each owner, as far as they last.
func (p *pool) offer(owners []types.UID, earlier offers) offers {
	made := offers{}
	for _, owner := range owners {
		if p.claim(earlier[owner]) {
			made[owner] = earlier[owner]
		}
	}
	for _, owner := range owners {
		if _, served := made[owner]; served {
			continue
		}
		if block, found := p.next(owner); found {
			made[owner] = block
		}
	}
	return made
}
