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

// mostAliases ends a ring of ExternalName Services.
const mostAliases = 8

// A Server answers over UDP and TCP. It fails every question until its first Update.
type Server struct {
	packets  net.PacketConn
	listener net.Listener
	known    atomic.Pointer[knowledge]
}

type knowledge struct {
	zone      Zone
	forwarder *forwarder
}

// Listen opens both sockets, on one port.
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

// Address is where it listens.
func (s *Server) Address() netip.AddrPort { return netip.MustParseAddrPort(s.listener.Addr().String()) }

// Update gives it the zone, and the servers that know all other names. The cache lasts as long as those stay the same.
func (s *Server) Update(zone Zone, upstreams []netip.AddrPort) {
	upstreams = slices.DeleteFunc(slices.Clone(upstreams), func(upstream netip.AddrPort) bool { return upstream == s.Address() })
	if old := s.known.Load(); old != nil && old.forwarder.uses(upstreams) {
		s.known.Store(&knowledge{zone, old.forwarder})
	} else {
		s.known.Store(&knowledge{zone, newForwarder(upstreams, overNetwork)})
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

// ServeDNS implements dns.Handler. The library has seen to it that there is one question.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	if known := s.known.Load(); known != nil && len(query.Question) == 1 {
		s.resolve(known, reply, query.Question[0], 0)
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
	_ = w.WriteMsg(reply) // the client asks again
}

// resolve adds the answer to a question, which so many aliases have led to.
func (s *Server) resolve(known *knowledge, reply *dns.Msg, question dns.Question, aliases int) {
	name := dns.CanonicalName(question.Name)
	records, exists := known.zone.find(name)
	if !exists && !dns.IsSubDomain(origin, name) {
		known.forwarder.forward(reply, question)
		return
	}
	reply.Authoritative, reply.Rcode = true, dns.RcodeSuccess
	if !exists {
		reply.Rcode = dns.RcodeNameError
	}
	before := len(reply.Answer)
	for _, i := range rand.Perm(len(records)) { // clients take the first
		record := dns.Copy(records[i])
		record.Header().Name = question.Name // in the client's spelling
		if alias, isAlias := record.(*dns.CNAME); isAlias && question.Qtype != dns.TypeCNAME {
			if reply.Answer, reply.Rcode = append(reply.Answer, alias), dns.RcodeServerFailure; aliases < mostAliases {
				s.resolve(known, reply, dns.Question{Name: alias.Target, Qtype: question.Qtype, Qclass: question.Qclass}, aliases+1)
			}
			return
		}
		if record.Header().Rrtype != question.Qtype && question.Qtype != dns.TypeANY {
			continue
		}
		reply.Answer = append(reply.Answer, record)
		if service, isService := record.(*dns.SRV); isService {
			reply.Extra = append(reply.Extra, slices.DeleteFunc(slices.Clone(known.zone[service.Target]), isPort)...)
		}
	}
	if len(reply.Answer) == before {
		reply.Ns = []dns.RR{startOfAuthority()} // it says how long to remember that
	}
}

func isPort(record dns.RR) bool { return record.Header().Rrtype == dns.TypeSRV }
