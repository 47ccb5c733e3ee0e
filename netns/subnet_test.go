package netns

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
)

// routesTo gives a default route, and one to each prefix.
func routesTo(prefixes ...string) []netlink.Route {
	routes := []netlink.Route{{}}
	for _, prefix := range prefixes {
		routes = append(routes, netlink.Route{Dst: ipNet(netip.MustParsePrefix(prefix))})
	}
	return routes
}

func TestPickedSubnetIsPrivateAndFree(t *testing.T) {
	for _, taken := range [][]string{
		nil,
		{"10.213.0.0/16"},
		{"10.213.7.9/32"},
		{"10.0.0.0/8"},
		{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"},
		{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"},
	} {
		// The halves are a VPN's default route, which takes up no range.
		got, err := chooseSubnet(netip.Prefix{}, append(routesTo(taken...), routesTo("0.0.0.0/1", "128.0.0.0/1")...))
		overlaps := slices.ContainsFunc(taken, func(p string) bool { return got.Overlaps(netip.MustParsePrefix(p)) })
		if err != nil || overlaps || !within(alwaysDenied, got) || got.Bits() != 20 {
			t.Errorf("beside %v: got %s, %v", taken, got, err)
		}
	}
}

func TestNoFreeSubnetNamesTheSetting(t *testing.T) {
	got, err := chooseSubnet(netip.Prefix{}, routesTo("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "198.18.0.0/15"))
	if err == nil || !strings.Contains(err.Error(), "SANDBOX_NETWORK_SUBNET") {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestSetSubnetIsKeptOrRefusedByName(t *testing.T) {
	set := netip.MustParsePrefix("10.9.0.0/24")
	if got, err := chooseSubnet(set, routesTo("10.9.1.0/24")); got != set || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, set)
	}
	for _, route := range []string{"10.0.0.0/8", "10.9.0.77/32"} {
		_, err := chooseSubnet(set, routesTo(route))
		if err == nil || !strings.Contains(err.Error(), "SANDBOX_NETWORK_SUBNET") || !strings.Contains(err.Error(), route) {
			t.Errorf("beside %s: %v; want an error that names the setting and the route", route, err)
		}
	}
}
