package harness

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
)

// The addresses of a world. The public ones are from the blocks kept for documentation.
const (
	// HostAddress is the public address on the host's uplink, eth0.
	HostAddress = "192.0.2.2"
	// Public, Other, Wild and Index are public mocks, and PublicV6 is one on IPv6.
	Public   = "203.0.113.10"
	Other    = "203.0.113.11"
	Wild     = "203.0.113.12"
	Index    = "203.0.113.13"
	PublicV6 = "2001:db8:2::10"
	// Private is the first of [Denied].
	Private = "10.9.9.9"
	// PrivateResolver is a DNS server outside, as a VPC has one.
	PrivateResolver = "10.0.0.2"
	// StubResolver is a DNS server on the host, and what the run's /etc/resolv.conf names.
	StubResolver = "127.0.0.53"
)

// Denied has a mock in each denied range that can be routed to. None is a real metadata address.
var Denied = []string{Private, "100.64.9.9", "169.254.77.7", "172.16.9.9", "192.0.0.77", "192.168.9.9", "198.18.9.9", "240.0.9.9"}

// World is a host and an internet of mocks, joined to nothing else. Only in a world does a daemon
// give sessions a network.
//
//	Host eth0 ── lan Router wan ── eth0 Outside
type World struct {
	Host, Router, Outside *Namespace

	t *currentTest

	mu       sync.Mutex
	contacts map[string]int
	queries  []Query
}

// currentTest lets all that belongs to a world report to the subtest that is running.
type currentTest struct{ testing.TB }

// NewWorld builds a world whose host does not forward, proves it sealed, and starts the mocks.
func NewWorld(test testing.TB) *World {
	test.Helper()
	Require(test)
	t := &currentTest{test}
	w := &World{t: t, Host: newNamespace(t), Router: newNamespace(t), Outside: newNamespace(t), contacts: map[string]int{}}
	w.Router.Sh(fmt.Sprintf("ip link add lan type veth peer name eth0 netns %s; ip link add wan type veth peer name eth0 netns %s",
		w.Host.path(), w.Outside.path()))
	w.checkSealed()

	// With duplicate detection, an IPv6 address is of no use for its first second.
	const up = "echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad; ip link set lo up\n"
	w.Router.Sh(up + `
		echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
		ip link set lan up; ip address add 192.0.2.1/24 dev lan; ip address add 2001:db8::1/64 dev lan
		ip link set wan up; ip address add 203.0.113.1/24 dev wan; ip address add 2001:db8:2::1/64 dev wan
		ip route add default via 203.0.113.2`)
	w.Host.Sh(up + `
		echo 0 >/proc/sys/net/ipv4/ip_forward
		ip link set eth0 up; ip address add ` + HostAddress + `/24 dev eth0; ip address add 2001:db8::2/64 dev eth0
		ip route add default via 192.0.2.1; ip route add default via 2001:db8::1`)
	w.Outside.Sh(up + `
		ip link set eth0 up; ip address add 203.0.113.2/24 dev eth0; ip address add ` + PublicV6 + `/64 dev eth0 nodad
		ip route add default via 203.0.113.1; ip route add default via 2001:db8:2::1`)

	w.Mock(w.Outside, slices.Concat([]string{Public, Other, Wild, Index, PrivateResolver}, Denied)...)
	w.serveMock(w.Outside, PublicV6)
	w.serveMock(w.Host, HostAddress)
	w.serveDNS(w.Host, StubResolver)
	w.serveDNS(w.Outside, PrivateResolver)
	return w
}

// AddLink joins the host to the router a second time, as eth1, with a CIDR for each end.
func (w *World) AddLink(host, router string) {
	w.t.Helper()
	w.Host.Sh(fmt.Sprintf("ip link add eth1 type veth peer name side netns %s; ip address add %s dev eth1; ip link set eth1 up", w.Router.path(), host))
	w.Router.Sh(fmt.Sprintf("ip address add %s dev side; ip link set side up", router))
}

// checkSealed runs while all links are still down. Each must end in another of the world's namespaces.
func (w *World) checkSealed() {
	w.t.Helper()
	all := []*Namespace{w.Host, w.Router, w.Outside}
	for _, ns := range all {
		check(w.t, ns.do(func() error {
			links, err := netlink.LinkList()
			for _, link := range links {
				attrs := link.Attrs()
				leadsInside := slices.ContainsFunc(all, func(peer *Namespace) bool {
					id, err := netlink.GetNetNsIdByFd(int(peer.file.Fd()))
					return err == nil && id >= 0 && id == attrs.NetNsID
				})
				// Tunnel modules put a device in every namespace, which stays down.
				if attrs.Flags&net.FlagUp != 0 || (link.Type() == "veth" && !leadsInside) {
					return fmt.Errorf("the link %s may lead out of the test's world", attrs.Name)
				}
			}
			return err
		}))
	}
}

// Start is [Start] on the world's host, with networking left at its default.
func (w *World) Start(settings ...string) *Daemon {
	w.t.Helper()
	d := w.New(settings...)
	d.Start()
	return d
}

// New is Start without the start.
func (w *World) New(settings ...string) *Daemon {
	w.t.Helper()
	d := New(w.t)
	d.host = w.Host
	d.Set("SANDBOX_NETWORK")
	d.Set(settings...)
	return d
}

// Step runs a subtest that shares the world, with its daemons and sessions. It must not be parallel.
func (w *World) Step(name string, f func(t *testing.T)) {
	parent := w.t.TB.(*testing.T)
	defer func() { w.t.TB = parent }()
	parent.Run(name, func(t *testing.T) {
		w.t.TB = t
		f(t)
	})
}
