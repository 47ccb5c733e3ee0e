package netns

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// The checks in this file read the kernel from outside the daemon. They change
// nothing and send nothing. Each gives what it found, or an error with the fix.

// CheckFence compares the kernel's rules with what they should be for a session
// whose allow-list is empty, and gives the ranges that they deny.
func CheckFence(ctx context.Context, config Config, id string) (denied []netip.Prefix, err error) {
	// The daemon follows the host's addresses with a short delay.
	for tries := 2; ; tries-- {
		if err = config.compareFence(ctx, id); err == nil || tries == 0 {
			return config.denied(), err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(checkInterval / 2):
		}
	}
}

func (c Config) compareFence(ctx context.Context, id string) error {
	gateway, err := ns.GetNS(c.path(pinName))
	if err != nil {
		return fmt.Errorf("open the gateway: %w: run as root, with the daemon's settings", err)
	}
	defer func() { _ = gateway.Close() }()
	inUse, err := c.subnetInUse()
	if err != nil {
		return err
	}
	s, err := c.attached(id)
	if err != nil {
		return err
	}
	routes, err := hostRoutes()
	if err != nil {
		return err
	}
	fence := render("fence", fenceRules{
		Denied: c.denied(), Opened: c.opened(inUse.Prefix), Host: localRanges(routes), Mark: passMark, Sessions: []sessionRules{c.rulesOf(s, inUse)},
	})
	return errors.Join(
		namespace{gateway}.do(func() error { return errors.Join(compareTable(ctx, "fence", fence), checkRouting()) }),
		compareTable(ctx, c.table(), c.hostTable(inUse, c.guardedLinks())),
	)
}

// listingOf shows how this host's nft spells a script, by loading it in a throwaway namespace.
func listingOf(ctx context.Context, table, script string) (listing string, err error) {
	throwaway, err := ns.TempNetNS()
	if err != nil {
		return "", fmt.Errorf("make a network namespace: %w", err)
	}
	err = namespace{throwaway}.do(func() (err error) {
		if err = load(ctx, script); err == nil {
			listing, err = listTable(ctx, table)
		}
		return err
	})
	return listing, errors.Join(err, throwaway.Close())
}

// compareTable expects each set and chain of a script in the kernel's table, which
// may also hold those of other sessions.
func compareTable(ctx context.Context, table, script string) error {
	want, err := listingOf(ctx, table, script)
	if err != nil {
		return err
	}
	got, err := listTable(ctx, table)
	if err != nil {
		return fmt.Errorf("read the table %s: %w", table, err)
	}
	if strings.Contains(got, "flags dormant") {
		return fmt.Errorf("the table %s is dormant: restart the daemon", table)
	}
	var wrong []string
	_, body, _ := strings.Cut(want, "\n")
	for block := range strings.SplitAfterSeq(strings.TrimSuffix(body, "}\n"), "\n\t}\n") {
		name, _, _ := strings.Cut(strings.TrimSpace(block), " {")
		if name == "map sessions" {
			_, elements, _ := strings.Cut(block, "elements = { ")
			block, _, _ = strings.Cut(elements, " }")
		}
		if !strings.Contains(got, strings.TrimSpace(block)) {
			wrong = append(wrong, name)
		}
	}
	if len(wrong) > 0 {
		return fmt.Errorf("in the table %s, the %s is not what the settings ask for: restart the daemon, and see who else changes it",
			table, strings.Join(wrong, " and the "))
	}
	return nil
}

// checkRouting expects that the gateway has no route for what the fence has not marked.
func checkRouting() error {
	// This only asks for the route, to an address that is kept for documentation.
	links, err := retryDump(netlink.LinkList)
	for _, link := range links {
		if name := link.Attrs().Name; link.Type() == "veth" && name != uplinkName {
			routes, _ := netlink.RouteGetWithOptions([]byte{203, 0, 113, 1}, &netlink.RouteGetOptions{Iif: name, SrcAddr: []byte{203, 0, 113, 2}})
			if len(routes) > 0 {
				return fmt.Errorf("the gateway routes packets from %s that the fence has not passed: stop the daemon, and run `llm-sandbox network remove`", name)
			}
		}
	}
	return err
}

func (c Config) connected() bool {
	_, err := netlink.LinkByName(c.link())
	return err == nil
}

// CheckNftables expects the tool, and a kernel that answers it.
func CheckNftables(ctx context.Context) (string, error) {
	version, err := nft(ctx, "", "--version")
	if err == nil {
		_, err = generation()
	}
	return strings.TrimSpace(string(version)), err
}

// CheckPlugins expects the CNI plugins.
func CheckPlugins(config Config) (string, error) {
	var path string
	for _, plugin := range []string{"host-local", "ptp"} {
		var err error
		if path, err = invoke.FindInPath(plugin, config.cni().Path); err != nil {
			return "", fmt.Errorf("%s lacks the plugin %s: install llm-sandbox again, or run `make setup`", config.PluginDir, plugin)
		}
	}
	return "ptp and host-local in " + filepath.Dir(path), nil
}

// CheckSubnet expects that the sessions' addresses, now or to come, are nobody else's.
func CheckSubnet(config Config) (string, error) {
	routes, err := hostRoutes()
	if err != nil {
		return "", err
	}
	inUse, err := config.subnetInUse()
	link, linkErr := netlink.LinkByName(config.link())
	if err != nil || linkErr != nil {
		free, err := chooseSubnet(config.Subnet, routes, config.Allow...)
		return free.String() + " is free", err
	}
	for _, route := range routes {
		if to := prefixOf(route.Dst); route.LinkIndex != link.Attrs().Index && to.Bits() >= 8 && inUse.Overlaps(to) {
			return "", fmt.Errorf("the sessions' %s overlaps the host's route to %s: set SANDBOX_NETWORK_SUBNET to another, drain, and restart", inUse, to)
		}
	}
	return inUse.String() + " is in use", nil
}

// ErrNoWayOut means that sessions will reach nothing, because the host cannot.
var ErrNoWayOut = errors.New("the host has no route to any public address, so sessions reach none")

// CheckForwarding expects that the host forwards, or that the daemon can make it.
func CheckForwarding() (string, error) { return Config{}.CheckForwarding() }

// CheckForwarding also counts the links that lead to the opened ranges.
func (c Config) CheckForwarding() (string, error) {
	routes, err := hostRoutes()
	if err != nil {
		return "", err
	}
	links := outwardLinks(routes, c.opened())
	if len(links) == 0 {
		return "", ErrNoWayOut
	}
	if sysctl("ipv4/ip_forward") == "1" {
		return "the host forwards IPv4", nil
	}
	for _, link := range links {
		if err := unix.Access("/proc/sys/net/"+forwardingOf(link), unix.W_OK); err != nil && sysctl(forwardingOf(link)) != "1" {
			return "", fmt.Errorf("turn on forwarding for %s: %w: set net.ipv4.ip_forward=1", link, err)
		}
	}
	return "the daemon has " + strings.Join(links, ", ") + " forward for sessions alone", nil
}

// CheckFirewalls expects that no chain of somebody else's drops all that sessions send.
func CheckFirewalls(ctx context.Context, config Config) (string, error) {
	chains, err := forwardChains(ctx)
	if err != nil {
		return "", err
	}
	var closed []string
	for _, chain := range chains {
		if drops, err := config.checkChain(ctx, chain); err != nil {
			return "", err
		} else if drops {
			closed = append(closed, chain.String())
		}
	}
	if rules := legacyRules(config.link()); rules != nil {
		closed = append(closed, "iptables-legacy's FORWARD")
		for _, rule := range rules {
			if config.connected() && legacy(ctx, "-C", rule) != nil {
				return "", fmt.Errorf("iptables-legacy's FORWARD does not accept the sessions: run `iptables-legacy -A FORWARD %s -j ACCEPT`", strings.Join(rule, " "))
			}
		}
	}
	if len(closed) == 0 {
		return "no other firewall drops forwarding", nil
	}
	return fmt.Sprintf("the daemon keeps %s open for the link %s", strings.Join(closed, ", "), config.link()), nil
}

// checkChain reports whether a chain drops by default. It is an error if that
// catches the sessions, or will do so after the daemon has added its rules.
func (c Config) checkChain(ctx context.Context, chain nftObject) (drops bool, err error) {
	if chain.Table == "firewalld" && hasTool("firewall-cmd") {
		if chain.Name != "filter_FORWARD" {
			return false, nil
		}
		if _, err := run(ctx, "", "firewall-cmd", "--zone=trusted", "--query-interface="+c.link()); err != nil && c.connected() {
			return true, fmt.Errorf("firewalld drops forwarding: run `firewall-cmd --zone=trusted --change-interface=%s`", c.link())
		}
		return true, nil
	}
	rules, err := chainRules(ctx, chain)
	if err != nil {
		return false, err
	}
	// An extension may only log, so it counts in the last place alone.
	refusal := slices.IndexFunc(rules, func(r nftObject) bool { return refusesAll(r) && !bytes.Contains(r.Expr, []byte(`"xt":`)) })
	if last := len(rules) - 1; refusal < 0 && last >= 0 && refusesAll(rules[last]) {
		refusal = last
	} else if refusal < 0 && chain.Policy != "drop" {
		return false, nil
	} else if refusal < 0 {
		refusal = len(rules)
	}
	willOpen := !c.connected() && refusal >= len(rules)-1
	if willOpen || slices.ContainsFunc(rules[:refusal], namesLink(c.link())) {
		return true, nil
	}
	return true, fmt.Errorf("the chain %[1]s drops forwarding: run `nft insert rule %[1]s iifname %[2]s accept`, and the same with oifname", chain, c.link())
}
