package netns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
)

// subnetName is the file in RunDir that holds the subnet in use.
const subnetName = "subnet"

// subnet has the host at its first address, the gateway at its second, and
// sessions from there on.
type subnet struct{ netip.Prefix }

func (s subnet) host() netip.Addr         { return s.Addr().Next() }
func (s subnet) gateway() netip.Addr      { return s.host().Next() }
func (s subnet) firstSession() netip.Addr { return s.gateway().Next() }

// candidates are where the search for a free subnet starts, in each private range.
var candidates = []string{"10.213.0.0/20", "172.29.0.0/20", "192.168.208.0/20", "100.109.0.0/20", "198.19.0.0/20"}

func (c Config) subnetInUse() (subnet, error) {
	text, err := os.ReadFile(c.path(subnetName))
	if err != nil {
		return subnet{}, err
	}
	prefix, err := netip.ParsePrefix(string(text))
	return subnet{prefix}, err
}

// settleSubnet keeps the subnet of sessions that are attached, and else chooses anew.
func (n *Network) settleSubnet() (subnet, error) {
	if len(n.allSessions()) > 0 {
		return n.config.subnetInUse()
	}
	// The routes of an earlier choice must not stand in the way of this one.
	if err := deleteLink(n.config.link()); err != nil {
		return subnet{}, err
	}
	routes, err := hostRoutes()
	if err != nil {
		return subnet{}, err
	}
	chosen, err := chooseSubnet(n.config.Subnet, routes, n.config.Allow...)
	if err != nil {
		return subnet{}, err
	}
	return subnet{chosen}, os.WriteFile(n.config.path(subnetName), []byte(chosen.String()), 0o600)
}

// chooseSubnet checks the subnet that the operator set, or finds one that no route leads to,
// if possible outside the ranges to avoid.
func chooseSubnet(set netip.Prefix, routes []netlink.Route, avoid ...netip.Prefix) (netip.Prefix, error) {
	var used []netip.Prefix
	around := slices.Clone(avoid)
	for _, route := range routes {
		// Wider ones are default routes, which VPNs cut in halves.
		if to := prefixOf(route.Dst); to.Bits() >= 8 {
			if set.Overlaps(to) {
				return set, fmt.Errorf("SANDBOX_NETWORK_SUBNET %s overlaps the host's route to %s: set another, or unset it", set, to)
			}
			used = append(used, to)
			// A VPC is mostly a /16, of which the host has a route to its own part alone.
			around = append(around, netip.PrefixFrom(to.Addr(), min(to.Bits(), 16)).Masked())
		}
	}
	if set.IsValid() {
		return set, nil
	}
	for _, taken := range [][]netip.Prefix{around, used} {
		for _, candidate := range candidates {
			for free := netip.MustParsePrefix(candidate); within(alwaysDenied, free); free = nextSubnet(free) {
				if !slices.ContainsFunc(taken, free.Overlaps) {
					return free, nil
				}
			}
		}
	}
	return set, errors.New("the host has routes to every private range: set SANDBOX_NETWORK_SUBNET to a small one that is free")
}

// nextSubnet gives the one of the same size that follows.
func nextSubnet(p netip.Prefix) netip.Prefix {
	address := p.Addr().As4()
	binary.BigEndian.PutUint32(address[:], binary.BigEndian.Uint32(address[:])+1<<(32-p.Bits()))
	return netip.PrefixFrom(netip.AddrFrom4(address), p.Bits())
}
