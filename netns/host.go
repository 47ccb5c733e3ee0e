package netns

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// guardedName is the file in RunDir that names the links on which the
	// daemon has turned forwarding on.
	guardedName = "forwarding"
	// recheckInterval is for firewalls whose changes nftables does not count.
	recheckInterval = 30 * time.Second
)

// hostTable fills in host.nft.
func (c Config) hostTable(s subnet, guarded []string) string {
	return render("host table", map[string]any{
		"Table": c.table(), "Link": c.link(), "Prefix": linkPrefix, "Subnet": s.Prefix, "Denied": c.denied(), "Guarded": guarded,
		"Opened": c.opened(s.Prefix),
	})
}

// hostState is what the host's firewall was like when it was last in order.
type hostState struct {
	script, listing string
	generation      uint32
	checked         time.Time
}

// repairHost lets the sessions' packets through the host, and nobody else's.
func (n *Network) repairHost(ctx context.Context, s subnet, routes []netlink.Route) error {
	guarded, err := n.config.linksToGuard(s, routes)
	if err != nil {
		return err
	}
	if err := n.repairHostTable(ctx, n.config.hostTable(s, guarded)); err != nil {
		return err
	}
	for _, link := range guarded {
		if err := setSysctl(forwardingOf(link), "1"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("turn on forwarding: %w: set net.ipv4.ip_forward=1", err)
		}
	}
	return nil
}

func (n *Network) repairHostTable(ctx context.Context, script string) error {
	now, err := generation()
	if err != nil {
		return err
	}
	if script == n.host.script && now == n.host.generation && time.Since(n.host.checked) < recheckInterval {
		return nil
	}
	// Others change the host's ruleset all the time, mostly not in this table.
	listing, err := listTable(ctx, n.config.table())
	if err != nil || script != n.host.script || listing != n.host.listing {
		if err = load(ctx, script); err == nil {
			listing, err = listTable(ctx, n.config.table())
		}
		if err != nil {
			return fmt.Errorf("load the host's table: %w", err)
		}
	}
	n.host = hostState{script: script, listing: listing}
	if err := openFirewalls(ctx, n.config.link()); err != nil {
		return err
	}
	n.host.generation, n.host.checked = now, time.Now()
	return nil
}

// linksToGuard gives the links that must forward only for the sake of sessions.
// On a host that forwards anyway there are none.
func (c Config) linksToGuard(s subnet, routes []netlink.Route) ([]string, error) {
	before := c.guardedLinks()
	var guarded []string
	if sysctl("ipv4/ip_forward") != "1" {
		guarded = slices.Clone(before)
		for _, link := range outwardLinks(routes, c.opened(s.Prefix)) {
			if sysctl(forwardingOf(link)) == "0" && !slices.Contains(guarded, link) {
				guarded = append(guarded, link)
			}
		}
	}
	if slices.Equal(guarded, before) {
		return guarded, nil
	}
	return guarded, os.WriteFile(c.path(guardedName), []byte(strings.Join(guarded, "\n")), 0o600)
}

func (c Config) guardedLinks() []string {
	text, _ := os.ReadFile(c.path(guardedName)) // There is no file before the first.
	return strings.Fields(string(text))
}

// outwardLinks names the links that have a route to some public or opened address, but for those of daemons.
func outwardLinks(routes []netlink.Route, opened []netip.Prefix) []string {
	var indexes []int
	for _, route := range routes {
		if to := prefixOf(route.Dst); route.Type == unix.RTN_UNICAST && (!within(alwaysDenied, to) || slices.ContainsFunc(opened, to.Overlaps)) {
			indexes = append(indexes, route.LinkIndex)
			for _, hop := range route.MultiPath {
				indexes = append(indexes, hop.LinkIndex)
			}
		}
	}
	slices.Sort(indexes)
	var names []string
	for _, index := range slices.Compact(indexes) {
		// nft has no way to quote a name with these in it.
		if link, err := netlink.LinkByIndex(index); err == nil && !strings.ContainsAny(link.Attrs().Name, `"\*`) && !strings.HasPrefix(link.Attrs().Name, linkPrefix) {
			names = append(names, link.Attrs().Name)
		}
	}
	return names
}

// Remove undoes all that a daemon has changed on the host. It must not be running.
func Remove(ctx context.Context, config Config) error {
	errs := []error{deleteLink(config.link())}
	if sysctl("ipv4/ip_forward") != "1" {
		for _, link := range config.guardedLinks() {
			if err := setSysctl(forwardingOf(link), "0"); !errors.Is(err, fs.ErrNotExist) {
				errs = append(errs, err)
			}
		}
	}
	if hasTool("nft") {
		errs = append(errs, closeFirewalls(ctx, config.link()), load(ctx, render("no host table", config.table())))
	}
	if pin := config.path(pinName); isPinned(pin) {
		errs = append(errs, os.NewSyscallError("unmount", unix.Unmount(pin, unix.MNT_DETACH)))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for _, name := range []string{pinName, subnetName, guardedName, cniName} {
		errs = append(errs, os.RemoveAll(config.path(name)))
	}
	return errors.Join(errs...)
}
