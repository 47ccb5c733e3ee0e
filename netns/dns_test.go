package netns

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"
)

func recordsOf(t *testing.T, texts ...string) []dns.RR {
	t.Helper()
	var records []dns.RR
	for _, text := range texts {
		record, err := dns.NewRR("a.example. 3600 " + text)
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

// mockResolver adds a resolver on loopback to n's, and counts the queries that reach it.
func mockResolver(t *testing.T, n *Network, rcode int, texts ...string) *atomic.Int32 {
	t.Helper()
	socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	asked, records := new(atomic.Int32), recordsOf(t, texts...)
	go dns.ActivateAndServe(nil, socket, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // It ends with its socket.
		asked.Add(1)
		reply := new(dns.Msg).SetRcode(query, rcode)
		reply.Answer = records
		_ = w.WriteMsg(reply)
	}))
	n.config.DNSServers = append(n.config.DNSServers, netip.MustParseAddrPort(socket.LocalAddr().String()))
	return asked
}

func question(name string, kind uint16) dns.Question {
	return dns.Question{Name: name, Qtype: kind, Qclass: dns.ClassINET}
}

func TestAnswersInClosedRangesAreDropped(t *testing.T) {
	n := testNetwork()
	mockResolver(t, n, dns.RcodeSuccess, "CNAME b.example.", "A 10.0.0.1", "A 169.254.7.7", "A 127.0.0.1",
		"A 198.51.100.1", "A 198.51.100.200", "AAAA 2001:db8::1", "A 192.0.2.7")
	s := n.attach("a1", "10.213.0.3", listOf(t))
	rcode, records := n.resolve(t.Context(), s, question("a.example.", dns.TypeA))
	got := strings.Join(strings.Fields(fmt.Sprint(records)), " ")
	if want := "[a.example. 30 IN CNAME b.example. a.example. 30 IN A 192.0.2.7]"; rcode != dns.RcodeSuccess || got != want {
		t.Errorf("got %d %s, want %s", rcode, got, want)
	}
	if got := s.deniedLookups.Load(); got != 1 {
		t.Errorf("counted %d denials, want 1", got)
	}
}

func TestOneAnswerOpensABoundedNumberOfAddresses(t *testing.T) {
	var texts []string
	for i := range 2 * maxAddresses {
		texts = append(texts, fmt.Sprintf("A 192.0.2.%d", i))
	}
	kept, addresses, dropped := filterAnswers(recordsOf(t, texts...), alwaysDenied)
	if len(kept) != maxAddresses || len(addresses) != maxAddresses || dropped {
		t.Errorf("%d records, %d addresses, a denial: %t", len(kept), len(addresses), dropped)
	}
}

func TestWhichQueriesLeaveTheHost(t *testing.T) {
	open, listed := listOf(t), listOf(t, "a.example", "192.0.2.0/24")
	for _, tt := range []struct {
		list     AllowList
		question dns.Question
		rcode    int
		asked    int32
	}{
		{listed, question("A.Example.", dns.TypeA), dns.RcodeSuccess, 1},
		{listed, question("secret.a.example.", dns.TypeA), dns.RcodeNameError, 0},
		{listed, question("a.example.", dns.TypeTXT), dns.RcodeSuccess, 0},
		{listed, question("7.2.0.192.in-addr.arpa.", dns.TypePTR), dns.RcodeNameError, 0},
		{AllowList{}, question("a.example.", dns.TypeA), dns.RcodeNameError, 0},
		{open, question("b.example.", dns.TypeTXT), dns.RcodeSuccess, 1},
		{open, question("b.example.", dns.TypeAAAA), dns.RcodeSuccess, 0},
		{open, question("b.example.", dns.TypeAXFR), dns.RcodeSuccess, 0},
		{open, dns.Question{Name: "version.bind.", Qtype: dns.TypeTXT, Qclass: dns.ClassCHAOS}, dns.RcodeSuccess, 0},
		{open, question("7.2.0.192.in-addr.arpa.", dns.TypePTR), dns.RcodeSuccess, 1},
		{open, question("1.0.0.10.IN-ADDR.arpa.", dns.TypePTR), dns.RcodeNameError, 0},
		{open, question("200.100.51.198.in-addr.arpa.", dns.TypePTR), dns.RcodeNameError, 0},
		{open, question("d.f.ip6.arpa.", dns.TypePTR), dns.RcodeNameError, 0},
	} {
		n := testNetwork()
		asked := mockResolver(t, n, dns.RcodeSuccess)
		rcode, _ := n.resolve(t.Context(), n.attach("a1", "10.213.0.3", tt.list), tt.question)
		if rcode != tt.rcode || asked.Load() != tt.asked {
			t.Errorf("%s with %+v: rcode %d after %d queries, want %d after %d", &tt.question, tt.list, rcode, asked.Load(), tt.rcode, tt.asked)
		}
	}
}

func TestQueriesAreCappedBySession(t *testing.T) {
	n := testNetwork()
	asked := mockResolver(t, n, dns.RcodeSuccess)
	greedy, other := n.attach("a1", "10.213.0.3", listOf(t)), n.attach("b2", "10.213.0.4", listOf(t))
	greedy.queries = rate.NewLimiter(0, 1) // It never refills, so time plays no part.
	var got []string
	for _, s := range []*session{greedy, greedy, other} {
		rcode, _ := n.resolve(t.Context(), s, question("a.example.", dns.TypeA))
		got = append(got, dns.RcodeToString[rcode])
	}
	if fmt.Sprint(got) != "[NOERROR REFUSED NOERROR]" || asked.Load() != 2 {
		t.Errorf("got %v after %d queries", got, asked.Load())
	}
}

func TestSessionsThatAskMuchShareACapAndLeaveTheOthersTheirs(t *testing.T) {
	n := testNetwork()
	asked := mockResolver(t, n, dns.RcodeSuccess)
	n.heavyPackets = rate.NewLimiter(0, 3) // These never refill, so time plays no part.
	var got []string
	for i := range 6 {
		s := n.attach(fmt.Sprint("a", i), fmt.Sprint("10.213.0.", 3+i), listOf(t))
		if i < 5 {
			s.light = rate.NewLimiter(0, 0)
		}
		rcode, _ := n.resolve(t.Context(), s, question("a.example.", dns.TypeA))
		got = append(got, dns.RcodeToString[rcode])
	}
	if fmt.Sprint(got) != "[NOERROR NOERROR NOERROR SERVFAIL SERVFAIL NOERROR]" || asked.Load() != 4 {
		t.Errorf("got %v after %d queries", got, asked.Load())
	}
}

func TestTheNextResolverStandsInForOneThatFails(t *testing.T) {
	n := testNetwork()
	s := n.attach("a1", "10.213.0.3", listOf(t))
	mockResolver(t, n, dns.RcodeRefused)
	if rcode, _ := n.resolve(t.Context(), s, question("a.example.", dns.TypeA)); rcode != dns.RcodeServerFailure {
		t.Errorf("with no working resolver: rcode %d", rcode)
	}
	mockResolver(t, n, dns.RcodeSuccess, "A 192.0.2.7")
	if rcode, records := n.resolve(t.Context(), s, question("a.example.", dns.TypeA)); rcode != dns.RcodeSuccess || len(records) != 1 {
		t.Errorf("with a second one: rcode %d, %v", rcode, records)
	}
}
