package netns

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

const (
	// A session's queries, in a second and at once.
	queryRate  = 50
	queryBurst = 200
	// EC2 gives a host 1,024 packets a second for DNS, its credentials and the time together. So the packets of all
	// sessions that are within their light rate share the host's, and those beyond it share as many again.
	hostPacketRate, hostPacketBurst = 250, 200
	lightRate, lightBurst           = 5, 50

	upstreamTimeout = 2 * time.Second
	maxUpstreams    = 3
	// udpSize fits any path without fragments.
	udpSize = 1232
	// maxAddresses bounds how far one answer can open the fence.
	maxAddresses = 32
	// maxTTL makes a session ask again soon, since its lookups are not remembered for good.
	maxTTL = 30
)

// startForwarder listens in the thread's namespace, the gateway, and asks from the
// host. So the host's resolver serves sessions, while its address stays closed to them.
func (n *Network) startForwarder(address netip.Addr) error {
	udp, err := net.ListenUDP("udp4", &net.UDPAddr{IP: address.AsSlice(), Port: 53})
	if err != nil {
		return err
	}
	tcp, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: address.AsSlice(), Port: 53})
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	for _, server := range []*dns.Server{{PacketConn: udp}, {Listener: tcp}} {
		server.Handler = dns.HandlerFunc(n.serveDNS)
		go server.ActivateAndServe() //nolint:errcheck // It ends when its socket is closed.
	}
	n.dnsSockets = []io.Closer{udp, tcp}
	return nil
}

func (n *Network) serveDNS(w dns.ResponseWriter, query *dns.Msg) {
	// The fence has checked that the source is the session's own.
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	n.mu.Lock()
	s := n.byAddress[from.Addr().Unmap()]
	n.mu.Unlock()
	if s == nil || len(query.Question) != 1 {
		return
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Rcode, reply.Answer = n.resolve(context.Background(), s, query.Question[0])
	size := dns.MinMsgSize
	if query.IsEdns0() != nil {
		size = min(int(query.IsEdns0().UDPSize()), udpSize)
		reply.SetEdns0(udpSize, false)
	}
	if w.RemoteAddr().Network() == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	// A session that does not read must not hold this goroutine for good.
	defer time.AfterFunc(upstreamTimeout, func() { _ = w.Close() }).Stop()
	_ = w.WriteMsg(reply) // The session asks again.
}

func (n *Network) resolve(ctx context.Context, s *session, question dns.Question) (rcode int, records []dns.RR) {
	name, list := dns.CanonicalName(question.Name), s.allowed()
	closed := n.closedFor(list, name)
	switch {
	case !s.queries.Allow():
		s.denyLookup(name)
		return dns.RcodeRefused, nil
	case !list.open && len(list.ports(name)) == 0, isReverseOf(closed, name), n.config.deniesName(name):
		s.denyLookup(name)
		return dns.RcodeNameError, nil
	case question.Qclass != dns.ClassINET, !forwarded(question.Qtype, list):
		return dns.RcodeSuccess, nil
	}

	// A query of the daemon's own making carries nothing but the name.
	upstream, err := n.askUpstream(ctx, s, new(dns.Msg).SetQuestion(name, question.Qtype).SetEdns0(udpSize, false))
	if err != nil {
		return dns.RcodeServerFailure, nil
	}
	if slices.ContainsFunc(upstream.Answer, n.config.leadsToDeniedName) {
		s.denyLookup(name)
		return dns.RcodeNameError, nil
	}
	records, addresses, dropped := filterAnswers(upstream.Answer, closed)
	if dropped {
		s.deniedLookups.Add(1)
	}
	if dropped && len(addresses) == 0 {
		s.refusals.addName(name)
	}
	if err := n.openFor(ctx, s, name, addresses); err != nil {
		return dns.RcodeServerFailure, nil
	}
	return upstream.Rcode, records
}

// forwarded says which kinds of query leave the host. Sessions have no IPv6, and
// one with a list needs addresses alone.
func forwarded(kind uint16, list AllowList) bool {
	switch kind {
	case dns.TypeA:
		return true
	case dns.TypeCNAME, dns.TypeMX, dns.TypeTXT, dns.TypeSRV, dns.TypeNS, dns.TypeSOA, dns.TypePTR, dns.TypeCAA:
		return list.open
	}
	return false
}

func (s *session) denyLookup(name string) {
	s.deniedLookups.Add(1)
	s.refusals.addName(name)
}

// leadsToDeniedName finds an alias that the resolver has followed into a denied domain.
func (c Config) leadsToDeniedName(record dns.RR) bool {
	alias, ok := record.(*dns.CNAME)
	return ok && c.deniesName(alias.Target)
}

func (c Config) deniesName(name string) bool {
	return slices.ContainsFunc(c.DenyDomains, func(domain string) bool { return dns.IsSubDomain(domain+".", name) })
}

// isReverseOf reports whether name asks who has an address in the ranges.
func isReverseOf(ranges []netip.Prefix, name string) bool {
	reversed, ok := strings.CutSuffix(name, ".in-addr.arpa.")
	octets := strings.Split(reversed, ".")
	slices.Reverse(octets)
	addr, err := netip.ParseAddr(strings.Join(octets, "."))
	return strings.HasSuffix(name, ".ip6.arpa.") || (ok && err == nil && contains(ranges, addr))
}

// filterAnswers drops the addresses that a session could not reach and should not learn.
func filterAnswers(records []dns.RR, closed []netip.Prefix) (kept []dns.RR, addresses []netip.Addr, dropped bool) {
	for _, record := range records {
		switch record := record.(type) {
		case *dns.AAAA:
			continue
		case *dns.A:
			address := addrOf(record.A)
			if !address.Is4() || contains(closed, address) {
				dropped = true
				continue
			}
			if len(addresses) == maxAddresses {
				continue
			}
			addresses = append(addresses, address)
		}
		record.Header().Ttl = min(record.Header().Ttl, maxTTL)
		kept = append(kept, record)
	}
	return kept, addresses, dropped
}

func (n *Network) askUpstream(ctx context.Context, s *session, query *dns.Msg) (*dns.Msg, error) {
	ask := func(network string, server netip.AddrPort, packets int) (*dns.Msg, error) {
		if now := time.Now(); (!s.light.AllowN(now, packets) || !n.lightPackets.AllowN(now, packets)) && !n.heavyPackets.AllowN(now, packets) {
			return nil, errors.New("the host's queries are used up")
		}
		reply, _, err := (&dns.Client{Net: network, Timeout: upstreamTimeout}).ExchangeContext(ctx, query, server.String())
		return reply, err
	}
	servers := n.config.upstreams()
	for _, server := range servers[:min(len(servers), maxUpstreams)] {
		reply, err := ask("udp", server, 1)
		if err == nil && reply.Truncated {
			reply, err = ask("tcp", server, 6) // With the handshake and the close.
		}
		if err == nil && (reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError) {
			return reply, nil
		}
	}
	return nil, errors.New("no resolver answered")
}

// upstreams reads resolv.conf each time, since DHCP rewrites it. It never falls
// back to a public resolver.
func (c Config) upstreams() []netip.AddrPort {
	if len(c.DNSServers) > 0 {
		return c.DNSServers
	}
	file, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		file = new(dns.ClientConfig) // As for libc, the resolver is then local.
	}
	var servers []netip.AddrPort
	for _, server := range file.Servers {
		if addr, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, netip.AddrPortFrom(addr, 53))
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:53")}
	}
	return servers
}
