package netns

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// linkPrefix begins the name of every daemon's link on the host.
	linkPrefix = "llmsbx"
	// uplinkName is the other end of that link, in the gateway.
	uplinkName = "uplink"

	// passMark is what the fence puts on a packet that may leave, and passTable
	// is the only table with a way out.
	passMark  = 1
	passTable = 100
)

// routeOnlyMarked sets up the namespace that it runs in as a gateway.
func routeOnlyMarked() error {
	present, err := retryDump(func() ([]netlink.Rule, error) { return netlink.RuleList(unix.AF_INET) })
	if err != nil {
		return err
	}
	// The last to apply comes first, so that there is no moment without it.
	for i, describe := range []func(*netlink.Rule){
		func(r *netlink.Rule) { r.Type = unix.FR_ACT_PROHIBIT },
		func(r *netlink.Rule) { r.Mark, r.Table = passMark, passTable },
		func(r *netlink.Rule) { r.IifName, r.Table = uplinkName, unix.RT_TABLE_MAIN },
		func(r *netlink.Rule) { r.IifName, r.Table = "lo", unix.RT_TABLE_MAIN },
	} {
		rule := netlink.NewRule()
		rule.Family, rule.Priority = unix.AF_INET, 100-i
		describe(rule)
		if !slices.ContainsFunc(present, func(r netlink.Rule) bool { return r.Priority == rule.Priority }) {
			if err := netlink.RuleAdd(rule); err != nil {
				return fmt.Errorf("add rule %d: %w", rule.Priority, err)
			}
		}
	}
	return errors.Join(
		disableIPv6("all"),
		// The fence checks each source. The kernel's own check knows nothing of the mark.
		setSysctl("ipv4/conf/all/rp_filter", "0"), setSysctl("ipv4/conf/default/rp_filter", "0"),
		// Every refusal is answered, so that nothing has to time out.
		setSysctl("ipv4/icmp_ratemask", "0"),
		setSysctl("ipv4/ip_forward", "1"),
	)
}

// repairUplink makes the link between the host and the gateway, and the routes over it.
func (g *gateway) repairUplink(name string) error {
	if g.do(func() error { _, err := netlink.LinkByName(uplinkName); return err }) != nil {
		// One that is there leads to a gateway that is lost.
		if err := deleteLink(name); err != nil {
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerNamespace = uplinkName, netlink.NsFd(g.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("add the link %s: %w", name, err)
		}
	}
	host, gateway := g.subnet.host(), g.subnet.gateway()
	return errors.Join(
		disableIPv6(name),
		setSysctl(forwardingOf(name), "1"),
		configureEnd(name, host, gateway, g.subnet.Prefix, unix.RT_TABLE_MAIN),
		g.do(func() error { return configureEnd(uplinkName, gateway, host, prefixOf(nil), passTable) }),
	)
}

// configureEnd gives one end of the uplink its address, and a route through its peer.
func configureEnd(name string, own, peer netip.Addr, to netip.Prefix, table int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find the link %s: %w", name, err)
	}
	if link.Attrs().Flags&net.FlagUp == 0 {
		if err := netlink.LinkSetUp(link); err != nil {
			return fmt.Errorf("bring up %s: %w", name, err)
		}
	}
	err = netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(single(own)), Peer: ipNet(single(peer))})
	if err == nil || errors.Is(err, unix.EEXIST) {
		err = netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(to), Gw: peer.AsSlice(), Table: table})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("route %s over %s: %w", to, name, err)
	}
	return nil
}

// raiseLoopback is for a sandbox's namespace, where gVisor skips a link that is down.
func raiseLoopback(path string) error {
	return ns.WithNetNSPath(path, func(ns.NetNS) error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	})
}

func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); err == nil || missing || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return fmt.Errorf("delete the link %s: %w", name, err)
}

// retryDump asks again for a list that changed while the kernel was giving it.
func retryDump[T any](dump func() (T, error)) (result T, err error) {
	for range 10 {
		if result, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

func forwardingOf(link string) string { return "ipv4/conf/" + link + "/forwarding" }

// sysctl reads a setting of the namespace that the thread is in.
func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/net/" + name) // One that is missing has no value.
	return strings.TrimSpace(string(value))
}

func setSysctl(name, value string) error {
	if sysctl(name) == value {
		return nil
	}
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

func disableIPv6(link string) error {
	if err := setSysctl("ipv6/conf/"+link+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // The kernel has none.
}
