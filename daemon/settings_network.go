package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// subnetRanges are where the sessions' subnet may lie: it must shadow nothing public.
var subnetRanges = []string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15"}

func subnet(field *netip.Prefix) parser {
	return func(value string) error {
		prefix, err := netip.ParsePrefix(value)
		private := slices.ContainsFunc(subnetRanges, func(r string) bool { return netip.MustParsePrefix(r).Contains(prefix.Addr()) })
		if err != nil || !private || prefix.Bits() < 16 || prefix.Bits() > 28 {
			return errors.New("want a private IPv4 subnet from /16 to /28, such as 10.213.0.0/20")
		}
		*field = prefix.Masked()
		return nil
	}
}

// cidrs drops IPv6 entries, since all of IPv6 is denied anyway.
func cidrs(field *[]netip.Prefix) parser {
	return func(value string) error {
		for _, entry := range splitList(value) {
			prefix, err := netip.ParsePrefix(entry)
			if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
				prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
			}
			if err != nil {
				return fmt.Errorf("want CIDRs or addresses, not %.60q", entry)
			}
			if prefix.Addr().Is4() {
				*field = append(*field, prefix.Masked())
			}
		}
		return nil
	}
}

func dnsServers(field *[]netip.AddrPort) parser {
	return func(value string) error {
		for _, entry := range splitList(value) {
			server, err := netip.ParseAddrPort(entry)
			if addr, addrErr := netip.ParseAddr(entry); addrErr == nil {
				server, err = netip.AddrPortFrom(addr, 53), nil
			}
			if err != nil || server.Port() == 0 {
				return fmt.Errorf("want addresses with an optional port, not %.60q", entry)
			}
			*field = append(*field, server)
		}
		return nil
	}
}
