package harness

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func (d *Daemon) gatewayPin() string { return filepath.Join(d.RunDir, "gateway") }

// Gateway gives the namespace that holds the fence.
func (d *Daemon) Gateway() *Namespace {
	d.t.Helper()
	file, err := os.Open(d.gatewayPin())
	check(d.t, err)
	d.t.Cleanup(func() { _ = file.Close() })
	return &Namespace{t: d.t, file: file}
}

// RemoveNetwork runs `network remove` with the daemon's settings.
func (d *Daemon) RemoveNetwork() error {
	p, err := spawn(d.host, d.Dir, d.settings, d.Program, "network", "remove")
	if err != nil {
		return err
	}
	if err := p.end(0); err != nil || !p.cmd.ProcessState.Success() { // signal 0 only waits
		return errors.Join(err, fmt.Errorf("network remove failed:\n%s", tail(d.Log())))
	}
	return nil
}

// leases gives the text of each lease by its address.
func (d *Daemon) leases() map[netip.Addr]string {
	leases := map[netip.Addr]string{}
	for _, file := range glob(d.RunDir, "cni", "leases", "*", "*") {
		if address, err := netip.ParseAddr(filepath.Base(file)); err == nil {
			leases[address] = readText(file)
		}
	}
	return leases
}

// IsLeased reports whether some session holds the address.
func (d *Daemon) IsLeased(address netip.Addr) bool {
	_, leased := d.leases()[address]
	return leased
}

// Address gives the address that is leased to the session.
func (s *Session) Address() netip.Addr {
	s.t.Helper()
	for address, holder := range s.daemon.leases() {
		if strings.Contains(holder, s.ID) {
			return address
		}
	}
	s.t.Fatalf("session %s has no lease", s.ID)
	return netip.Addr{}
}

// Flows counts the conntrack entries that an address began.
func (ns *Namespace) Flows(from netip.Addr) int {
	ns.t.Helper()
	flows, err := ns.flows(func(source netip.Addr) bool { return source == from })
	check(ns.t, err)
	return len(flows)
}

func (ns *Namespace) flows(from func(netip.Addr) bool) (flows []*netlink.ConntrackFlow, err error) {
	err = ns.do(func() (err error) {
		poll(Patience, func() bool {
			flows, err = netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_INET)
			return !errors.Is(err, netlink.ErrDumpInterrupted)
		})
		return err
	})
	return slices.DeleteFunc(flows, func(flow *netlink.ConntrackFlow) bool {
		source, _ := netip.AddrFromSlice(flow.Forward.SrcIP)
		return !from(source.Unmap())
	}), err
}

// sessionRule finds a line of the fence that names a session, or its link.
var sessionRule = regexp.MustCompile(`(?m)^.*([0-9a-f]{16}|"veth).*$`)

// networkTraces gives add the leases, CNI results, links, rules and flows of all sessions.
func (d *Daemon) networkTraces(add func(kind string, names ...string)) error {
	for address, holder := range d.leases() {
		add("lease", fmt.Sprintf("%s %q", address, holder))
	}
	add("result", glob(d.RunDir, "cni", "results", "*")...)
	subnet, err := netip.ParsePrefix(readText(d.RunDir, "subnet"))
	if err != nil {
		return nil //nolint:nilerr // No session can have been attached before there was a subnet.
	}
	file, err := os.Open(d.gatewayPin())
	if err != nil {
		return err
	}
	defer file.Close()
	gateway := &Namespace{t: d.t, file: file}

	links, linksErr := gateway.TrySh("ip -brief link show type veth")
	for link := range strings.Lines(links) {
		if !strings.HasPrefix(link, "uplink@") {
			add("link", strings.TrimSpace(link))
		}
	}
	rules, rulesErr := gateway.TrySh("nft list ruleset")
	add("rule", sessionRule.FindAllString(rules, -1)...)

	errs := []error{linksErr, rulesErr}
	gatewayAddress := subnet.Addr().Next().Next()
	for place, ns := range map[string]*Namespace{"host": d.host, "gateway": gateway} {
		flows, err := ns.flows(func(source netip.Addr) bool { return subnet.Contains(source) && gatewayAddress.Less(source) })
		errs = append(errs, err)
		for _, flow := range flows[:min(len(flows), 20)] {
			add("flow", fmt.Sprintf("in the %s: %s", place, flow))
		}
	}
	return errors.Join(errs...)
}
