package clusterdns

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

// maxCNAMEChain ends a cycle of ExternalName Services.
const maxCNAMEChain = 8

// A Server answers DNS queries over UDP and TCP. It answers SERVFAIL until the first Update.
//
// Each query reads one immutable snapshot, which Update replaces atomically. Only one goroutine may call Update.
type Server struct {
	packets  net.PacketConn
	listener net.Listener
	current  atomic.Pointer[snapshot]
}

type snapshot struct {
	zone      Zone
	forwarder *forwarder
}

// Listen opens a TCP and a UDP socket on the same port.
func Listen(address netip.AddrPort) (*Server, error) {
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, err
	}
	packets, err := net.ListenPacket("udp", listener.Addr().String())
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &Server{packets: packets, listener: listener}, nil
}

// Address returns the address that the server listens on.
func (s *Server) Address() netip.AddrPort { return netip.MustParseAddrPort(s.listener.Addr().String()) }

// Update sets the cluster's zone, and the upstream servers for all other names. The cache is kept if the upstream
// servers are unchanged.
func (s *Server) Update(zone Zone, upstreams []netip.AddrPort) {
	upstreams = slices.DeleteFunc(slices.Clone(upstreams), func(upstream netip.AddrPort) bool {
		return upstream == s.Address()
	})
	if old := s.current.Load(); old != nil && old.forwarder.uses(upstreams) {
		s.current.Store(&snapshot{zone, old.forwarder})
	} else {
		s.current.Store(&snapshot{zone, newForwarder(upstreams, overNetwork)})
	}
}

// Serve answers until the context ends.
func (s *Server) Serve(ctx context.Context) error {
	serving, failed := errgroup.WithContext(ctx)
	context.AfterFunc(failed, func() { _, _ = s.packets.Close(), s.listener.Close() })
	serving.Go((&dns.Server{PacketConn: s.packets, Handler: s, UDPSize: dns.DefaultMsgSize}).ActivateAndServe)
	serving.Go((&dns.Server{Listener: s.listener, Handler: s}).ActivateAndServe)
	if err := serving.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	if current := s.current.Load(); current != nil && len(query.Question) == 1 {
		s.resolve(current, reply, query.Question[0], 0)
	}
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if extended := query.IsEdns0(); extended != nil {
		size = int(extended.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if w.LocalAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // after an error the client retries
}

// resolve adds the answer to a question to the reply. aliases counts the CNAMEs that were followed to reach the
// question.
func (s *Server) resolve(current *snapshot, reply *dns.Msg, question dns.Question, aliases int) {
	name := dns.CanonicalName(question.Name)
	records, exists := current.zone.find(name)
	if !exists && !dns.IsSubDomain(origin, name) {
		current.forwarder.forward(reply, question)
		return
	}
	reply.Authoritative, reply.Rcode = true, dns.RcodeSuccess
	if !exists {
		reply.Rcode = dns.RcodeNameError
	}
	before := len(reply.Answer)
	for _, i := range rand.Perm(len(records)) { // shuffled, because clients use the first
		record := dns.Copy(records[i])
		record.Header().Name = question.Name // in the client's spelling
		if alias, isAlias := record.(*dns.CNAME); isAlias && question.Qtype != dns.TypeCNAME {
			reply.Answer, reply.Rcode = append(reply.Answer, alias), dns.RcodeServerFailure
			if aliases < maxCNAMEChain {
				s.resolve(current, reply,
					dns.Question{Name: alias.Target, Qtype: question.Qtype, Qclass: question.Qclass}, aliases+1)
			}
			return
		}
		if record.Header().Rrtype != question.Qtype && question.Qtype != dns.TypeANY {
			continue
		}
		reply.Answer = append(reply.Answer, record)
		if service, isService := record.(*dns.SRV); isService {
			reply.Extra = append(reply.Extra, slices.DeleteFunc(slices.Clone(current.zone[service.Target]), isSRV)...)
		}
	}
	if len(reply.Answer) == before {
		reply.Ns = []dns.RR{startOfAuthority()} // the SOA sets the TTL of a negative answer
	}
}

func isSRV(record dns.RR) bool { return record.Header().Rrtype == dns.TypeSRV }
