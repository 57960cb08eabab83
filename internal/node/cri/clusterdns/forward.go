package clusterdns

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"
	"k8s.io/utils/lru"
)

const (
	upstreamTimeout = 2 * time.Second
	// maxConcurrentQueries bounds the queries that wait for an upstream server.
	maxConcurrentQueries = 1000

	// maxCacheTTL is in seconds. It is short, because a laptop's servers answer differently once a VPN is up.
	maxCacheTTL = 30
	// maxCacheEntries bounds the number of cached answers, and maxCachedSize the bytes of each.
	maxCacheEntries, maxCachedSize = 4096, dns.DefaultMsgSize
)

var errNoAnswer = errors.New("no upstream has an answer")

// A forwarder resolves names outside the cluster through upstream servers, and caches the answers.
//
// It tries one server at a time, in their order, because a later one may not know the private names that an earlier one
// does. A server that did not reply is tried last until it replies again.
//
// It is safe for concurrent use: upstreams is never changed, and the other fields synchronise themselves.
type forwarder struct {
	upstreams []*upstream
	exchange  exchange
	cache     *lru.Cache
	inFlight  singleflight.Group
	waiting   atomic.Int64
}

// An exchange sends a query over "udp" or "tcp".
type exchange func(network string, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error)

func overNetwork(network string, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
	answer, _, err := (&dns.Client{Net: network, Timeout: upstreamTimeout}).Exchange(query, server.String())
	return answer, err
}

type upstream struct {
	address       netip.AddrPort
	down, probing atomic.Bool
}

// An answer is shared between clients and the cache, so it must not be changed.
type answer struct {
	*dns.Msg
	received time.Time
}

func newForwarder(addresses []netip.AddrPort, exchange exchange) *forwarder {
	f := &forwarder{exchange: exchange, cache: lru.New(maxCacheEntries)}
	for _, address := range addresses {
		f.upstreams = append(f.upstreams, &upstream{address: address})
	}
	return f
}

func (f *forwarder) uses(addresses []netip.AddrPort) bool {
	return slices.EqualFunc(f.upstreams, addresses, func(u *upstream, address netip.AddrPort) bool {
		return u.address == address
	})
}

// forward adds the upstream's answer to a reply, or sets its code to SERVFAIL.
func (f *forwarder) forward(reply *dns.Msg, question dns.Question) {
	spelling := question.Name
	question.Name = dns.CanonicalName(spelling)
	found, err := f.lookUp(question)
	if err != nil {
		reply.Rcode = dns.RcodeServerFailure
		return
	}
	age := uint32(time.Since(found.received).Seconds())
	aged := func(records []dns.RR) (copies []dns.RR) {
		for _, record := range records {
			record = dns.Copy(record)
			header := record.Header()
			header.Ttl -= min(age, header.Ttl)
			if strings.EqualFold(header.Name, spelling) {
				header.Name = spelling
			}
			copies = append(copies, record)
		}
		return copies
	}
	reply.Rcode, reply.Answer, reply.Ns = found.Rcode, append(reply.Answer, aged(found.Answer)...), aged(found.Ns)
}

func (f *forwarder) lookUp(question dns.Question) (answer, error) {
	if cached, found := f.cache.Get(question); found {
		if cached := cached.(answer); time.Since(cached.received) < cached.lifetime(question) {
			return cached, nil
		}
	}
	defer f.waiting.Add(-1)
	if f.waiting.Add(1) > maxConcurrentQueries {
		return answer{}, errNoAnswer
	}
	// Identical queries share one exchange. That also breaks a forwarding loop with an upstream that asks this server.
	found, err, _ := f.inFlight.Do(fmt.Sprint(question), func() (any, error) {
		fresh, err := f.askInOrder(question)
		if err == nil && fresh.lifetime(question) > 0 && fresh.Len() <= maxCachedSize {
			f.cache.Add(question, fresh)
		}
		return fresh, err
	})
	return found.(answer), err
}

// lifetime returns how long the answer may be cached. A negative answer may be cached only if it has an SOA record (RFC
// 2308).
func (a answer) lifetime(question dns.Question) time.Duration {
	seconds, cacheable := uint32(maxCacheTTL), false
	for _, record := range a.Answer {
		seconds, cacheable = min(seconds, record.Header().Ttl), cacheable || record.Header().Rrtype == question.Qtype
	}
	for _, record := range a.Ns {
		if soa, isSOA := record.(*dns.SOA); isSOA {
			seconds, cacheable = min(seconds, soa.Hdr.Ttl, soa.Minttl), true
		}
	}
	if !cacheable {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

func (f *forwarder) askInOrder(question dns.Question) (answer, error) {
	var up, down []*upstream
	for _, u := range f.upstreams {
		if u.down.Load() {
			down = append(down, u)
			f.probe(u)
		} else {
			up = append(up, u)
		}
	}
	for _, u := range append(up, down...) {
		reply, err := f.ask(u.address, question)
		u.down.Store(err != nil)
		if err != nil {
			f.probe(u) // probe at once, because it may be only this name that is slow
		} else if (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) && matchesQuestion(reply, question) {
			return answer{reply, time.Now()}, nil
		}
	}
	return answer{}, errNoAnswer
}

func matchesQuestion(reply *dns.Msg, question dns.Question) bool {
	return len(reply.Question) == 1 && reply.Question[0].Qtype == question.Qtype &&
		strings.EqualFold(reply.Question[0].Name, question.Name)
}

func (f *forwarder) ask(server netip.AddrPort, question dns.Question) (*dns.Msg, error) {
	query := &dns.Msg{MsgHdr: dns.MsgHdr{Id: dns.Id(), RecursionDesired: true}, Question: []dns.Question{question}}
	reply, err := f.exchange("udp", query.SetEdns0(dns.DefaultMsgSize, false), server)
	if err == nil && (reply.Rcode == dns.RcodeFormatError || reply.Rcode == dns.RcodeNotImplemented) { // it may not know EDNS
		query.Id, query.Extra = dns.Id(), nil
		reply, err = f.exchange("udp", query, server)
	}
	if err == nil && reply.Truncated {
		reply, err = f.exchange("tcp", query, server)
	}
	return reply, err
}

// probe checks in the background whether a server is up, with a query that needs no recursion. Any reply counts.
func (f *forwarder) probe(u *upstream) {
	if u.probing.Swap(true) {
		return
	}
	go func() {
		defer u.probing.Store(false)
		query := &dns.Msg{
			MsgHdr: dns.MsgHdr{Id: dns.Id()}, Question: []dns.Question{{Name: ".", Qtype: dns.TypeNS, Qclass: dns.ClassINET}},
		}
		if _, err := f.exchange("udp", query, u.address); err == nil {
			u.down.Store(false)
		}
	}()
}
