package netns

import (
	"fmt"
	"net/netip"
	"slices"
)

// privateRanges are the parts of alwaysDenied that an operator can open.
var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("198.18.0.0/15"),
}

// privateMetadata has the known addresses within privateRanges that tell a host its own identity.
var privateMetadata = []netip.Prefix{
	netip.MustParsePrefix("100.96.0.96/32"),     // Volcengine and BytePlus
	netip.MustParsePrefix("100.100.100.100/32"), // Tailscale
	netip.MustParsePrefix("100.100.100.200/32"), // Alibaba
}

// CheckPrivate says why a range cannot be in [Config.Allow].
func CheckPrivate(p netip.Prefix) error {
	if !within(privateRanges, p) || within(privateMetadata, p) {
		return fmt.Errorf("want IPv4 CIDRs or addresses within one of %v, and no metadata address", privateRanges)
	}
	return nil
}

// opened gives what is left of Allow after all that wins over it, but for the host's addresses, which change.
func (c Config) opened(closed ...netip.Prefix) []netip.Prefix {
	allowed := slices.DeleteFunc(slices.Clone(c.Allow), func(p netip.Prefix) bool { return CheckPrivate(p) != nil })
	return without(allowed, slices.Concat(privateMetadata, c.Deny, closed))
}

// closedFor gives the addresses that a session with this list may not learn for a name.
func (n *Network) closedFor(list AllowList, name string) []netip.Prefix {
	closed := n.config.denied()
	if g := n.gateway.Load(); g != nil && len(list.privatePorts(name)) > 0 {
		closed = append(without(closed, list.private), g.subnet.Prefix)
	}
	return append(closed, *n.hostRanges.Load()...)
}

// without gives, in order, the parts of IPv4 ranges that lie in none of the holes.
func without(ranges, holes []netip.Prefix) []netip.Prefix {
	var left []netip.Prefix
	for todo := slices.Clone(ranges); len(todo) > 0; {
		p := todo[len(todo)-1].Masked()
		todo = todo[:len(todo)-1]
		if !slices.ContainsFunc(holes, p.Overlaps) {
			left = append(left, p)
		} else if !within(holes, p) {
			upper := p.Addr().As4()
			upper[p.Bits()/8] |= 0x80 >> (p.Bits() % 8)
			todo = append(todo, netip.PrefixFrom(p.Addr(), p.Bits()+1), netip.PrefixFrom(netip.AddrFrom4(upper), p.Bits()+1))
		}
	}
	slices.SortFunc(left, netip.Prefix.Compare)
	return slices.Compact(left)
}
