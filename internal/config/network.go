package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// subnetRanges are where the sessions' subnet can lie without hiding part of the internet from the host.
var subnetRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"),
	netip.MustParsePrefix("198.18.0.0/15"),
}

func privateSubnet(field *netip.Prefix) parser {
	return func(value string) error {
		prefix, err := netip.ParsePrefix(value)
		// No range is narrower than /16, so a subnet that overlaps one lies within it.
		if err != nil || prefix.Bits() < 16 || prefix.Bits() > 28 || !slices.ContainsFunc(subnetRanges, prefix.Overlaps) {
			return fmt.Errorf("want a CIDR of /16 to /28 within one of %v", subnetRanges)
		}
		*field = prefix.Masked()
		return nil
	}
}

// deniedRanges drops IPv6 entries, since all of IPv6 is denied already.
func deniedRanges(field *[]netip.Prefix) parser {
	return func(value string) error {
		for _, entry := range splitList(value) {
			prefix, err := netip.ParsePrefix(entry)
			if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
				prefix, err = addr.Prefix(addr.BitLen())
			}
			if err != nil {
				return fmt.Errorf("want CIDRs or addresses, not %.80q", entry)
			}
			if prefix = prefix.Masked(); prefix.Addr().Is4In6() { // ::ffff:a.b.c.d means the IPv4 address
				prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96)
			}
			if prefix.Addr().Is4() {
				*field = append(*field, prefix)
			}
		}
		return nil
	}
}

func resolvers(field *[]netip.AddrPort) parser {
	return func(value string) error {
		for _, entry := range splitList(value) {
			server, err := netip.ParseAddrPort(entry)
			if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
				server, err = netip.AddrPortFrom(addr, 53), nil
			}
			if err != nil || server.Port() == 0 {
				return fmt.Errorf("want ip or ip:port, not %.80q", entry)
			}
			*field = append(*field, server)
		}
		if len(*field) == 0 {
			return errors.New("want at least one ip or ip:port")
		}
		return nil
	}
}
