package clusterdns

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

var first, second = netip.MustParseAddrPort("192.0.2.1:53"), netip.MustParseAddrPort("192.0.2.2:53")

// replyWith puts an SOA in the authority section, and any other record in the answer.
func replyWith(t *testing.T, query *dns.Msg, rcode int, text string) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, rcode)
	record, err := dns.NewRR(text)
	if err != nil {
		t.Error(err)
	} else if _, isSOA := record.(*dns.SOA); isSOA {
		reply.Ns = []dns.RR{record}
	} else if record != nil {
		reply.Answer = []dns.RR{record}
	}
	return reply
}

func resolveWith(f *forwarder, name string) *dns.Msg {
	reply := new(dns.Msg)
	f.forward(reply, dns.Question{Name: name, Qtype: dns.TypeA, Qclass: dns.ClassINET})
	return reply
}

func TestADeadUpstreamIsSkippedUntilItRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dead atomic.Bool
		f := newForwarder([]netip.AddrPort{first, second},
			func(_ string, query *dns.Msg, server netip.AddrPort) (*dns.Msg, error) {
				name := query.Question[0].Name
				if server == first && (dead.Load() || name == "slow.") {
					<-time.After(upstreamTimeout)
					return nil, os.ErrDeadlineExceeded
				}
				return replyWith(t, query, dns.RcodeSuccess, name+" 0 A "+server.Addr().String()), nil
			})
		expect := func(name string, from netip.AddrPort, after time.Duration) {
			t.Helper()
			began := time.Now()
			reply := resolveWith(f, name)
			if len(reply.Answer) != 1 || !strings.HasSuffix(reply.Answer[0].String(), from.Addr().String()) ||
				time.Since(began) != after {
				t.Errorf("%s: got %v after %v, want the answer of %v after %v", name, reply.Answer, time.Since(began),
					from, after)
			}
			synctest.Wait()
		}
		expect("slow.", second, upstreamTimeout)
		expect("a.", first, 0)

		dead.Store(true)
		expect("a.", second, upstreamTimeout)
		for range 600 {
			expect("a.", second, 0)
			<-time.After(time.Second)
		}
		dead.Store(false)
		<-time.After(2 * upstreamTimeout)
		expect("a.", second, 0)
		expect("a.", first, 0)
	})
}

func TestHowLongAnAnswerIsCached(t *testing.T) {
	for _, test := range []struct {
		rcode   int
		record  string
		seconds int
	}{
		{dns.RcodeSuccess, "a. 5 A 192.0.2.7", 5},
		{dns.RcodeSuccess, "a. 0 A 192.0.2.7", 0},
		{dns.RcodeSuccess, "a. 86400 A 192.0.2.7", maxCacheTTL},
		{dns.RcodeSuccess, ". 20 SOA n. m. 1 1 1 1 600", 20},
		{dns.RcodeNameError, ". 600 SOA n. m. 1 1 1 1 7", 7},
		{dns.RcodeNameError, "a. 600 CNAME b.", 0},
		{dns.RcodeNameError, "", 0},
		{dns.RcodeServerFailure, ". 600 SOA n. m. 1 1 1 1 7", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			asked := 0
			f := newForwarder([]netip.AddrPort{first}, func(_ string, query *dns.Msg, _ netip.AddrPort) (*dns.Msg, error) {
				asked++
				return replyWith(t, query, test.rcode, test.record), nil
			})
			fresh, age := resolveWith(f, "a."), 0
			for reply := resolveWith(f, "a."); asked == 1 && age < 1000; reply = resolveWith(f, "a.") {
				if reply.Rcode != test.rcode ||
					len(reply.Answer) > 0 && reply.Answer[0].Header().Ttl != fresh.Answer[0].Header().Ttl-uint32(age) {
					t.Errorf("%v: after %d s, got %v", test, age, reply)
				}
				<-time.After(time.Second)
				age++
			}
			if age != test.seconds {
				t.Errorf("%v: it is cached for %d s", test, age)
			}
		})
	}
}

func TestConcurrentLookupsShareOneQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked, answered atomic.Int32
		f := newForwarder([]netip.AddrPort{first}, func(_ string, query *dns.Msg, _ netip.AddrPort) (*dns.Msg, error) {
			asked.Add(1)
			<-time.After(time.Second)
			return replyWith(t, query, dns.RcodeSuccess, "a. 0 A 192.0.2.7"), nil
		})
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() { answered.Add(int32(len(resolveWith(f, "a.").Answer))) })
		}
		clients.Wait()
		if got := fmt.Sprint(asked.Load(), " for ", answered.Load()); got != "1 for 20" {
			t.Errorf("got %s", got)
		}
	})
}
